"""Operands made from random bytes, and what they stand for in float64. Nothing here uses blocksmith."""

from dataclasses import dataclass

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
BLOCKS = {"tensor": None, "row": None, "1x128": (1, 128), "block": (128, 128), "mx": (1, 32), "nvfp4": (1, 16)}


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def integers(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def scalar(value):
    return torch.tensor([value], dtype=torch.float32, device=DEVICE)


def block_of(format, rows, columns):
    kind = "mx" if format.startswith("mx") else format.removeprefix("fp8-").removesuffix("-e5m2")
    return BLOCKS[kind] or (rows if kind == "tensor" else 1, columns)


def decode(data, scales, format):
    """From codes [..., rows, K] and scales in rows."""
    if format.endswith("fp4"):
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64, device=data.device)
        codes = torch.stack([data & 15, data >> 4], -1).flatten(-2).long()
        elements = torch.cat([magnitudes, -magnitudes])[codes]
    else:
        elements = data.double()
    factors = 2 ** (scales.view(torch.uint8).double() - 127) if format.startswith("mx") else scales.double()
    if format.startswith("fp8-tensor"):
        return elements * factors.reshape(())
    rows, columns = elements.shape[-2:]
    height, width = block_of(format, rows, columns)
    return elements * factors.repeat_interleave(height, -2).repeat_interleave(width, -1)[..., :rows, :columns]


@dataclass
class Operand:
    data: torch.Tensor
    scales: torch.Tensor | None
    values: torch.Tensor


def operand(format, *shape):
    if format in ("bf16", "fp16"):
        data = normal(*shape, dtype=torch.bfloat16 if format == "bf16" else torch.float16)
        return Operand(data, None, data.double())
    *groups, rows, columns = shape
    height, width = block_of(format, rows, columns)
    spread = torch.rand(*groups, -(-rows // height), -(-columns // width), device=DEVICE) * 3 + 0.5
    if format.startswith("mx"):
        scales = (spread + 125).to(torch.uint8).view(E8M0)
    else:
        scales = spread.to(E4M3 if format == "nvfp4" else torch.float32)
    if format.endswith("fp4"):
        data = torch.randint(256, (*groups, rows, columns // 2), dtype=torch.uint8, device=DEVICE)
    else:
        data = normal(*shape, dtype=E5M2 if format.endswith("e5m2") else E4M3)
    return Operand(data, scales, decode(data, scales, format))


def _tiled_offsets(rows, columns, height, device):
    r, c = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
    tile = (r // height * -(-columns // 4) + c // 4) * 4 * height
    return tile + (r % 32 * 16 + r % 128 // 32 * 4 if height == 128 else r % 8 * 4) + c % 4


def tiled(scales, height=128):
    """In the 128x4 or 8x4 layout, with NaN in the padding."""
    rows, columns = scales.shape
    shape = -(-rows // height) * height, -(-columns // 4) * 4
    result = torch.full(shape, 255, dtype=torch.uint8, device=scales.device)
    result.view(-1)[_tiled_offsets(rows, columns, height, scales.device)] = scales.view(torch.uint8)
    return result.view(scales.dtype)


def untiled(scales, rows, columns, height=128):
    return scales.view(torch.uint8).flatten()[_tiled_offsets(rows, columns, height, scales.device)].view(scales.dtype)


def shuffled(matrix):
    """In TensorRT-LLM's order of rows."""
    row = torch.arange(matrix.size(0), device=matrix.device)
    result = torch.empty_like(matrix.view(torch.uint8))
    result[row // 32 * 32 + row % 4 * 8 + row % 32 // 4] = matrix.view(torch.uint8)
    return result.view(matrix.dtype)


def assert_product(result, a, b, plus=0, dtype=torch.bfloat16, *, fp8=False):
    """Element by element, to the bound that the tuner holds kernels to. a and b are float64, with K last.

    `fp8` is for the pairs of formats that the FP8 tensor cores may sum: FP8 or MX on both sides.
    """
    exact = a @ b.mT + plus
    assert (result.shape, result.dtype) == (exact.shape, dtype)
    per_norm = 2**-8 if fp8 else 2**-19 + 2**-24 * a.size(-1)
    rounding = torch.finfo(dtype).eps / 2 + 2**-22
    slack = per_norm * (a.square() @ b.square().mT).sqrt() + 2**-22 * abs(plus)
    allowed = slack + rounding * (exact.abs() + slack) + (2**-25 if dtype == torch.float16 else 0)
    wrong = ~((result.double() - exact).abs() <= allowed)
    assert not wrong.any(), f"{wrong.sum()} of {wrong.numel()} are wrong, first at {wrong.nonzero()[0].tolist()}"


def assert_rounds(values, input, format, clips=0.0):
    """`values` are what quantizing `input` gave: each within half a step of the format, or `clips` of itself."""
    exact = input.double()
    assert values.shape == exact.shape
    rows = exact.flatten(0, -2)
    height, width = block_of(format, *rows.shape)
    amax = torch.nn.functional.max_pool2d(rows.abs()[None], (height, width), ceil_mode=True)[0]
    amax = amax.repeat_interleave(height, 0).repeat_interleave(width, 1)[: rows.size(0), : rows.size(1)]
    if format.endswith("fp4"):  # the least step is 0.5, and the largest element scales to 3 or more
        relative, absolute = 1 / 4, 1 / 12
    else:
        relative, absolute = 1 / 8 if format.endswith("e5m2") else 1 / 16, 2**-17
    allowed = torch.maximum(max(relative, clips) * exact.abs(), absolute * amax.view(exact.shape))
    assert ((values.double() - exact).abs() <= allowed * (1 + 2**-20)).all()


def same_bits(left, right):
    left, right = (tensor.contiguous().flatten().view(torch.uint8) for tensor in (left, right))
    return torch.equal(left, right)
