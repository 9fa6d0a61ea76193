"""The scaled and grouped products of torch.nn.functional, with its signatures and its enums."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from . import _grouped
from ._formats import E2M1_PAIR, E4M3, E5M2, FORMATS, WHOLE, Format, check_choice, dtype_name, round_up
from ._gemm import gemm
from ._scaled_mm import FP8_RESULTS, gemm_to_fp8
from ._upstream import transposed, with_names
from ._views import check_dimensions, check_dtype, check_shape

__all__ = ["grouped_mm", "scaled_grouped_mm", "scaled_mm"]

_T = TypeVar("_T")
_Scales = Tensor | Sequence[Tensor]
_Enums = enum.Enum | Sequence[enum.Enum]
_Side = tuple[_Scales, _Enums, _Enums | None]  # an operand's scales, recipes and swizzles

_FORMATS = {  # by the recipe's name and the elements' type
    "TensorWise": {E4M3: "fp8-tensor", E5M2: "fp8-tensor-e5m2"},
    "RowWise": {E4M3: "fp8-row", E5M2: "fp8-row-e5m2"},
    "BlockWise1x128": {E4M3: "fp8-1x128"},
    "BlockWise128x128": {E4M3: "fp8-block"},
    "BlockWise1x32": {E4M3: "mxfp8", E5M2: "mxfp8-e5m2", E2M1_PAIR: "mxfp4"},
    "BlockWise1x16": {E2M1_PAIR: "nvfp4"},
    "BlockWise1x16, TensorWise": {E2M1_PAIR: "nvfp4"},
}
_LAYOUTS = {"NO_SWIZZLE": "row", "SWIZZLE_32_4_4": "128x4"}


class _Scaling(NamedTuple):
    """Of one operand, as `gemm` takes it."""

    format: Format
    scales: Tensor
    layout: str
    global_scale: Tensor | None


def _listed(value: _T | Sequence[_T] | None) -> list[_T]:
    return [] if value is None else [*value] if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def _names(name: str, values: _Enums | None) -> list[str]:
    members: list[Any] = _listed(values)
    if not all(hasattr(member, "name") for member in members):
        raise TypeError(f"{name} must be one of PyTorch's enums, or a list of them")
    return [member.name for member in members]


def _scaling(side: str, data: Tensor, scales: _Scales, recipes: _Enums, swizzles: _Enums | None) -> _Scaling:
    """`data` is [rows, K]."""
    levels, tensors = _names(f"scale_recipe_{side}", recipes), _listed(scales)
    recipe, swizzle = ", ".join(levels), [*_names(f"swizzle_{side}", swizzles), "NO_SWIZZLE"][0]
    check_choice(f"scale_recipe_{side}", recipe, _FORMATS)
    check_choice(f"swizzle_{side}", swizzle, _LAYOUTS)
    check_dtype(f"mat_{side}", data, *_FORMATS[recipe])
    if len(tensors) != len(levels):
        raise ValueError(f"scale_{side} has {len(tensors)} tensors, but its recipe has {len(levels)} levels")
    format, own = FORMATS[_FORMATS[recipe][data.dtype]], tensors[0]
    if swizzle != "NO_SWIZZLE" and not format.packs_scales:
        raise ValueError(f"swizzle_{side} is {swizzle}, but {recipe} scales are never swizzled")
    if format.block_rows > 1:  # PyTorch has these transposed, with K padded
        rows, columns = format.scale_shape(*data.shape)
        check_shape(f"scale_{side}", own, (round_up(columns, 4), rows), (columns, rows))
        own = own[:columns].t()
    return _Scaling(format, own, _LAYOUTS[swizzle], tensors[1] if tensors[1:] else None)


def _check_contraction(contraction_dim: Sequence[int]) -> None:
    check_choice("contraction_dim", tuple(contraction_dim), [(), (1, 0), (-1, 0), (1, -2), (-1, -2)])


@with_names(a="mat_a", b="mat_b", a_scales="scale_a", b_scales="scale_b", out_dtype="output_dtype")
def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: _Scales,
    scale_recipe_a: _Enums,
    scale_b: _Scales,
    scale_recipe_b: _Enums,
    swizzle_a: _Enums | None = None,
    swizzle_b: _Enums | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """mat_a[M, K] times a column-major mat_b[K, N]. MX and NVFP4 scales may be swizzled, or lie in rows."""
    _check_contraction(contraction_dim)
    scaling = (scale_a, scale_recipe_a, swizzle_a), (scale_b, scale_recipe_b, swizzle_b)
    return _scaled_mm(mat_a, mat_b, *scaling, bias, output_dtype or mat_a.dtype, use_fast_accum, None)


def _scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    of_a: _Side,
    of_b: _Side,
    bias: Tensor | None,
    dtype: torch.dtype,
    use_fast_accum: bool,
    out: Tensor | None,
) -> Tensor:
    check_dimensions("mat_a", mat_a, 2)
    weight = transposed("mat_b", mat_b)
    a = _scaling("a", mat_a, *of_a)
    b = _scaling("b", weight, *of_b)
    if (a.global_scale is None) != (b.global_scale is None):
        raise ValueError("scale_recipe_a and scale_recipe_b must both have a TensorWise level, or neither")
    if a.format.block_rows > 1:  # the kernels take a scale for each row of A
        by_row = a.scales.repeat_interleave(a.format.block_rows, 0)[: mat_a.size(0)]
        a = a._replace(format=FORMATS["fp8-1x128"], scales=by_row)
    operands = mat_a, weight, a.scales, b.scales, dtype_name(a.format, b.format)
    options: dict[str, Any] = {
        "a_scale_layout": a.layout,
        "b_scale_layout": b.layout,
        "global_scale": None if a.global_scale is None or b.global_scale is None else a.global_scale * b.global_scale,
        "fast_accum": use_fast_accum and b.format.block_columns == WHOLE,
    }
    if dtype in FP8_RESULTS:
        return gemm_to_fp8(*operands, bias=bias, factor=None, dtype=dtype, out=out, **options)
    result: Tensor = gemm(*operands, bias=bias, out_dtype=dtype, out=out, **options)
    return result


@with_names(input="mat_a", mat2="mat_b")
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """As blocksmith.grouped_mm."""
    return _grouped.grouped_mm(mat_a, mat_b, offs, bias, out_dtype)


@with_names(input="mat_a", mat2="mat_b", out_dtype="output_dtype")
def scaled_grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: _Scales,
    scale_recipe_a: _Enums,
    scale_b: _Scales,
    scale_recipe_b: _Enums,
    swizzle_a: _Enums | None = None,
    swizzle_b: _Enums | None = None,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """With the RowWise recipe. `gemm` takes experts in the other formats."""
    _check_contraction(contraction_dim)
    sides = {"a": (scale_a, scale_recipe_a, swizzle_a), "b": (scale_b, scale_recipe_b, swizzle_b)}
    for side, (scales, recipe, swizzle) in sides.items():
        if _names(f"scale_recipe_{side}", recipe) != ["RowWise"] or len(_listed(scales)) != 1:
            raise NotImplementedError(f"scale_recipe_{side} must be RowWise; blocksmith.gemm takes other experts")
        for name in _names(f"swizzle_{side}", swizzle):
            check_choice(f"swizzle_{side}", name, ["NO_SWIZZLE"])
    operands = mat_a, mat_b, _listed(scale_a)[0], _listed(scale_b)[0]
    return _grouped.scaled_grouped_mm(*operands, offs, bias, None, output_dtype, use_fast_accum)
