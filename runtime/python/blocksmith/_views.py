"""Tensors as the C API's matrices. It cannot see a buffer's size, so every extent is checked here."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ._formats import TILE_ROWS, WHOLE, Format, check_choice, tiled_shape


@dataclass(frozen=True)
class View:
    """A stack of matrices, named for its argument. Sizes and strides count elements."""

    name: str
    groups: int | None = None  # None for a single matrix
    rows: int = 0
    columns: int = 0
    group_stride: int = 0
    row_stride: int = 0
    column_stride: int = 1
    bits: int = 8
    address: int = 0
    offset: int = 0  # in bytes, where a tensor holds several operands
    given_layout: str = ""  # where the strides do not tell

    def t(self) -> View:
        return replace(
            self, rows=self.columns, columns=self.rows, row_stride=self.column_stride, column_stride=self.row_stride
        )

    @property
    def layout(self) -> str | None:
        """The problem's name for it, or None if no kernel reads such strides."""
        if self.given_layout:
            return self.given_layout
        return "row" if self._is_row_major() else "column" if self.t()._is_row_major() else None

    @property
    def stride(self) -> int:
        lines = self.t() if self.layout == "column" else self
        return lines.row_stride if lines.rows > 1 and lines.columns else 0

    @property
    def is_aligned(self) -> bool:
        strides = self.stride, self.group_stride if (self.groups or 1) > 1 else 0
        return self.address % 16 == 0 and all(stride * self.bits % 128 == 0 for stride in strides)

    def _is_row_major(self) -> bool:
        is_empty = 0 in (self.groups, self.rows, self.columns)
        is_dense = self.columns == 1 or self.column_stride == 1
        return is_empty or (is_dense and (self.rows == 1 or self.row_stride >= self.columns))


def check_dtype(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} is {tensor.dtype}; it must be {' or '.join(map(str, dtypes))}")


def check_stored_as(name: str, tensor: Tensor, dtype: torch.dtype) -> None:
    """Codes of one byte may also come as their bits."""
    check_dtype(name, tensor, *((dtype, torch.uint8) if dtype.itemsize == 1 else (dtype,)))


def check_shape(name: str, tensor: Tensor, *shapes: tuple[int, ...]) -> None:
    if tensor.shape not in shapes:
        wanted = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
        raise ValueError(f"{name} has the shape {list(tensor.shape)}; it must be {wanted}")


def check_dimensions(name: str, tensor: Tensor, *counts: int) -> None:
    if tensor.dim() not in counts:
        raise ValueError(f"{name} has {tensor.dim()} dimensions; it must have {' or '.join(map(str, counts))}")


def wrong_strides(name: str, tensor: Tensor, wanted: str) -> ValueError:
    return ValueError(f"{name} has the strides {list(tensor.stride())}; it must be {wanted}")


def matrix(name: str, tensor: Tensor) -> View:
    """Of a tensor with two or three dimensions."""
    groups, group_stride = (tensor.size(0), tensor.stride(0)) if tensor.dim() == 3 else (None, 0)
    rows, columns = tensor.shape[-2:]
    row_stride, column_stride = tensor.stride()[-2:]
    bits = 8 * tensor.itemsize
    return View(name, groups, rows, columns, group_stride, row_stride, column_stride, bits, tensor.data_ptr())


def elements(name: str, tensor: Tensor, format: Format, *, transposed: bool = False) -> View:
    """An operand as [rows, K]. Only 16-bit elements may lie along the rows."""
    check_stored_as(name, tensor, format.element)
    view = matrix(name, tensor).t() if transposed else matrix(name, tensor)
    if view.layout is None or (format.scale and view.layout != "row"):
        wanted = "row-major or column-major" if not format.scale else "column-major" if transposed else "row-major"
        raise wrong_strides(name, tensor, wanted)
    per_item = format.per_item
    return replace(
        view,
        columns=view.columns * per_item,
        row_stride=view.row_stride * per_item,
        group_stride=view.group_stride * per_item,
        bits=view.bits // per_item,
    )


def vectors(name: str, tensor: Tensor, groups: int | None, length: int) -> View:
    """A contiguous vector for each group, in a tensor of any shape."""
    count = 1 if groups is None else groups
    if tensor.numel() != count * length:
        raise ValueError(f"{name} has the shape {list(tensor.shape)}; it must have {count * length} elements")
    if tensor.is_contiguous():
        return View(name, groups, group_stride=length)
    if count > 1 and tensor.size(0) == count and tensor[0].is_contiguous():
        return View(name, groups, group_stride=tensor.stride(0))
    raise wrong_strides(name, tensor, "contiguous")


def one_scale(name: str, scale: Tensor | None) -> View | None:
    if scale is None:
        return None
    check_dtype(name, scale, torch.float32)
    return vectors(name, scale, None, 1)


def scales(
    name: str, tensor: Tensor | None, format: Format, of: View, layout: str, *, transposed: bool = False
) -> View | None:
    """The scales of the operand `of`. Whether float32 ones are called "row" or "column", their strides decide."""
    if format.scale is None:
        if tensor is not None:
            raise ValueError(f"{name} must be None, as {of.name} is {format.name}")
        return None
    if tensor is None:
        raise ValueError(f"{name} is missing; {of.name} is {format.name}")
    check_stored_as(name, tensor, format.scale)
    is_micro = format.packs_scales
    layouts = ["row"] if format.is_int4 else ["row", *TILE_ROWS] if is_micro else ["row", "column"]
    check_choice(f"the layout of {name}", layout, layouts)
    rows, columns = format.scale_shape(of.rows, of.columns)
    if layout in TILE_ROWS:
        rows, columns = tiled_shape(rows, columns, layout)
        return replace(vectors(name, tensor, of.groups, rows * columns), given_layout=layout)
    if format.block_columns == WHOLE:
        return vectors(name, tensor, of.groups, rows)

    shape = (columns, rows) if transposed else (rows, columns)
    check_shape(name, tensor, shape if of.groups is None else (of.groups, *shape))
    view = matrix(name, tensor).t() if transposed else matrix(name, tensor)
    if view.layout is None or (is_micro and view.layout != "row"):
        raise wrong_strides(name, tensor, "row-major" if is_micro else "row-major or column-major")
    # A single row or column lies both ways. It should pose the same problem as the larger ones that its caller makes.
    is_by_column = not is_micro and rows * columns > 1 and (view.row_stride, view.column_stride) == (1, rows)
    return replace(view, given_layout="column") if is_by_column else view
