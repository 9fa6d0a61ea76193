"""Starts the packaged command line. It lies outside the package so that it need not wait for PyTorch's import."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

PROGRAM = Path(__file__).with_name("blocksmith") / "bin" / "blocksmith-cli"

_NVRTC_IN_WHEELS = {"13": "nvidia/cu13/lib/libnvrtc.so.13", "12": "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}


def _driver_is_cuda_12() -> bool:
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))  # which does not start CUDA
    return version.value // 1000 == 12


def _candidates(cuda_version: str | None) -> Iterator[Path]:
    def in_wheels(major: str) -> Iterator[Path]:
        return (Path(folder, _NVRTC_IN_WHEELS[major]) for folder in sys.path)

    if _driver_is_cuda_12():  # it cannot load the cubins of NVRTC 13
        yield from in_wheels("12")
        yield Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "lib64/libnvrtc.so.12")
    for major in sorted(_NVRTC_IN_WHEELS, key=lambda major: not (cuda_version or "").startswith(major)):
        yield from in_wheels(major)


def choose_nvrtc(cuda_version: str | None = None) -> None:
    """Names the NVRTC of NVIDIA's wheels in $BLOCKSMITH_NVRTC, unless that is set.

    One that suits the driver comes first, and then this CUDA's own.
    """
    if not os.environ.get("BLOCKSMITH_NVRTC") and (
        library := next(filter(os.path.isfile, _candidates(cuda_version)), None)
    ):
        os.environ["BLOCKSMITH_NVRTC"] = str(library.absolute())


def main() -> None:
    choose_nvrtc()
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAM, ["blocksmith", *sys.argv[1:]])
