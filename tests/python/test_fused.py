"""The epilogue's options of gemm, and rms_norm and gated."""

import pytest
import torch
from torch.nn import functional

import blocksmith
from blocksmith import Clamp
from reference import integers, normal, same_bits, scalar


def assert_same(result, expected):
    assert all(a is b is None or same_bits(a, b) for a, b in zip(result, expected, strict=True))


def test_a_gate_and_a_residual_that_is_also_the_output():
    a, b, residual = normal(5, 64), normal(96, 64) / 8, normal(5, 48)
    gate, up = (a.double() @ b.double().t()).chunk(2, 1)
    expected = functional.gelu(gate) * up + residual
    out = blocksmith.gemm(a, b, None, None, "bf16", activation="gelu", gate="halves", residual=residual, out=residual)
    assert out is residual
    torch.testing.assert_close(out.double(), expected, rtol=2**-7, atol=1e-4)


@pytest.mark.parametrize(
    ("format", "layout", "scale"),
    [("fp8-1x128", "column", None), ("fp8-tensor", "row", 0.01), ("mxfp8", "128x4", None), ("nvfp4", "row", 0.002)],
)
def test_a_quantized_result_is_what_quantize_makes_of_the_fp32_one(format, layout, scale):
    a, b = (normal(7, 64) * 2).round(), (normal(2, 320, 64) * 2).round() / 32  # whose sums are exact in any order
    options = {"activation": "silu", "gate": "interleaved", "clamp": Clamp(2, 1.702, 1), "offsets": integers(3, 7)}
    scale = scale and scalar(scale)

    def fused(a):
        return blocksmith.gemm(
            a, b, None, None, "bf16", out_format=format, out_scale=scale, out_scale_layout=layout, **options
        )

    plain = blocksmith.gemm(a, b, None, None, "bf16", out_dtype=torch.float32, **options)
    expected = blocksmith.quantize(plain, format, scale=scale, scale_layout=layout)
    assert_same(fused(a), expected)
    assert_same(torch.compile(fused, fullgraph=True, backend="aot_eager")(a), expected)


def test_a_result_with_row_scales_is_refused_with_the_way_round():
    with pytest.raises(ValueError, match="row scales need quantize after the GEMM"):
        blocksmith.gemm(normal(4, 64), normal(64, 64), None, None, "bf16", out_format="fp8-row")
    with pytest.raises(ValueError, match="nvfp4 needs out_scale"):
        blocksmith.gemm(normal(4, 64), normal(64, 64), None, None, "bf16", out_format="nvfp4")


@pytest.mark.parametrize("gemma", [False, True])
def test_a_norm_adds_its_residual_and_may_quantize(gemma):
    x, residual, weight = normal(5, 256), normal(256, 5).t(), normal(256)
    out, total = blocksmith.rms_norm(x, weight, 1e-5, residual=residual, gemma=gemma)
    assert torch.equal(total, x + residual)
    expected = functional.rms_norm(total.double(), (256,), weight.double() + gemma, 1e-5)
    torch.testing.assert_close(out.double(), expected, rtol=2**-7, atol=0)
    quantized, none = blocksmith.rms_norm(total, weight, 1e-5, gemma=gemma, format="fp8-row")
    assert none is None
    assert_same(quantized, blocksmith.quantize(out, "fp8-row"))


def test_a_gate_by_itself_may_quantize():
    x = normal(5, 128, dtype=torch.float16) * 4
    gate, up = x.double().chunk(2, 1)
    out = blocksmith.gated(x, clamp=Clamp(3))
    torch.testing.assert_close(
        out.double(), functional.silu(gate.clamp(max=3)) * up.clamp(-3, 3), rtol=2**-10, atol=1e-6
    )
    assert_same(blocksmith.gated(x, clamp=Clamp(3), format="mxfp4"), blocksmith.quantize(out, "mxfp4"))
