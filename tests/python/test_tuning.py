import logging
import os
import subprocess
import sys

import pytest
import torch

import blocksmith
from reference import assert_product, normal

x, w = normal(24, 128), normal(64, 128)


def step():
    return blocksmith.mm(x, w.t())


def test_a_function_is_tuned_and_its_winner_used(own_cache, caplog, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "1")
    monkeypatch.setenv("PMI_SIZE", "2")
    (row,) = blocksmith.tune(step, flags=["--config", "sm90_swap tile=32x64", "--config", "sm90_pingpong tile=64x64"])
    assert (row["problem"], row["candidates"], row["result"]) == ("mm bf16 24x64x128 out=bf16", 2, "new")

    blocksmith.use_cache(own_cache, compile=False)
    with caplog.at_level(logging.DEBUG, "blocksmith"):
        assert_product(step(), x.double(), w.double())
    assert f"runs {row['config']} (exact" in caplog.text
    with pytest.raises(RuntimeError, match="no compiled kernel for mm bf16"):
        blocksmith.mm(x, w.t(), torch.float32)


def test_tuning_a_function_compiles_nothing_here_shows_progress_and_warns(own_cache, tmp_path, capsys):
    blocksmith.use_cache(own_cache, compile=False)
    (tmp_path / "space.lua").write_text('return {"sm90_swap tile=32x64", "sm90_cooperative tile=256x256"}')
    results = []
    with pytest.warns(UserWarning, match="dropped 1 refused config"):
        blocksmith.tune(lambda: results.append(step()), space=tmp_path / "space.lua")
    assert len(results) == 1 and not results[0].any()
    assert "[1/1] mm bf16 24x64x128" in capsys.readouterr().err
    assert_product(step(), x.double(), w.double())


def test_a_function_that_needs_its_results_gets_them(own_cache):
    (row,) = blocksmith.tune(lambda: assert_product(step(), x.double(), w.double()), arch="sm_90a", level=0)
    assert row["problem"] == "mm bf16 24x64x128 out=bf16"


def test_a_path_may_start_at_home(own_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    blocksmith.use_cache("~/first.db", writable=True)
    blocksmith.tune("mm bf16 24x64x128", cache="~/second.db", arch="sm_90a", level=0)
    assert sorted(path.name for path in (tmp_path / "home").glob("*.db")) == ["first.db", "second.db"]
    assert not (tmp_path / "~").exists()


def test_files_of_problems_are_tuned_without_a_gpu(own_cache, tmp_path):
    (tmp_path / "sweep.lua").write_text('return {{dtype = "bf16", m = 24, n = 64, k = 128}}')
    (tmp_path / "shapes.csv").write_text("dtype,m,n,k\nbf16,25,64,128\n")
    rows = blocksmith.tune(
        [tmp_path / "sweep.lua", tmp_path / "shapes.csv", "mm bf16 26x64x128"], arch="sm_90a", level=0
    )
    assert sorted(row["problem"] for row in rows) == [f"mm bf16 {m}x64x128 out=bf16" for m in (24, 25, 26)]
    assert {row["result"] for row in rows} == {"unmeasured"}


def test_faults_in_tuning_are_named(own_cache):
    with pytest.raises(ValueError, match="dtype 'int4'"):
        blocksmith.tune("mm int4 1x64x64")
    with pytest.raises(ValueError, match="level"):
        blocksmith.tune("mm bf16 1x64x64", level="high")
    with pytest.raises(ValueError, match="no problem to tune"):
        blocksmith.tune(lambda: None)


def test_a_file_that_is_no_cache_leaves_the_old_one_in_use(tmp_path):
    (tmp_path / "notes.db").write_text("not a cache")
    for name in "notes.db", "missing.db":
        with pytest.raises(RuntimeError, match=name):
            blocksmith.use_cache(tmp_path / name)
    assert_product(step(), x.double(), w.double())


def test_the_command_line_finds_the_nvrtc_of_a_wheel(tmp_path, monkeypatch):
    library = tmp_path / "nvidia/cu13/lib/libnvrtc.so.13"
    library.parent.mkdir(parents=True)
    library.write_text("damaged")
    monkeypatch.delenv("BLOCKSMITH_NVRTC", raising=False)
    script = f"import sys, _blocksmith_cli; sys.path.insert(0, {str(tmp_path)!r}); _blocksmith_cli.main()"
    result = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert result.returncode == 1 and str(library) in result.stdout + result.stderr


@pytest.mark.parametrize(("driver", "wanted"), [("12080", "libnvrtc.so.12"), ("13000", "libnvrtc.so.13")])
def test_of_two_wheels_the_command_line_takes_the_drivers(driver, wanted, tmp_path, monkeypatch):
    if "BSM_EMULATOR_DIR" not in os.environ:
        pytest.skip("needs the emulator's driver")
    for name in "cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12":
        (tmp_path / "nvidia" / name).parent.mkdir(parents=True)
        (tmp_path / "nvidia" / name).write_text("damaged")
    monkeypatch.delenv("BLOCKSMITH_NVRTC")
    monkeypatch.setenv("BSM_EMULATOR_DRIVER", driver)
    script = f"import sys, _blocksmith_cli; sys.path.insert(0, {str(tmp_path)!r}); _blocksmith_cli.main()"
    result = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert f"/lib/{wanted}" in result.stdout + result.stderr
