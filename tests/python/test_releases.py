import runpy
from pathlib import Path

from reference import DEVICE


def test_a_program_for_release_0_1_runs(own_cache, tmp_path, monkeypatch):
    program = Path(__file__).parents[1] / "compatibility/0.1/program.py"
    monkeypatch.setattr("sys.argv", [str(program), DEVICE, str(tmp_path)])
    runpy.run_path(str(program))
    assert (tmp_path / "tuned.db").exists()
