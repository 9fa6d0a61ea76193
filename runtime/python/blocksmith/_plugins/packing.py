"""Packs a layer's parameters once the engine has loaded them.

The parameters stay, but empty. A loader that later writes one of them finds it unpacked again, and its work is packed
into the same memory. So no copy goes stale when the engine reloads a weight, by whichever route.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from .._formats import operand_formats
from .._weights import Packed, pack_op, unpack
from .parameters import Layout

NAME = "packed_weight"


def _parts(layer: nn.Module, layout: Layout) -> list[Any]:
    """In the order of Weights."""
    return [None if name is None else getattr(layer, name) for name in layout.packed_parts]


def is_packed(layer: nn.Module, layout: Layout) -> bool:
    return bool(getattr(layer, layout.weight).numel() == 0)


def pack(layer: nn.Module, layout: Layout, out: torch.Tensor | None = None) -> None:
    parts = _parts(layer, layout)
    packed = pack_op.run(*(None if part is None else part.data for part in parts), layout.format, "row", False, out)
    if out is None:
        layer.register_parameter(NAME, nn.Parameter(packed, requires_grad=False))
    for part in parts:
        if part is not None:
            part.data = part.data.new_empty(0)


@contextmanager
def unpacked(layer: nn.Module, layout: Layout) -> Iterator[None]:
    parts, packed = _parts(layer, layout), getattr(layer, NAME).data
    format = operand_formats(layout.format)[1]
    n, width = layout.replacements[layout.weight].shape
    scale_dtype = parts[1].dtype if format.is_int4 else format.scale if format.packs_scales else None
    rows = unpack(Packed(packed, layout.format, n, width * format.per_item, scale_dtype, parts[2] is not None))
    for part, tensor in zip(parts, rows, strict=True):
        if tensor is not None:
            part.data = tensor.view(part.dtype)
    try:
        yield
    finally:
        pack(layer, layout, packed)
