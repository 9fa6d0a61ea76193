"""What PyTorch's own scaled and grouped products offer beyond a plain call."""

import inspect

import pytest
import torch
from torch.nn import functional as F
from torch.nn.functional import ScalingType, SwizzleType

import blocksmith
from blocksmith import functional
from reference import DEVICE, E4M3, E5M2, assert_product, integers, normal, operand, same_bits, scalar, tiled

M, N, K = 24, 256, 256
ENDS = 8, 8, 24  # an empty group, and 8 of the 32 that belong to none


def grouped_in_float64(a, b, bias):
    if a.dim() == b.dim() == 3:
        return a @ b
    groups = [slice(first, end) for first, end in zip((0, *ENDS), ENDS, strict=False)]
    if a.dim() == b.dim():
        return torch.stack([a[:, own] @ b[own] for own in groups])
    if a.dim() == 2:
        return torch.cat([a[own] @ b[i] + bias[i] for i, own in enumerate(groups)])
    return torch.cat([a[i] @ b[:, own] for i, own in enumerate(groups)], 1)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dimensions", [(2, 3), (3, 2), (2, 2), (3, 3)])
def test_gradients_of_grouped_mm(dimensions, compiled):
    # Sums of small integers are exact, so the gradients must be PyTorch's to the bit.
    a, b = (normal(*(3, 32, 32)[-count:]).sign() for count in dimensions)
    ours = [x.requires_grad_() for x in (a, b.mT, normal(3, 32).sign())]
    theirs = [x.detach().double().requires_grad_() for x in ours]
    product = torch.compile(blocksmith.grouped_mm, backend="aot_eager") if compiled else blocksmith.grouped_mm
    offs = None if dimensions == (3, 3) else integers(*ENDS)
    result, exact = product(*ours[:2], offs, ours[2] if dimensions == (2, 3) else None), grouped_in_float64(*theirs)
    used, grad = tuple(map(slice, exact.shape)), torch.full_like(result, torch.nan)
    grad[used] = normal(*exact.shape).sign()
    result.backward(grad)
    exact.backward(grad[used].double())
    assert torch.equal(result[used].double(), exact)
    for our, their in zip(ours, theirs, strict=True):
        assert our.grad is their.grad is None or torch.equal(our.grad.double(), their.grad)
    assert ours[1].grad.stride() == ours[1].stride()


def test_the_gradient_of_a_sum_needs_no_memory_of_its_own():
    a, b = normal(32, 32).sign().requires_grad_(), normal(32, 32).sign()
    blocksmith.grouped_mm(a, b, integers(*ENDS)).sum().backward()
    assert torch.equal(a.grad, F.pad(b.sum(1)[:24], (0, 8)).expand(32, 32))


@pytest.mark.parametrize(
    ("format", "n", "dtype"), [("fp8-row", 64, E4M3), ("fp8-tensor", 48, E5M2), ("fp8-1x128", 32, E4M3)]
)
def test_an_fp8_result_is_scaled_rounded_once_and_saturates(format, n, dtype):
    a, b, bias = operand(format, M, K), operand(format, n, K), normal(n, dtype=torch.float16)
    operands, largest = (a.data, b.data.t(), a.scales, b.scales.t()), torch.finfo(dtype).max
    sums = blocksmith.scaled_mm(*operands, bias.float(), out_dtype=torch.float32)
    for factor in None, scalar(2**-3), scalar(2**12):
        expected = (sums * (1 if factor is None else factor)).clamp(-largest, largest).to(dtype)
        result = blocksmith.scaled_mm(*operands, bias, factor, dtype)
        assert result.dtype == dtype and (result.float() != expected.float()).float().mean() < 0.01
    assert result.float().abs().max() == largest
    assert same_bits(blocksmith.scaled_mm(*operands, bias, factor, out=torch.empty_like(result)), result)
    assert same_bits(blocksmith.scaled_mm(*operands, None, factor), blocksmith.scaled_mm(*operands))


RECIPES = {
    "fp8-tensor": ScalingType.TensorWise,
    "fp8-row": ScalingType.RowWise,
    "fp8-row-e5m2": ScalingType.RowWise,
    "fp8-1x128": ScalingType.BlockWise1x128,
    "fp8-block": ScalingType.BlockWise128x128,
    "mxfp8": ScalingType.BlockWise1x32,
    "mxfp4": ScalingType.BlockWise1x32,
    "nvfp4": ScalingType.BlockWise1x16,
}
FP8_PAIRS = [
    ("fp8-tensor", "fp8-tensor"),
    ("fp8-row-e5m2", "fp8-row"),
    ("fp8-1x128", "fp8-block"),
    ("fp8-block", "fp8-1x128"),
    ("fp8-1x128", "fp8-1x128"),
]


def as_pytorch_has_them(a_format, b_format):
    """Two operands, and the arguments of torch.nn.functional.scaled_mm."""
    a, b = operand(a_format, 128, K), operand(b_format, N, K)

    def scales(x, format):
        if format == "fp8-block":
            return F.pad(x.scales, (0, 2), value=torch.nan).t()
        if format == "fp8-1x128":
            return x.scales.t().contiguous().t()
        return x.scales.t() if x is b and format == "fp8-row" else x.scales

    return a, b, (a.data, b.data.t(), scales(a, a_format), RECIPES[a_format], scales(b, b_format), RECIPES[b_format])


@pytest.mark.parametrize("formats", FP8_PAIRS)
def test_the_functional_form_takes_fp8_recipes(formats):
    a, b, arguments = as_pytorch_has_them(*formats)
    assert_product(functional.scaled_mm(*arguments), a.values, b.values, fp8=True)


@pytest.mark.parametrize("swizzle", [None, SwizzleType.SWIZZLE_32_4_4])
@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_the_functional_form_takes_microscales(format, swizzle):
    a, b, bias = operand(format, M, K), operand(format, N, K), normal(N)
    mat_a, mat_b = (x.data.view(torch.float4_e2m1fn_x2) if "fp4" in format else x.data for x in (a, b))
    scale_a, scale_b = ([tiled(x.scales).flatten() if swizzle else x.scales] for x in (a, b))
    recipe, factor = [RECIPES[format]], 1
    if format == "nvfp4":
        scale_a, scale_b, factor = [*scale_a, scalar(3)], [*scale_b, scalar(0.25)], 0.75
        recipe += [ScalingType.TensorWise]
    multiply = (
        torch.compile(functional.scaled_mm, backend="aot_eager", fullgraph=True) if swizzle else functional.scaled_mm
    )
    result = multiply(mat_a, mat_b.t(), scale_a, recipe, scale_b, recipe, swizzle, swizzle, bias)
    assert_product(result, factor * a.values, b.values, bias.double(), fp8=format != "nvfp4")


def test_the_functional_grouped_forms():
    a, b, offs, rows = operand("fp8-row", M, K), operand("fp8-row", 1, N, K), integers(M), ScalingType.RowWise
    result = functional.scaled_grouped_mm(a.data, b.data.mT, a.scales[:, 0], rows, b.scales[..., 0], rows, offs=offs)
    assert_product(result, a.values, b.values[0], fp8=True)
    x, w = normal(M, K), normal(1, N, K)
    assert_product(functional.grouped_mm(x, w.mT, offs=offs), x.double(), w[0].double())
    with pytest.raises(NotImplementedError, match="scale_recipe_a must be RowWise"):
        functional.scaled_grouped_mm(a.data, b.data.mT, a.scales, RECIPES["mxfp8"], b.scales, rows, offs=offs)


@pytest.mark.parametrize("name", functional.__all__)
def test_the_signatures_are_pytorchs(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (functional, F))
    assert [(x.name, x.kind, x.default) for x in ours] == [(x.name, x.kind, x.default) for x in theirs]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_recipe_a": 3}, "scale_recipe_a must be one of PyTorch's enums"),
        ({"scale_recipe_b": ScalingType.BlockWise1x16}, "mat_b is torch.float8_e4m3fn"),
        ({"scale_b": torch.ones(3, 2, device=DEVICE)}, r"scale_b has the shape \[3, 2\]"),
        ({"scale_a": []}, "scale_a has 0 tensors"),
        ({"swizzle_a": SwizzleType.SWIZZLE_32_4_4}, "never swizzled"),
        ({"contraction_dim": (0, 0)}, "contraction_dim is"),
    ],
)
def test_the_functional_form_names_what_is_wrong(changes, message):
    arguments = inspect.signature(F.scaled_mm).bind(*as_pytorch_has_them("fp8-1x128", "fp8-block")[2]).arguments
    with pytest.raises((TypeError, ValueError), match=message):
        functional.scaled_mm(**arguments | changes)


@pytest.mark.gpu
@pytest.mark.parametrize("formats", FP8_PAIRS)
def test_pytorch_reads_the_same_arguments_alike(formats):
    arguments = [
        x.nan_to_num() if getattr(x, "dtype", None) == torch.float32 else x for x in as_pytorch_has_them(*formats)[2]
    ]
    ours, theirs = functional.scaled_mm(*arguments).double(), F.scaled_mm(*arguments).double()
    assert (ours - theirs).norm() < 0.004 * theirs.norm()


@pytest.fixture
def carve_out():
    yield torch._C._set_sm_carveout_experimental
    torch._C._set_sm_carveout_experimental(None)


def test_pytorchs_carve_out_limits_the_sms(carve_out, caplog):
    x, w = normal(M, K), operand("fp8-row", N, K)
    layer, limit = blocksmith.Linear(w.data, w.scales, "fp8-row"), blocksmith._cuda.sm_count(x.device) - 2
    caplog.set_level("DEBUG", "blocksmith")
    for sms, has_limit in (None, False), (2, True), (0, False):
        carve_out(sms)
        caplog.clear()
        layer(x)
        assert_product(blocksmith.mm(x, x.t()), x.double(), x.double())
        assert {f"sm_limit={limit} " in message for message in caplog.messages} == {has_limit}


def test_a_cache_for_the_whole_card_still_serves_under_a_carve_out(carve_out, own_cache):
    x = normal(M, K)
    expected = blocksmith.mm(x, x.t())
    blocksmith.use_cache(own_cache, compile=False)
    carve_out(2)
    assert same_bits(blocksmith.mm(x, x.t()), expected)
