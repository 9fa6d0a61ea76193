import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from blocksmith import _tune

ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_a_lost_workers_share_is_redone(monkeypatch):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs Ray")
    if subprocess.run([*ONLY_LOOPBACK, "true"]).returncode:
        pytest.skip("needs a network namespace")
    if "BSM_EMULATOR_DIR" in os.environ:  # the real NVRTC needs no GPU
        monkeypatch.delenv("BLOCKSMITH_NVRTC", raising=False)
    good = [f"mm bf16 {m}x256x512 out=bf16" for m in (1, 64, 512)]

    with tempfile.TemporaryDirectory() as name:  # pytest's own paths are too long for Ray's sockets
        script = Path(__file__).with_name("ray_sweep.py")
        subprocess.run([*ONLY_LOOPBACK, sys.executable, script, name, *good], check=True, timeout=240)
        assert Path(name, "lost").exists()
        rows = _tune.run(["cache", "ls", "--cache", f"{name}/merged.db"])
        assert sorted(row["problem"] for row in rows) == sorted(good)
        covered = _tune.run(["cache", "cover", "--cache", f"{name}/merged.db", *(f"--problem={p}" for p in good)])
        assert [row["status"] for row in covered] == ["covered"] * len(good)
