"""The quantizers' bytes against the released torchao, and against the FP8 formulas as PyTorch runs them on a CPU."""

import pytest
import torch

import blocksmith
from reference import DEVICE, E4M3, E5M2, assert_product, same_bits

M, K = 128, 256
MX_ELEMENTS = {"mxfp8": E4M3, "mxfp8-e5m2": E5M2, "mxfp4": torch.float4_e2m1fn_x2}
INPUTS = [torch.bfloat16, torch.float32] if DEVICE == "cuda" else [torch.float32]


def samples(dtype, subnormals=True):
    normal, limits = torch.randn(M, K), torch.finfo(dtype)
    ties = torch.randint(-96, 97, (M, K)) / 16 * 2.0 ** -(torch.randint(0, 3, (M, K)) ** 3)
    ties[:, ::16] = 6
    ties[M // 2 :] *= 64
    ties[M // 2 :, ::16] = 448
    beside_ties = torch.nextafter(ties.to(dtype), (1e4 * normal).to(dtype))
    kinds = {
        "normal": normal,
        "negative": -normal.abs(),
        "tiny": normal * 1e-30,
        "huge": normal * (limits.max / 8),
        "ties": ties,
        "beside ties": beside_ties * 2.0 ** torch.randint(-60, 60, (M, 1)),
        "zero rows": normal * (torch.arange(M) % 2)[:, None],
    }
    if subnormals:
        kinds["subnormal"] = normal * limits.tiny * 2.0 ** torch.randint(-6, 12, (M, 1))
    return [(kind, x.to(dtype)) for kind, x in kinds.items()]


def assert_same(ours, data, scales, kind):
    assert same_bits(ours.scales.cpu(), scales), kind
    assert same_bits(ours.data.cpu(), data), kind


@pytest.mark.parametrize("dtype", INPUTS)
@pytest.mark.parametrize("rounding", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("format", MX_ELEMENTS)
def test_mx_is_torchaos(format, rounding, dtype):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    for kind, x in samples(dtype):
        scales, data = mx.to_mx(x, MX_ELEMENTS[format], 32, mx.ScaleCalculationMode(rounding), is_swizzled_scales=True)
        ours = blocksmith.quantize(x.to(DEVICE), format, rounding=rounding, scale_layout="128x4")
        assert_same(ours, data, scales, kind)


@pytest.mark.parametrize("dtype", INPUTS)
def test_nvfp4_is_torchaos(dtype):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    for kind, x in samples(dtype, subnormals=False):  # where torchao's multiplier overflows
        computed = nv.per_tensor_amax_to_scale(x.abs().max())
        ours = blocksmith.quantize(x.to(DEVICE), "nvfp4")
        assert same_bits(ours.global_scale.cpu(), computed), kind
        assert_same(ours, *reversed(nv.nvfp4_quantize(x, 16, computed)), kind)
        given = 0.37 * computed
        ours = blocksmith.quantize(x.to(DEVICE), "nvfp4", scale=given.to(DEVICE))
        assert_same(ours, *reversed(nv.nvfp4_quantize(x, 16, given)), kind)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_the_gemms_take_torchaos_own_tensors(format):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")

    def quantized(rows):
        x = torch.randn(rows, K) * 4.0 ** torch.randint(-1, 2, (rows, K // 32)).repeat_interleave(32, 1)
        if format == "nvfp4":
            scale = nv.per_tensor_amax_to_scale(x.abs().max())
            return nv.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale, is_swizzled_scales=True)
        return mx.MXTensor.to_mx(x, MX_ELEMENTS[format], 32, is_swizzled_scales=True)

    a, b = quantized(M), quantized(2 * M)
    result = blocksmith.gemm(
        *(tensor.to(DEVICE) for tensor in (a.qdata, b.qdata, a.scale, b.scale)),
        format,
        a_scale_layout="128x4",
        b_scale_layout="128x4",
        global_scale=(a.per_tensor_scale * b.per_tensor_scale).to(DEVICE) if format == "nvfp4" else None,
    )
    assert_product(
        result.cpu(), a.dequantize(torch.float32).double(), b.dequantize(torch.float32).double(), fp8=format != "nvfp4"
    )


def times_reciprocal(x, scale):
    return x * (1 / scale), scale


def divided(x, scale):
    return x / scale, scale


def inductor(x, a):
    multiplier = 448 / a.clamp(min=1e-12)
    return x * multiplier, 1 / multiplier


def sglang(x, a):
    a = a.clamp(min=1e-10)
    return x * (torch.tensor(448.0) / a), a * (1 / 448)


def flashinfer(x, a):
    scale = 2 ** (a.clamp(min=1e-4) / 448).log2().ceil()
    return x / (scale + 1e-8), scale


FP8_FORMULAS = {
    ("fp8-tensor", "reciprocal"): lambda x, a: times_reciprocal(x, (a / 448).clamp(min=2**-126)),
    ("fp8-row", "divide"): lambda x, a: divided(x, (a / 448).clamp(min=2**-126)),
    ("fp8-row", "vllm"): lambda x, a: divided(x, (a / 448).clamp(min=1 / (448 * 512))),
    ("fp8-row", "inductor"): inductor,
    ("fp8-1x128", "vllm"): lambda x, a: divided(x, a.clamp(min=1e-10) / 448),
    ("fp8-1x128", "sglang"): sglang,
    ("fp8-1x128", "deepseek"): lambda x, a: divided(x, a.clamp(min=1e-4) / 448),
    ("fp8-block", "deepgemm"): lambda x, a: times_reciprocal(x, a.clamp(min=1e-4) * (1 / 448)),
    ("fp8-block", "flashinfer"): flashinfer,
}


@pytest.mark.parametrize("dtype", INPUTS)
@pytest.mark.parametrize(("format", "rounding"), FP8_FORMULAS)
def test_fp8_follows_its_formula(format, rounding, dtype):
    rows, columns = {"fp8-tensor": (M, K), "fp8-row": (1, K), "fp8-1x128": (1, 128), "fp8-block": (128, 128)}[format]
    for kind, x in samples(dtype):
        blocks = x.float().view(M // rows, rows, K // columns, columns)
        scaled, scales = FP8_FORMULAS[format, rounding](blocks, blocks.abs().amax((1, 3), keepdim=True))
        ours = blocksmith.quantize(x.to(DEVICE), format, rounding=rounding)
        assert_same(ours, scaled.clamp(-448, 448).to(E4M3), scales, kind)
