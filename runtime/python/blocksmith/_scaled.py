"""The views of a quantized weight, and of the small operands beside it."""

from __future__ import annotations

import torch
from torch import Tensor

from ._formats import E4M3, E8M0, Format, needs_packing, operand_formats
from ._views import View, check_dimensions, check_dtype, elements, scales, vectors
from ._weights import packed_view


def result_type(a: Tensor, out_dtype: torch.dtype | None, out: Tensor | None = None) -> torch.dtype:
    if out_dtype is None and out is not None:
        check_dtype("out", out, torch.bfloat16, torch.float16, torch.float32)
        return out.dtype
    return out_dtype or (torch.float16 if a.dtype == torch.float16 else torch.bfloat16)


def bias_view(bias: Tensor | None, b: View, dtype: torch.dtype) -> View | None:
    if bias is None:
        return None
    check_dtype("bias", bias, dtype)
    return vectors("bias", bias, b.groups, b.rows)


def weight_view(name: str, data: Tensor, format: str, k: int, packed_rows: int | None, has_zero_points: bool) -> View:
    """`k` is that of A, by which packed bytes are read."""
    if packed_rows is not None:
        return packed_view(name, data, format, packed_rows, k, has_zero_points)
    if needs_packing(format):
        raise ValueError(f"{format} needs packed weights, which blocksmith.pack makes")
    return elements(name, data, operand_formats(format)[1])


def weight_scales_view(name: str, tensor: Tensor | None, format: Format, b: View, layout: str) -> View | None:
    if b.layout != "packed" or not format.packs_scales:
        return scales(name, tensor, format, b, layout)
    if tensor is not None:
        raise ValueError(f"{name} must be None, as they are packed into {b.name}")
    return None


def check_microscaled(a: View, b: View, format: Format) -> None:
    """These formats have no slow path for what is unaligned."""
    if format.scale not in (E8M0, E4M3) and b.layout != "packed":
        return
    for view in (a, b):
        if view.columns % 32:
            raise ValueError(f"{view.name} has {view.columns} elements along K; {format.name} needs a multiple of 32")
        if view.layout not in ("row", "packed") or not view.is_aligned:
            raise ValueError(f"{view.name} must be contiguous along K, in lines that start on multiples of 16 bytes")


def global_scale_view(global_scale: Tensor | None, b: View, format: Format) -> View | None:
    if global_scale is None:
        return None
    if not format.has_global_scale:
        raise ValueError(f"global_scale is for nvfp4, but b is {format.name}")
    check_dtype("global_scale", global_scale, torch.float32)
    groups, count = b.groups or 1, global_scale.numel()
    if count not in (1, groups, groups * b.rows) or not global_scale.is_contiguous():
        sizes = " or ".join(map(str, sorted({1, groups, groups * b.rows})))
        raise ValueError(f"global_scale has the shape {list(global_scale.shape)}; it must be {sizes} contiguous values")
    return View("global_scale", b.groups, b.rows, 1, group_stride=count // groups, row_stride=int(count > groups))


def routing_view(name: str, routing: Tensor, length: int) -> View:
    check_dtype(name, routing, torch.int32)
    check_dimensions(name, routing, 1)
    return vectors(name, routing, None, length)
