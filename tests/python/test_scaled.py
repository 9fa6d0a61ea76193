import pytest
import torch
from torch.nn import functional as F

import blocksmith
from reference import assert_product, decode, integers, normal, operand, scalar, tiled

M, N, K = 24, 256, 256


@pytest.mark.parametrize(
    ("a_format", "b_format", "dtype"),
    [
        ("fp8-tensor", "fp8-tensor", "fp8-tensor"),
        ("fp8-row-e5m2", "fp8-row", "fp8-row-e5m2:fp8-row"),
        ("fp8-1x128", "fp8-block", "fp8-block"),
        ("fp8-1x128", "fp8-1x128", "fp8-1x128"),
    ],
)
def test_scaled_mm_infers_pytorchs_recipes(a_format, b_format, dtype):
    a, b = operand(a_format, M, K), operand(b_format, N, K)
    scale_a = a.scales.t().contiguous().t()
    scale_b = b.scales.t().contiguous() if b_format == "fp8-1x128" else b.scales.t()
    with blocksmith.record() as problems:
        assert_product(blocksmith.scaled_mm(a.data, b.data.t(), scale_a, scale_b), a.values, b.values, fp8=True)
    assert [problem.split()[:3] for problem in problems] == [["scaled_mm", dtype, f"{M}x{N}x{K}"]]


def test_one_row_is_the_same_problem_as_many():
    a, b, bias = operand("fp8-row", 1, K), operand("fp8-row", N, K), normal(N, dtype=torch.float16)
    with blocksmith.record() as problems:
        result = blocksmith.scaled_mm(a.data, b.data.t(), a.scales, b.scales.t(), bias, None, torch.float16, True)
    assert_product(result, a.values, b.values, bias.double(), torch.float16, fp8=True)
    assert problems == [f"scaled_mm fp8-row 1x{N}x{K} out=fp16 bias=vector fast_accum=1"]


def test_one_row_of_scales_keeps_the_layout_that_its_strides_show():
    a, b = operand("fp8-1x128", 1, K), operand("fp8-block", N, K)
    with blocksmith.record() as problems:
        for scale_a in a.scales, a.scales.as_strided((1, 2), (1, 1)):
            assert_product(
                blocksmith.scaled_mm(a.data, b.data.t(), scale_a, b.scales.t()), a.values, b.values, fp8=True
            )
    assert ["a_scales=column" in problem for problem in problems] == [False, True]


def test_gemm_takes_the_layout_that_quantize_was_given():
    a, b = blocksmith.quantize(normal(M, K), "fp8-1x128", scale_layout="column"), operand("fp8-block", N, K)
    with blocksmith.record() as problems:
        result = blocksmith.gemm(a.data, b.data, a.scales, b.scales, "fp8-block", a_scale_layout="column")
    assert problems == [f"scaled_mm fp8-block {M}x{N}x{K} out=bf16 a_scales=column"]
    assert_product(result, decode(a.data, a.scales, "fp8-1x128"), b.values, fp8=True)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_scaled_mm_takes_tiled_microscales(format):
    a, b = operand(format, M, K), operand(format, N, K)
    input, mat2 = (x.data.view(torch.float4_e2m1fn_x2) if "fp4" in format else x.data for x in (a, b))
    result = blocksmith.scaled_mm(input, mat2.t(), tiled(a.scales).flatten(), tiled(b.scales).flatten())
    assert_product(result, a.values, b.values, fp8=format != "nvfp4")


@pytest.mark.parametrize("format", ["fp8-row", "mxfp4", "nvfp4", "bf16:mxfp4", "fp16:nvfp4", "fp16:mxfp8"])
def test_each_pair_of_formats_keeps_its_own_bound_where_rounding_cannot_hide_it(format):
    a, b = operand(format.split(":")[0], M, K), operand(format.split(":")[-1], N, K)
    result = blocksmith.gemm(a.data, b.data, a.scales, b.scales, format, out_dtype=torch.float32)
    assert_product(result, a.values, b.values, dtype=torch.float32, fp8=format in ("fp8-row", "mxfp4"))


@pytest.mark.parametrize("factors", [1, N])
def test_gemm_with_4_bit_weights(factors):
    a, b, factor = operand("bf16", M, K), operand("nvfp4", N, K), normal(factors, dtype=torch.float32)
    result = blocksmith.gemm(a.data, b.data, None, b.scales, "bf16:nvfp4", global_scale=factor)
    assert_product(result, a.values, b.values * factor[:, None])


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("relu", F.relu),
        ("relu2", lambda x: F.relu(x).square()),
        ("silu", F.silu),
        ("gelu", F.gelu),
        ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    ],
)
def test_an_activation_is_pytorchs(name, function):
    a, b, bias = operand("bf16", M, K), operand("nvfp4", N, K), normal(N, dtype=torch.float32)
    a.data[0, 0] = torch.nan
    tensors = a.data, b.data, None, b.scales, "bf16:nvfp4"
    options = {"global_scale": scalar(1 / 16), "bias": bias, "out_dtype": torch.float32}
    linear, result = (blocksmith.gemm(*tensors, **options, activation=activation) for activation in (None, name))
    exact = function(linear[1:].double())
    assert result[0].isnan().all()
    assert ((result[1:] - exact).abs() <= 2**-21 * torch.maximum(linear[1:].abs(), exact.abs())).all()


def test_gemm_with_experts():
    a, b, bias = operand("bf16", M, K), operand("nvfp4", 3, N, K), normal(3, N)
    factors = torch.cat([scalar(0.5), scalar(7), scalar(3)])
    options = {"global_scale": factors, "bias": bias, "offsets": integers(5, 5, M), "load": "1/0/4"}
    with blocksmith.record() as problems:
        result = blocksmith.gemm(a.data, b.data, None, b.scales, "bf16:nvfp4", **options)
    assert problems[0].endswith(" histogram=1/0/4")
    assert_product(result[:5], a.values[:5], b.values[0] * 0.5, bias[0].double())
    assert_product(result[5:], a.values[5:], b.values[2] * 3, bias[2].double())


# ---- PyTorch's grouped forms, by the side that is cut

ENDS = {"m": [5, 5, M], "n": [64, 64, N], "k": [64, 192, K]}


def pieces(cut, result, a, b):
    """Each group's part of the result, and its factors."""
    for group, end in enumerate(ENDS.get(cut, [0, 0, 0])):
        part = slice(ENDS[cut][group - 1] if cut and group else 0, end)
        if cut == "m":
            yield result[part], a[part], b[group]
        elif cut == "n":
            yield result[:, part], a[group], b[part]
        else:
            yield (result[group], a[..., part], b[..., part]) if cut else (result[group], a[group], b[group])


def grouped_operands(cut, format):
    a = operand(format, *([] if cut in ("m", "k") else [3]), M, K)
    b = operand(format, *([] if cut in ("n", "k") else [3]), N, K)
    return a, b, integers(*ENDS[cut]) if cut else None


@pytest.mark.parametrize("cut", ["m", "n", "k", ""])
def test_grouped_mm(cut):
    a, b, offs = grouped_operands(cut, "bf16")
    for piece in pieces(cut, blocksmith.grouped_mm(a.data, b.data.mT, offs), a.values, b.values):
        assert_product(*piece)


@pytest.mark.parametrize("cut", ["m", "n", ""])
def test_scaled_grouped_mm(cut):
    a, b, offs = grouped_operands(cut, "fp8-row")
    result = blocksmith.scaled_grouped_mm(a.data, b.data.mT, a.scales.squeeze(-1), b.scales.squeeze(-1), offs)
    for piece in pieces(cut, result, a.values, b.values):
        assert_product(*piece, fp8=True)


def test_scaled_grouped_mm_has_scales_for_each_cut_of_k():
    a, b, offs = grouped_operands("k", "fp8-row")
    scale_a, scale_b = normal(3, M, 1, dtype=torch.float32), normal(3, N, 1, dtype=torch.float32)
    result = blocksmith.scaled_grouped_mm(a.data, b.data.t(), scale_a.flatten(), scale_b.flatten(), offs)
    for group, (part, x, w) in enumerate(pieces("k", result, a.data.double(), b.data.double())):
        assert_product(part, x * scale_a[group], w * scale_b[group], fp8=True)


@pytest.mark.gpu
def test_pytorchs_own_ops_take_the_same_arguments():
    def agree(ours, theirs):
        torch.testing.assert_close(ours, theirs, rtol=2**-6, atol=2**-7 * theirs.float().std().item())

    for a_format, b_format in ("fp8-tensor", "fp8-tensor"), ("fp8-row", "fp8-row"), ("fp8-1x128", "fp8-block"):
        a, b = operand(a_format, M, 512), operand(b_format, N, 512)
        scale_a = a.scales.t().contiguous().t() if a_format == "fp8-1x128" else a.scales
        args = a.data, b.data.t(), scale_a, b.scales.t()
        agree(blocksmith.scaled_mm(*args), torch._scaled_mm(*args, out_dtype=torch.bfloat16))
    for cut in "m", "k":
        a, b, offs = grouped_operands(cut, "bf16")
        agree(blocksmith.grouped_mm(a.data, b.data.mT, offs), torch._grouped_mm(a.data, b.data.mT, offs))
    a, b, offs = grouped_operands("m", "fp8-row")
    args = a.data, b.data.mT, a.scales.squeeze(-1), b.scales.squeeze(-1), offs
    agree(blocksmith.scaled_grouped_mm(*args), torch._scaled_grouped_mm(*args, out_dtype=torch.bfloat16))
