"""Each of the upstreams' functions, called as they call it, against float64."""

import pytest
import torch

from blocksmith import compat
from reference import (
    E4M3,
    E8M0,
    assert_product,
    assert_rounds,
    decode,
    integers,
    normal,
    operand,
    same_bits,
    scalar,
    shuffled,
    tiled,
    untiled,
)

M, N, K = 24, 256, 256


def test_scaled_fp4_quant_feeds_cutlass_scaled_fp4_mm():
    def quantized(x):
        global_scale = 2688 / x.abs().max().float()
        data, scales = compat.scaled_fp4_quant(x, global_scale)
        rows = x.numel() // K
        assert (data.dtype, data.shape) == (torch.uint8, (rows, K // 2))
        assert (scales.dtype, scales.shape) == (E4M3, (128 if rows == M else N, K // 16))
        values = decode(data, untiled(scales, rows, K // 16), "nvfp4") / global_scale
        assert_rounds(values, x.view(rows, K), "nvfp4")
        return data, scales, global_scale, values

    (a, a_scales, a_global, a_values), (b, b_scales, b_global, b_values) = map(
        quantized, [normal(2, 12, K), normal(N, K)]
    )
    result = compat.cutlass_scaled_fp4_mm(a, b, a_scales, b_scales, 1 / (a_global * b_global), torch.bfloat16)
    assert_product(result, a_values, b_values)


@pytest.mark.parametrize(("backend", "tile_rows"), [("cutlass", 128), ("cudnn", 128), ("trtllm", 128), ("trtllm", 8)])
def test_mm_fp4(backend, tile_rows):
    a, b, out = operand("nvfp4", M, K), operand("nvfp4", N, K), normal(M, N)
    weight, scales = (shuffled(b.data), shuffled(b.scales)) if backend == "trtllm" else (b.data, b.scales)
    a_scales, b_scales = tiled(a.scales, tile_rows).view(torch.uint8), tiled(scales).view(torch.uint8)
    result = compat.mm_fp4(
        a.data, weight.T, a_scales, b_scales.T, scalar(0.3), torch.bfloat16, out, 16, tile_rows == 8, backend
    )
    assert result is out
    assert_product(out, a.values * 0.3, b.values)


def test_mxfp4_products():
    a, b = operand("mxfp4", M, K), operand("mxfp4", N, K)
    a_scales, b_scales = tiled(a.scales), tiled(b.scales)
    assert_product(
        compat.mx_fp4_bf16(a.data, b.data.t(), a_scales.flatten(), b_scales.flatten()), a.values, b.values, fp8=True
    )
    result = compat.mm_fp4(a.data, b.data.T, a_scales, b_scales.T, scalar(2), block_size=32, use_nvfp4=False)
    assert_product(result, a.values * 2, b.values, fp8=True)


def test_group_deepgemm_fp8_nt_groupwise():
    a, b = operand("fp8-1x128", 256, K), operand("fp8-block", 3, N, K)
    indices = integers(*[2] * 100, *[-1] * 28, *[0] * 128)
    result = compat.group_deepgemm_fp8_nt_groupwise(a.data, b.data, a.scales, b.scales, indices)
    assert_product(result[:100], a.values[:100], b.values[2], fp8=True)
    assert_product(result[128:], a.values[128:], b.values[0], fp8=True)


def test_batch_deepgemm_fp8_nt_groupwise():
    a, b, out = operand("fp8-1x128", 3, M, K), operand("fp8-block", 3, N, K), normal(3, M, N)
    before, counts = out.clone(), [5, 0, M]
    compat.batch_deepgemm_fp8_nt_groupwise(a.data, b.data, a.scales, b.scales, integers(*counts), 10, out=out)
    for group, count in enumerate(counts):
        assert_product(out[group, :count], a.values[group, :count], b.values[group], fp8=True)
        assert same_bits(out[group, count:], before[group, count:])


@pytest.mark.parametrize(
    ("shape", "scale_shape", "tile_shape", "mode"),
    [((M, K), (M, 2), (1, 128), "K"), ((M, K), (2, M), (1, 128), "MN"), ((2, 128, K), (2, 1, 2), (1, 128, 128), "K")],
)
def test_quantize_fp8(shape, scale_shape, tile_shape, mode):
    x = normal(*shape, dtype=torch.float32) * 100
    data, scales = compat.quantize_fp8(x, scale_shape, tile_shape, mode)
    assert scales.shape == scale_shape and scales.is_contiguous() and (scales.frexp().mantissa == 0.5).all()
    format = "fp8-block" if tile_shape[-2] == 128 else "fp8-1x128"
    assert_rounds(decode(data, scales if mode == "K" else scales.mT, format), x, format)


@pytest.mark.parametrize(("elem_dtype", "format"), [(E4M3, "mxfp8"), (torch.float4_e2m1fn_x2, "mxfp4")])
def test_to_mx(elem_dtype, format):
    x = normal(M, K)
    scales, data = compat.to_mx(x, elem_dtype, 32)
    exponents = x.double().view(M, -1, 32).abs().amax(-1).log2().floor() - (8 if format == "mxfp8" else 2)
    assert scales.dtype == E8M0 and torch.equal(scales.view(torch.uint8) - 127.0, exponents.float())
    assert_rounds(decode(data, scales, format), x, format, clips=1 / 8 if format == "mxfp8" else 1 / 4)


def test_to_mx_with_a_mode_and_swizzled_scales():
    x = normal(M, K)
    scales, data = compat.to_mx(x, E4M3, 32, compat.ScaleCalculationMode.RCEIL, is_swizzled_scales=True)
    assert scales.shape == (32, 32)
    assert_rounds(decode(data, untiled(scales, M, K // 32), "mxfp8"), x, "mxfp8")


def test_nvfp4_quantize():
    x = normal(M, K)
    scales, data = compat.nvfp4_quantize(x)
    assert_rounds(decode(data, scales, "nvfp4"), x, "nvfp4")
    per_tensor_scale = x.abs().max().float() / 2688
    scales, data = compat.nvfp4_quantize(x, 16, per_tensor_scale)
    assert scales.float().max() == 448
    assert_rounds(decode(data, scales, "nvfp4") * per_tensor_scale, x, "nvfp4")


def test_scaled_fp8_quant():
    x = normal(M, K)
    data, scale = compat.scaled_fp8_quant(x, num_token_padding=32)
    assert (data.shape, scale.shape) == ((32, K), (1,))
    assert_rounds(decode(data[:M], scale, "fp8-tensor"), x, "fp8-tensor")
    assert same_bits(compat.scaled_fp8_quant(x, scalar(0.5))[0], (x.float() * 2).to(E4M3))
    data, scales = compat.scaled_fp8_quant(x, use_per_token_if_dynamic=True)
    assert_rounds(decode(data, scales, "fp8-row"), x, "fp8-row")
    data, scales = compat.scaled_fp8_quant(x, scale_ub=scalar(1.75), use_per_token_if_dynamic=True)
    assert (scales == 2**-8).all() and same_bits(data, (x.float() * 256).clamp(-448, 448).to(E4M3))


def test_sgl_per_tensor_quant_fp8():
    x, codes, scale = normal(M, K), normal(M, K, dtype=E4M3), scalar(1e9)
    compat.sgl_per_tensor_quant_fp8(x, codes, scale, False)
    assert scale.item() == pytest.approx(x.abs().max().item() / 448)
    assert_rounds(decode(codes, scale, "fp8-tensor"), x, "fp8-tensor")
    compat.sgl_per_tensor_quant_fp8(x, codes, scale.fill_(0.5), True)
    assert scale.item() == 0.5 and same_bits(codes, (x.float() * 2).to(E4M3))


@pytest.mark.parametrize("format", ["fp8-block", "fp8-1x128"])
def test_fp8_gemm_nt(format):
    a, b, d = operand("fp8-1x128", M, K), operand(format, N, K), normal(M, N)
    compat.fp8_gemm_nt((a.data, a.scales.t().contiguous().t()), (b.data, b.scales), d, disable_ue8m0_cast=True)
    assert_product(d, a.values, b.values, fp8=True)
    sums = normal(M, N, dtype=torch.float32)
    before, recipe = sums.double(), (1, 128 if format == "fp8-block" else 1, 128)
    compat.fp8_gemm_nt((a.data, a.scales), (b.data, b.scales), sums, sums, recipe)
    assert_product(sums, a.values, b.values, before, torch.float32, fp8=True)
    with pytest.raises(ValueError, match=r"^recipe_b is \(1, 32\)"):
        compat.fp8_gemm_nt((a.data, a.scales), (b.data, b.scales), d, recipe_b=(1, 32))
    with pytest.raises(ValueError, match=r"^d has the shape"):
        compat.fp8_gemm_nt((a.data, a.scales), (b.data, b.scales), d[1:])


def test_deepgemms_grouped_forms():
    a, b, d = operand("fp8-1x128", 256, K), operand("fp8-block", 3, N, K), normal(256, N)
    indices = integers(*[2] * 100, *[-1] * 28, *[0] * 128)
    compat.m_grouped_fp8_gemm_nt_contiguous((a.data, a.scales), (b.data, b.scales), d, indices)
    assert_product(d[:100], a.values[:100], b.values[2], fp8=True)
    assert_product(d[128:], a.values[128:], b.values[0], fp8=True)

    a, d, counts = operand("fp8-1x128", 3, M, K), normal(3, M, N), [5, 0, M]
    compat.fp8_m_grouped_gemm_nt_masked((a.data, a.scales), (b.data, b.scales), d, integers(*counts), 10)
    for group, count in enumerate(counts):
        assert_product(d[group, :count], a.values[group, :count], b.values[group], fp8=True)


@pytest.mark.parametrize(
    ("shape", "options", "strides"),
    [
        ((7, K), {}, (2, 1)),
        ((7, K), {"column_major_scales": True}, (1, 7)),
        ((7, K), {"column_major_scales": True, "tma_aligned_scales": True, "use_ue8m0": True}, (1, 8)),
        ((3, 7, K), {"column_major_scales": True, "tma_aligned_scales": True}, (16, 1, 8)),
    ],
)
def test_per_token_group_quant_fp8(shape, options, strides):
    x = normal(*shape)
    out_q = torch.empty_like(x, dtype=E4M3)
    data, scales = compat.per_token_group_quant_fp8(x, 128, out_q=out_q, **options)
    assert data is out_q and scales.stride() == strides
    blocks = x.float().unflatten(-1, (-1, 128))
    expected = (blocks.abs().amax(-1).double() / 448).float()
    assert torch.equal(scales, expected.log2().ceil().exp2() if "use_ue8m0" in options else expected)
    assert same_bits(data, (blocks / scales[..., None]).clamp(-448, 448).to(E4M3))
