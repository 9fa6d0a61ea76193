"""bench/python/compare.py, with one call of each contender in place of the race."""

import csv
import sys

import compare
import pytest
from cases import Problem

import blocksmith
from reference import DEVICE

# With a peer that runs on a CPU too, if there is one.
PEERS = {
    "scaled_mm fp8-block 5x256x512 out=bf16 a_scales=column": None,
    "scaled_mm fp8-row 3x128x256 out=bf16": None,
    "scaled_mm bf16:mxfp4 9x64x192 out=bf16": "cublas_16",
    "scaled_mm nvfp4 9x160x96 out=bf16 a_scales=8x4 b_scales=128x4": "cublas_16",
    "addmm bf16 5x64x192 out=bf16 bias=vector": "cublas_16",
    "grouped_masked fp8-block 8x128x128 out=bf16 groups=2 a_scales=column capacity=16 load=ramp": None,
    "grouped_contiguous fp8-block 256x128x128 out=bf16 groups=2 a_scales=column alignment=128": None,
    "grouped_offsets bf16 32x64x128 out=bf16 groups=2": "torch_grouped",
    "quantize fp8-tensor 16x0x256 input=fp16 rounding=reciprocal": None,
}


@pytest.fixture
def run(own_cache, tmp_path, monkeypatch):
    def race(contenders, timing):
        return {name: float(calls[-1]() is not None) for name, calls in contenders.items()}

    def run(*arguments, status=0):
        options = ["--no-tune", f"--cache={own_cache}", f"--device={DEVICE}", "--cycled-bytes=1"]
        options += [f"--skip-peer={name}" for name in ("inductor", "deepgemm", "deepgemm_pdl", "humming")]  # compilers
        monkeypatch.setattr(sys, "argv", ["compare.py", *options, "-o", str(tmp_path / "out.csv"), *arguments])
        assert compare.main() == status
        return list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))

    monkeypatch.setattr(compare, "race", race)
    return run


@pytest.mark.parametrize("problem", PEERS)
def test_each_kind_of_problem_is_posed_as_written(run, problem):
    with blocksmith.record() as posed:
        (row,) = run("--problem", problem)
    assert compare.list_problems([], posed) == [("custom", problem)]
    assert (row["suite"], row["problem"], row["us"]) == ("custom", problem, "1.0")
    assert "not tuned (cost model" in row["note"] and "is off by" not in row["note"]
    assert not PEERS[problem] or row[PEERS[problem]]


def test_a_row_names_its_suite_and_winner_and_a_failure_costs_one_row(run, own_cache, tmp_path, monkeypatch):
    (tmp_path / "mine.lua").write_text('return product {dtype = "bf16", m = 24, n = 64, k = 128, groups = {2, 1}}')
    monkeypatch.setattr(compare, "SUITES", {"mine": tmp_path / "mine.lua"})
    (winner,) = blocksmith.tune("mm bf16 24x64x128", flags=["--config", "sm90_swap tile=32x64"])
    (row,) = run("mine", status=1)  # there are no operands for bmm
    assert (row["suite"], row["config"], row["note"]) == ("mine", winner["config"], "")


def test_the_suites_that_need_a_peer_from_python_are_understood():
    suites = ["block-decode", "block-mid", "block-prefill", "grouped", "masked", "offsets", "quantize", "other-models"]
    assert {suite for suite, text in compare.list_problems(suites, []) if Problem.parse(text)} == set(suites)


def test_a_serving_suite_is_timed_behind_a_plain_kernel_with_constant_weights(monkeypatch):
    monkeypatch.setenv("BSM_EMULATOR_EARLY_READS", "1")
    assert (compare.timing_of("fp8-decode"), compare.timing_of("block-mid")) == ("serving", "back-to-back")
    text = "scaled_mm fp8-block 16x128x256 out=bf16 a_scales=column constant_b=1"
    case = compare.Case(compare.Problem.parse(text), DEVICE)
    with blocksmith.record() as problems:
        assert case.error_of(case.ours()()) < compare.ERROR_MAX
    assert problems == [text]
