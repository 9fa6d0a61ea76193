"""An engine loads a mixture of experts through our plug-in, and its layer is compared with float64."""

import re

import pytest
import torch

import blocksmith
import checkpoints
import low_latency
from blocksmith import _native
from checkpoints import KINDS
from reference import normal
from test_layers import input_values, kernels_of

EXPERTS, TOP_K, TOKENS = 4, 2, 11  # a batch that goes in two pieces


def write(engine, folder, name, **fields):
    if name in engine.UNKNOWN_KINDS or name in engine.UNKNOWN_EXPERTS:
        pytest.skip(f"this engine does not load {name} experts")
    return checkpoints.write_with_experts(folder, KINDS[name], experts=EXPERTS, top_k=TOP_K, **fields)


def routed(hidden=256):
    weights, ids = torch.randn(TOKENS, EXPERTS).softmax(1).topk(TOP_K)
    return normal(TOKENS, hidden), ids.int(), weights


def mixed_in_float64(expert, x, ids, weights):
    rows = torch.stack([expert(index, x) for index in range(EXPERTS)], 1)
    return (rows[torch.arange(len(x))[:, None], ids.long()] * weights[..., None]).sum(1)


def expected_of(checkpoint, *inputs):
    def expert(index, x):
        def project(name, values):
            weight = checkpoint.values[f"model.layers.0.mlp.experts.{index}.{name}_proj.weight"]
            return input_values(values.bfloat16(), checkpoints.kind_of_experts(checkpoint.kind)) @ weight.t()

        return project("down", torch.nn.functional.silu(project("gate", x)) * project("up", x))

    return mixed_in_float64(expert, *inputs)


def assert_only_a_router_is_left(log):
    assert log and all(re.search(r"left (0|\d \(\d: \w+Linear chooses its own kernels\))$", line) for line in log), log


def assert_close(result, expected, checkpoint):
    """FP8 inputs are rounded twice in this reference, and with other scales where a rank has a share of a row."""
    allowed = 0.01 if checkpoint.kind.format.startswith("bf16") else 0.05
    assert (result - expected).norm() < allowed * expected.norm()


@pytest.mark.parametrize("name", KINDS)
def test_experts_of_every_kind_are_ours_and_right(engine, name, tmp_path, launches, log, monkeypatch):
    checkpoint, inputs = write(engine, tmp_path, name), routed()
    model = engine.load(tmp_path)
    assert_only_a_router_is_left(log)
    launches.clear()
    with monkeypatch.context() as serving:
        serving.delattr(_native, "prepare")  # nothing may be loaded any more
        result = engine.mix(model, *inputs)
    assert launches == [8, 3]
    assert_close(result, expected_of(checkpoint, *inputs), checkpoint)


@pytest.mark.parametrize("by_experts", [False, True])
@pytest.mark.parametrize("name", ["bf16", "fp8-block", "fp8-static", "ct-int4", "modelopt-nvfp4"])
def test_the_ranks_add_up_and_the_planner_lists_their_layer(engine, name, by_experts, tmp_path, log):
    checkpoint, inputs = write(engine, tmp_path, name, layers=2), routed()
    with blocksmith.record() as asked:
        ranks = [engine.load(tmp_path, tp=2, rank=rank, ep=by_experts) for rank in range(2)]
    assert_only_a_router_is_left(log)
    total = sum(engine.mix(model, *inputs).double() for model in ranks)
    assert_close(total, expected_of(checkpoint, *inputs), checkpoint)
    assert_planned(asked, tmp_path, "--tp=2", f"--ep={1 + by_experts}")


@pytest.mark.parametrize("name", ["bf16", "fp8-block", "ct-int4"])
def test_rows_that_deepep_has_sorted_take_two_masked_gemms(engine, name, tmp_path, launches, log, monkeypatch):
    if name in engine.UNKNOWN_BEHIND_DEEPEP:
        pytest.skip(f"this engine does not load {name} experts behind DeepEP")
    checkpoint, inputs = write(engine, tmp_path, name, layers=2), routed()
    with blocksmith.record() as asked:
        ranks = [engine.load_behind_deepep(tmp_path, rank, monkeypatch) for rank in range(low_latency.RANKS)]
    assert_only_a_router_is_left(log)
    launches.clear()
    with monkeypatch.context() as serving:
        serving.delattr(_native, "prepare")  # nothing may be loaded any more
        total = sum(engine.mix(model, *inputs).double() for model in ranks)
    assert len(launches) == 2 * len(ranks)
    assert_close(total, expected_of(checkpoint, *inputs), checkpoint)
    masked = "--op=grouped_masked", f"--capacity={low_latency.RANKS * low_latency.TOKENS_MAX}"
    asked = [text for text in asked if "masked" in text]
    served, planned = kernels_of(asked, tmp_path, "--tp=2", "--ep=2", *masked, tokens="16,32,64")
    assert served and served <= planned


def assert_planned(asked, folder, *flags):
    served, planned = kernels_of(asked, folder, *flags)
    assert served <= planned and any("grouped_offsets" in row for row in served)


@pytest.mark.parametrize("tp", [1, 2])
def test_gpt_oss(engine, tp, tmp_path, log):
    checkpoint, inputs = checkpoints.write_gpt_oss(tmp_path, inner=256), routed(192)

    def expert(index, x):
        def project(name, values):
            weight, bias = (
                checkpoint.values[f"model.layers.0.mlp.experts.{name}{end}"][index] for end in ("", "_bias")
            )
            return values.double() @ weight.t() + bias

        wide = project("gate_up_proj", x)
        gates, ups = wide[:, ::2].clamp(max=7), wide[:, 1::2].clamp(-7, 7)
        return project("down_proj", gates * torch.sigmoid(1.702 * gates) * (ups + 1))

    with blocksmith.record() as asked:
        ranks = [engine.load(tmp_path, tp=tp, rank=rank, **engine.GPT_OSS_OPTIONS) for rank in range(tp)]
    assert_only_a_router_is_left(log)
    assert_close(
        sum(engine.mix(model, *inputs).double() for model in ranks), mixed_in_float64(expert, *inputs), checkpoint
    )
    assert_planned(asked, tmp_path, f"--tp={tp}")


@pytest.mark.parametrize("name", ["bf16", "fp8-block", "fp8-tensor", "ct-int4"])
def test_reloaded_experts_are_served_or_refused(engine, name, tmp_path):
    first, second = (write(engine, tmp_path / str(seed), name, seed=seed) for seed in (0, 1))
    model, inputs = engine.load(first.folder), routed()
    addresses = {name: parameter.data_ptr() for name, parameter in model.named_parameters()}  # which graphs hold
    if name == "ct-int4" and not engine.RELOADS_PACKED_EXPERTS:
        with pytest.raises(ValueError, match="packed, so they cannot be loaded into"):
            engine.reload(model, second.tensors.items())
        return
    engine.reload(model, second.tensors.items())
    assert_close(engine.mix(model, *inputs), expected_of(second, *inputs), second)
    assert {name: parameter.data_ptr() for name, parameter in model.named_parameters()} == addresses


def test_packed_experts_are_held_once(engine, tmp_path):
    checkpoint = write(engine, tmp_path, "ct-int4")
    held = sum(x.nbytes for name, x in engine.load(tmp_path).named_parameters() if ".w13_" in name or ".w2_" in name)
    assert held <= sum(tensor.nbytes for name, tensor in checkpoint.tensors.items() if ".experts." in name)
