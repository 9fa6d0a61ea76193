"""Triton kernels for what lies between a peer's two GEMMs, fused as far as the serving engines fuse it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 128


@triton.jit  # type: ignore[untyped-decorator]
def _write(
    values: tl.tensor, blocks: tl.tensor, out: tl.tensor, scales: tl.tensor, width: int, scale_stride: int
) -> None:
    """One row's values, as [blocks, 128]. FP8 gets a scale for each block, in columns."""
    row, columns = tl.program_id(0).to(tl.int64), blocks[:, None] * 128 + tl.arange(0, 128)
    if out.dtype.element_ty == tl.float8e4nv:
        steps = tl.maximum(tl.max(tl.abs(values), 1), 1e-10) * (1 / 448)
        tl.store(scales + row + blocks * scale_stride, steps, blocks * 128 < width)
        values *= (1 / steps)[:, None]
    tl.store(out + row * width + columns, values, columns < width)


@triton.jit  # type: ignore[untyped-decorator]
def _norm(
    x: tl.tensor,
    residual: tl.tensor,
    total: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    width: int,
    scale_stride: int,
    epsilon: float,
    BLOCKS: tl.constexpr,
) -> None:
    blocks = tl.arange(0, BLOCKS)
    columns = blocks[:, None] * 128 + tl.arange(0, 128)
    exists, places = columns < width, tl.program_id(0).to(tl.int64) * width + columns
    factors = tl.load(weight + columns, exists, 0).to(tl.float32)
    values = tl.load(x + places, exists, 0).to(tl.float32) + tl.load(residual + places, exists, 0)
    tl.store(total + places, values, exists)
    _write(
        values * factors * tl.rsqrt(tl.sum(values * values) / width + epsilon), blocks, out, scales, width, scale_stride
    )


@triton.jit  # type: ignore[untyped-decorator]
def _swiglu(
    x: tl.tensor, out: tl.tensor, scales: tl.tensor, width: int, scale_stride: int, BLOCKS: tl.constexpr
) -> None:
    blocks = BLOCKS * tl.program_id(1) + tl.arange(0, BLOCKS)
    columns = blocks[:, None] * 128 + tl.arange(0, 128)
    gates = x + 2 * tl.program_id(0).to(tl.int64) * width + columns
    gate = tl.load(gates, columns < width, 0).to(tl.float32)
    _write(
        tl.sigmoid(gate) * gate * tl.load(gates + width, columns < width, 0), blocks, out, scales, width, scale_stride
    )


def buffers(rows: int, width: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """For the values and their scales, whose columns start on 16 bytes."""
    scales = torch.empty(triton.cdiv(width, _BLOCK), 4 * triton.cdiv(rows, 4), device="cuda")
    return torch.empty(rows, width, dtype=dtype, device="cuda"), scales.t()[:rows]


def norm(
    x: Tensor, residual: Tensor, total: Tensor, weight: Tensor, epsilon: float, out: Tensor, scales: Tensor
) -> None:
    rows, width = out.shape
    blocks = triton.next_power_of_2(triton.cdiv(width, _BLOCK))
    _norm[(rows,)](x, residual, total, weight, out, scales, width, scales.stride(1), epsilon, blocks, num_warps=8)


def swiglu(x: Tensor, out: Tensor, scales: Tensor) -> None:
    rows, width = out.shape
    _swiglu[(rows, triton.cdiv(width, 8 * _BLOCK))](x, out, scales, width, scales.stride(1), 8)
