import pytest
import torch

import blocksmith
from reference import E4M3, assert_rounds, decode, normal, operand, same_bits, scalar, shuffled, tiled, untiled

M, K = 24, 256


def uneven(*shape):
    """With another magnitude in each run of 16, so that a scale in the wrong place shows."""
    return normal(*shape) * normal(*shape[:-1], shape[-1] // 16).abs().add(0.2).repeat_interleave(16, -1)


@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row-e5m2", "fp8-1x128", "fp8-block", "mxfp8", "mxfp4", "nvfp4"])
def test_quantize(format):
    x = uneven(M, K)
    data, scales, global_scale = blocksmith.quantize(x, format, rounding="rceil" if "mx" in format else "")
    assert (global_scale is not None) == (format == "nvfp4")
    assert_rounds(decode(data, scales, format) * (1 if global_scale is None else global_scale), x, format)


def test_a_given_scale_is_used_and_returned():
    x, scale = normal(M, K), scalar(0.25)
    data, scales, _ = blocksmith.quantize(x, "fp8-tensor", scale=scale)
    assert scales is scale
    assert same_bits(data, (x.float() * 4).to(E4M3))


def test_layouts_hold_the_same_bytes():
    x = uneven(M, K)
    data, scales, _ = blocksmith.quantize(x, "fp8-1x128")
    by_column = blocksmith.quantize(x, "fp8-1x128", scale_layout="column")
    assert by_column.scales.stride() == (1, M)
    assert same_bits(by_column.data, data) and same_bits(by_column.scales, scales)

    x = uneven(32, K)
    data, scales, _ = blocksmith.quantize(x, "nvfp4")
    other = blocksmith.quantize(x, "nvfp4", scale_layout="8x4", shuffled=True)
    assert same_bits(other.data, shuffled(data)) and same_bits(untiled(other.scales, 32, K // 16, 8), shuffled(scales))


def test_tiled_scales_do_not_pass_for_rows():
    x = uneven(128, K)
    data, scales, _ = blocksmith.quantize(x, "mxfp8", scale_layout="128x4")
    with pytest.raises(ValueError, match=r"^scales has the shape"):
        blocksmith.dequantize(data, scales, "mxfp8")
    with pytest.raises(ValueError, match=r"^scales has the shape"):
        blocksmith.Linear(data, scales, "mxfp8")
    by_rows = blocksmith.dequantize(*blocksmith.quantize(x, "mxfp8")[:2], "mxfp8")
    assert same_bits(blocksmith.dequantize(data, scales, "mxfp8", scale_layout="128x4"), by_rows)


def test_stacks_and_strides():
    x = uneven(3, 8, K)
    flat = blocksmith.quantize(x.view(M, K), "fp8-1x128")
    for same in x, x.mT.contiguous().mT:
        data, scales, _ = blocksmith.quantize(same, "fp8-1x128")
        assert (data.shape, scales.shape) == ((3, 8, K), (3, 8, 2))
        assert same_bits(data, flat.data) and same_bits(scales, flat.scales)
    assert blocksmith.dequantize(data, scales, "fp8-1x128").shape == x.shape


def test_no_rows():
    data, scales, _ = blocksmith.quantize(normal(0, K), "fp8-tensor")
    assert (data.shape, scales.tolist()) == ((0, K), [1])
    assert blocksmith.dequantize(data, scales, "fp8-tensor").shape == (0, K)


def test_dequantize():
    x = operand("fp8-1x128", M, K)
    assert torch.equal(blocksmith.dequantize(x.data, x.scales, "fp8-1x128"), x.values.float().bfloat16())
    x = operand("nvfp4", M, K)
    values = blocksmith.dequantize(
        x.data, tiled(x.scales), "nvfp4", global_scale=scalar(4), scale_layout="128x4", out_dtype=torch.float32
    )
    assert torch.equal(values.double(), x.values * 4)
