import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import blocksmith
from blocksmith import Linear, _cache
from reference import DEVICE, assert_product, decode, normal, operand, same_bits, scalar

M, N, K = 24, 256, 256


def plain(in_features=K, bias=False):
    return nn.Linear(in_features, N, bias, device=DEVICE, dtype=torch.bfloat16).requires_grad_(False)


def noise_db(result, exact):
    return 10 * torch.log10((result.double() - exact).square().sum() / exact.square().sum())


# e4m3 keeps a normal operand to about 31 dB, and e2m1 to 20 or 18. Two operands lose 3 dB more.
@pytest.mark.parametrize(
    ("format", "db"), [("fp8-block", -27), ("mxfp8", -27), ("nvfp4", -16), ("bf16:nvfp4", -19), ("bf16:mxfp4", -17)]
)
def test_from_linear(format, db):
    linear, x = plain(bias=format == "fp8-block"), normal(2, 12, K)
    bias = 0 if linear.bias is None else linear.bias.mul_(20).double()
    result = Linear.from_linear(linear, format)(x)
    assert (result.shape, result.dtype) == ((2, 12, N), torch.bfloat16)
    assert noise_db(result - bias, x.double() @ linear.weight.double().t()) < db


def input_values(x, format, **options):
    data, scales, global_scale = blocksmith.quantize(x, format, **options)
    return decode(data, scales, format) * (1 if global_scale is None else global_scale)


def test_deepseek_checkpoint():
    w, x = operand("fp8-block", N, K), normal(M, K)
    layer = Linear.from_checkpoint({"up.weight": w.data, "up.weight_scale_inv": w.scales}, "up")
    assert_product(layer(x), input_values(x, "fp8-1x128"), w.values, fp8=True)


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_both_conventions_for_nvfp4_give_one_result(format):
    w, x = operand("nvfp4", N, K), normal(M, K)
    modelopt = {"weight": w.data, "weight_scale": w.scales, "weight_scale_2": scalar(1 / 3584)[0]}
    compressed = {"weight_packed": w.data, "weight_scale": w.scales, "weight_global_scale": scalar(3584)}
    modelopt["input_scale"], compressed["input_global_scale"] = scalar(1 / 512)[0], scalar(512)
    first, second = (Linear.from_checkpoint(tensors, format=format)(x) for tensors in (modelopt, compressed))
    assert same_bits(first, second)
    assert_product(first, input_values(x, format, scale=scalar(1 / 512)) if format else x.double(), w.values / 3584)


def test_compressed_tensors_checkpoints():
    x, w = normal(M, K), operand("mxfp4", N, K)
    layer = Linear.from_checkpoint({"weight_packed": w.data, "weight_scale": w.scales.view(torch.uint8)})
    assert_product(layer(x), x.double(), w.values)

    w = operand("fp8-row", N, K)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale": w.scales.bfloat16()})
    assert_product(layer(x), input_values(x, "fp8-row"), decode(w.data, w.scales.bfloat16(), "fp8-row"), fp8=True)

    w, scale = operand("fp8-tensor", N, K), scalar(0.02)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale": w.scales[0], "input_scale": scale})
    assert_product(layer(x), input_values(x, "fp8-tensor", scale=scale), w.values, fp8=True)


def test_block_scales_as_many_as_the_rows_are_not_row_scales():
    w = operand("fp8-block", 128, 16384)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale": w.scales})
    assert layer.format == "fp8-block" and same_bits(layer.scales, w.scales)


def test_block_scales_in_bytes_are_exponents():
    w, exponents = operand("fp8-block", N, K), torch.tensor([[127, 120], [130, 127]], dtype=torch.uint8)
    layer = Linear.from_checkpoint({"weight": w.data, "weight_scale_inv": exponents})
    assert layer.scales.tolist() == [[1, 2**-7], [8, 1]]


def test_a_faulty_checkpoint_is_named():
    w = operand("fp8-block", N, K)
    with pytest.raises(KeyError, match=r"no down\.weight_packed or down\.weight"):
        Linear.from_checkpoint({"up.weight": w.data}, "down")
    with pytest.raises(ValueError, match=r"^up\.weight_scale_inv has the shape \[1, 2\]; it must be \[2, 2\]"):
        Linear.from_checkpoint({"up.weight": w.data, "up.weight_scale_inv": w.scales[:1]}, "up")
    with pytest.raises(ValueError, match="the checkpoint's weight is fp8-block"):
        Linear.from_checkpoint({"weight": w.data, "weight_scale_inv": w.scales}, format="nvfp4")
    with pytest.raises(NotImplementedError, match=r"^pre_quant_scale"):
        Linear.from_checkpoint({"weight": w.data, "weight_scale_inv": w.scales, "pre_quant_scale": normal(K)})


def test_casts_and_state_dicts_keep_the_bits():
    w = operand("fp8-block", N, K)
    layer = Linear(w.data, w.scales, "fp8-block", bias=normal(N)).half().cpu()
    assert layer.bias.dtype == torch.float16
    assert (layer.weight.dtype, layer.scales.dtype) == (w.data.dtype, torch.float32)
    other = Linear(torch.empty_like(w.data), torch.empty_like(w.scales), "fp8-block", bias=normal(N))
    other.load_state_dict(layer.state_dict())
    assert same_bits(other.weight, w.data) and same_bits(other.scales, w.scales)


@pytest.mark.parametrize("format", ["mxfp8", "nvfp4"])
def test_a_state_dict_is_the_same_for_codes_given_as_bytes(format):
    w = operand(format, N, K)
    layer = Linear(w.data.view(torch.uint8), w.scales.view(torch.uint8), format)
    other = Linear(torch.empty_like(w.data), torch.empty_like(w.scales), format)
    other.load_state_dict(layer.state_dict())
    assert same_bits(other.weight, w.data) and same_bits(other.scales, w.scales)


def test_swap_linears():
    shared = plain()
    model = nn.ModuleDict({"body": nn.Sequential(shared, nn.ReLU(), shared), "head": plain()})
    x = normal(M, K)
    exact = model.body(x).double()
    assert blocksmith.swap_linears(model, "bf16:nvfp4", skip=["he*"]) == ["body.0", "body.2"]
    assert type(model.body[0]) is Linear and model.body[0] is model.body[2] and type(model.head) is nn.Linear
    assert noise_db(model.body(x), exact) < -15


def test_swap_linears_from_a_checkpoint():
    model, w, x = nn.Sequential(plain(), plain()).to("meta"), operand("nvfp4", N, K), normal(M, K)
    checkpoint = {
        "0.weight": normal(N, K),
        "1.weight": w.data,
        "1.weight_scale": w.scales,
        "1.weight_scale_2": scalar(2),
    }
    assert blocksmith.swap_linears(model, checkpoint=checkpoint) == ["1"]
    assert_product(model[1](x), x.double(), w.values * 2)


def test_a_swap_that_fails_changes_nothing():
    model = nn.Sequential(plain(), plain(48))
    with pytest.raises(ValueError, match=r"^1: in_features is 48"):
        blocksmith.swap_linears(model, "bf16:nvfp4")
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize("format", ["fp8-block", "bf16:nvfp4"])
def test_under_autocast_an_fp32_layer_gives_autocasts_type(format):
    w, bias, x = operand(format.removeprefix("bf16:"), N, K), normal(N, dtype=torch.float32), normal(M, K).float()
    with torch.autocast(DEVICE, torch.bfloat16):
        result = Linear(w.data, w.scales, format, bias=bias)(x)
    values = input_values(x, "fp8-1x128") if format == "fp8-block" else x.double()
    assert_product(result, values, w.values, bias.bfloat16().double(), fp8=format == "fp8-block")


def test_a_new_m_needs_no_new_plan_and_is_still_recorded():
    w = operand("fp8-block", N, K)
    layer, x = Linear(w.data, w.scales, "fp8-block"), normal(32, K)
    values = input_values(x, "fp8-1x128")
    layer(x)
    plans = len(_cache.plans)
    for m in 17, 23, 31, 0:
        assert_product(layer(x[:m]), values[:m], w.values, fp8=True)
    assert len(_cache.plans) == plans
    with blocksmith.record() as problems:
        layer(x[:18]), layer(x[:19])
    assert [problem.split()[2] for problem in problems] == ["18x0x256", "18x256x256", "19x0x256", "19x256x256"]


def test_a_weight_that_changes_its_place_or_kind_is_followed():
    first, second, x = operand("nvfp4", N, K), operand("nvfp4", N, K), normal(M, K)
    layer = Linear(first.data, first.scales, "bf16:nvfp4")
    layer(x)
    layer.weight.data, layer.scales = second.data, nn.Parameter(second.scales, requires_grad=False)
    assert_product(layer(x), x.double(), second.values)
    with pytest.raises(ValueError, match=r"^weight is on meta"):
        layer.to("meta")(x)


def test_a_repeated_call_notices_all_that_has_changed_since_the_last():
    w, x = operand("fp8-block", N, K), normal(M, K)
    layer, values = Linear(w.data, w.scales, "fp8-block"), input_values(x, "fp8-1x128")
    first = layer(x)
    assert same_bits(layer(x), first)
    assert same_bits(layer(torch.cat([x[0, :1], x.flatten()])[1:].view(M, K)), first)  # misaligned
    assert_product(layer((-x)._neg_view()), values, w.values, fp8=True)
    with torch.autocast(DEVICE, torch.float16):
        assert layer(x).dtype == torch.float16
    assert layer(x.clone().requires_grad_()).grad_fn is not None

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **(kwargs or {}))

    seen = []
    with Spy():
        layer(x)
    assert seen == ["blocksmith::linear"]
    with pytest.raises(ValueError, match="its last size must be"):
        layer(x[:, :128])
    layer.bias = normal(N)
    assert_product(layer(x), values, w.values, layer.bias.double(), fp8=True)
    layer.bias = None
    assert same_bits(layer(x), first)


def test_pow2_scales_may_change_after_a_call():
    w, x = operand("fp8-block", 128, 128), normal(4, 128)
    layer, other = (blocksmith.Linear(w.data, w.scales, "fp8-block") for _ in range(2))
    before = layer(x)
    layer.pow2_scales = other.pow2_scales = True
    assert torch.equal(layer(x), other(x)) and not torch.equal(layer(x), before)
