"""Starts the packaged command line. It lies outside the package so that it need not wait for PyTorch's import."""

import os
import signal
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("blocksmith") / "bin" / "blocksmith-cli"

_NVRTC_IN_WHEELS = {"13": "nvidia/cu13/lib/libnvrtc.so.13", "12": "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}


def choose_nvrtc(cuda_version: str | None = None) -> None:
    """Names the NVRTC of NVIDIA's wheels in $BLOCKSMITH_NVRTC, unless that is set. This CUDA's own comes first."""
    if os.environ.get("BLOCKSMITH_NVRTC"):
        return
    for major in sorted(_NVRTC_IN_WHEELS, key=lambda major: not (cuda_version or "").startswith(major)):
        for folder in sys.path:
            library = Path(folder, _NVRTC_IN_WHEELS[major])
            if os.path.isfile(library):
                os.environ["BLOCKSMITH_NVRTC"] = str(library.absolute())
                return


def main() -> None:
    choose_nvrtc()
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAM, ["blocksmith", *sys.argv[1:]])
