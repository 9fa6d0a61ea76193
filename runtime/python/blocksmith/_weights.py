"""The conversions that run once, as a model loads: pack and unpack, and INT4's quantizer and dequantizer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from . import _native
from ._cache import Problem
from ._formats import FLOAT_NAMES, FORMATS, HALF_TYPES, STRIP_ROWS, Format, ceil_div, dtype_name, operand_formats
from ._kernel import Kernel
from ._op import Op, Run
from ._views import View, check_dimensions, check_dtype, check_shape, check_stored_as, elements, scales, wrong_strides


class Weights(NamedTuple):
    """Quantized weights that lie in rows."""

    data: Tensor
    scales: Tensor | None
    zero_points: Tensor | None  # of INT4: a uint8 from 0 to 15 for each scale


@dataclass(frozen=True)
class Packed:
    """What `pack` gives. Its bytes may change with the release, so save only what `unpack` gives."""

    data: Tensor  # uint8: a row for each 64 of the weight's, and a matrix for each expert
    format: str
    n: int
    k: int
    scale_dtype: torch.dtype | None  # of the scales that lie among the codes, if any do
    has_zero_points: bool


def pack(
    data: Tensor,
    scales: Tensor | None,
    format: str,
    *,
    zero_points: Tensor | None = None,
    scale_layout: str = "row",
    shuffled: bool = False,
) -> Packed:
    """Puts a weight [N, K], or a stack of experts, in the order that `gemm` reads fastest.

    Args:
        scales: None if they are float32, since those stay an argument of `gemm`.
        format: That of the product, such as "bf16:int4-g128" or "fp8-row:mxfp4".
        scale_layout, shuffled: As `quantize` was given them.
    """
    packed = pack_op(data, scales, zero_points, format, scale_layout, shuffled, None)
    weight_format = operand_formats(format)[1]
    scale_dtype = None if scales is None else scales.dtype if weight_format.is_int4 else weight_format.scale
    k = data.size(-1) * weight_format.per_item
    return Packed(packed, format, data.size(-2), k, scale_dtype, zero_points is not None)


def unpack(packed: Packed) -> Weights:
    """The bytes that were packed, with the scales in rows."""
    options = packed.format, packed.n, packed.k, packed.scale_dtype, packed.has_zero_points
    data, *others = _unpack_op(packed.data, *options, None, None, None)
    scales, zero_points = [*others, None, None][:2]
    return Weights(data, scales, zero_points)


def repacking(op: str, format: str, n: int, k: int, has_zero_points: bool, **layouts: str) -> Problem:
    options: dict[str, str | int] = {**layouts, "zero_points": int(has_zero_points)}
    return Problem(op, dtype_name(*operand_formats(format)), n, 0, k, options)


def strip_bytes(format: str, k: int, has_zero_points: bool) -> int:
    return _native.packed_bytes(repacking("pack", format, 1, int(k), has_zero_points).text(1))


def packed_view(name: str, tensor: Tensor, format: str, n: int, k: int, has_zero_points: bool) -> View:
    """As a weight [N, K], whose group stride counts bytes."""
    check_dtype(name, tensor, torch.uint8)
    check_shape(name, tensor, (*tensor.shape[:-2], ceil_div(n, STRIP_ROWS), strip_bytes(format, k, has_zero_points)))
    if not tensor.is_contiguous():
        raise wrong_strides(name, tensor, "contiguous")
    groups, group_stride = (tensor.size(0), tensor.stride(0)) if tensor.dim() == 3 else (None, 0)
    return View(name, groups, n, k, group_stride, address=tensor.data_ptr(), given_layout="packed")


def _matrices(stack: Tensor, *tensors: Tensor | None) -> Iterator[list[Any]]:
    """Each expert's share of the tensors, which are stacks if the first is one."""
    for index in range(stack.size(0)) if stack.dim() == 3 else [...]:
        yield [None if tensor is None else tensor[index] for tensor in (stack, *tensors)]


def _launch(problem: Problem, views: Mapping[str, View | None], device: torch.device) -> Kernel | None:
    return Kernel(problem, device, views) if problem.m and problem.k else None


def _row_views(
    data: Tensor, data_scales: Tensor | None, zero_points: Tensor | None, format: Format, layout: str
) -> list[Any]:
    """Of the codes, of the scales that are packed with them, and of the zero points."""
    codes = elements("data", data, format)
    if codes.layout != "row":
        raise wrong_strides("data", data, "row-major")
    if data_scales is not None and not format.packs_scales:
        raise ValueError(f"scales must be None, as those of {format.name} are not packed")
    if zero_points is not None and not format.is_int4:
        raise ValueError(f"zero_points are for INT4, not {format.name}")
    if data_scales is not None and format.is_int4:
        check_dtype("scales", data_scales, *HALF_TYPES)
        format = replace(format, scale=data_scales.dtype)
    return [
        codes,
        scales("scales", data_scales, format, codes, layout) if format.packs_scales else None,
        None
        if zero_points is None
        else scales("zero_points", zero_points, replace(format, scale=torch.uint8), codes, "row"),
    ]


def _new_rows(
    like: Tensor, shape: tuple[int, ...], format: Format, scale_dtype: torch.dtype | None, has_zero_points: bool
) -> list[Tensor]:
    *stack, rows, k = shape
    data = like.new_empty((*stack, rows, k // format.per_item), dtype=format.stored_as)
    dtypes = [] if scale_dtype is None else [scale_dtype, *[torch.uint8] * has_zero_points]
    return [data, *(like.new_empty((*stack, *format.scale_shape(rows, k)), dtype=dtype) for dtype in dtypes)]


# ---- pack and unpack


def _fake_pack(data: Tensor, _: Any, zero_points: Tensor | None, format: str, *rest: Any) -> Tensor:
    width = strip_bytes(format, data.size(-1) * operand_formats(format)[1].per_item, zero_points is not None)
    return data.new_empty((*data.shape[:-2], ceil_div(data.size(-2), STRIP_ROWS), width), dtype=torch.uint8)


def _plan_pack(
    data: Tensor,
    data_scales: Tensor | None,
    zero_points: Tensor | None,
    format: str,
    layout: str,
    shuffled: bool,
    out: Tensor | None,
) -> Run:
    check_dimensions("data", data, 2, 3)
    a, a_scales, zeros = _row_views(data, data_scales, zero_points, operand_formats(format)[1], layout)
    shape = a.rows, a.columns, zeros is not None
    if out is not None:
        check_shape("out", out, (*data.shape[:-2], *out.shape[-2:]))
        packed_view("out", out, format, *shape)
    problem = repacking("pack", format, *shape, a_layout="shuffled" if shuffled else "", a_scales=layout)
    kernel = _launch(problem, {"a": a, "a_scales": a_scales, "zero_points": zeros, "d": View("out")}, data.device)

    def run(data: Tensor, data_scales: Tensor | None, zero_points: Tensor | None, *rest: Any) -> Tensor:
        out: Tensor = _fake_pack(data, None, zero_points, format) if rest[-1] is None else rest[-1]
        of_each = (
            None if data_scales is None else data_scales if layout == "row" else data_scales.view(*data.shape[:-2], -1)
        )
        for codes, own_scales, own_zero_points, packed in _matrices(data, of_each, zero_points, out):
            if kernel:
                kernel.launch(codes, None, packed, own_scales, zero_points=own_zero_points)
        return out

    return run


def _fake_unpack(
    packed: Tensor, format: str, n: int, k: int, scale_dtype: torch.dtype | None, has_zero_points: bool
) -> list[Tensor]:
    return _new_rows(packed, (*packed.shape[:-2], n, k), operand_formats(format)[1], scale_dtype, has_zero_points)


def _plan_unpack(
    packed: Tensor, format: str, n: int, k: int, scale_dtype: torch.dtype | None, has_zero_points: bool, *_: None
) -> Run:
    check_dimensions("packed", packed, 2, 3)
    options = format, n, k, scale_dtype, has_zero_points
    a = packed_view("packed", packed, format, n, k, has_zero_points)
    outputs: list[Any] = [*_fake_unpack(torch.empty(packed.shape, device="meta"), *options), None, None]
    d, d_scales, zeros = _row_views(outputs[0], outputs[1], outputs[2], operand_formats(format)[1], "row")
    views = {"a": a, "d": d, "d_scales": d_scales, "zero_points": zeros}
    kernel = _launch(repacking("unpack", format, n, k, has_zero_points), views, packed.device)

    def run(packed: Tensor, *_: Any) -> list[Tensor]:
        outputs = _fake_unpack(packed, *options)
        for own, codes, own_scales, own_zero_points in _matrices(packed, *[*outputs, None, None][:3]):
            if kernel:
                kernel.launch(own, None, codes, d_scales=own_scales, zero_points=own_zero_points)
        return outputs

    return run


pack_op = Op(
    "pack",
    "Tensor data, Tensor? scales, Tensor? zero_points, str format, str scale_layout, bool shuffled",
    _plan_pack,
    _fake_pack,
)
_unpack_op = Op(
    "unpack",
    "Tensor packed, str format, SymInt n, SymInt k, ScalarType? scale_dtype, bool has_zero_points",
    _plan_unpack,
    _fake_unpack,
    outputs=("out", "out_scales", "out_zero_points"),
)


# ---- INT4. A stack of matrices is converted as one tall matrix.


def quantize_int4(input: Tensor, format: str, has_zero_points: bool) -> Weights:
    data, scales, *zero_points = _quantize_op(input, format, has_zero_points, None, None, None)
    return Weights(data, scales, zero_points[0] if zero_points else None)


def dequantize_int4(data: Tensor, scales: Tensor, zero_points: Tensor | None, format: str) -> Tensor:
    return cast(Tensor, _dequantize_op(data, scales, zero_points, format, None))


def _tall(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() < 2:
        raise ValueError(f"{name} has {tensor.dim()} dimensions; it must have at least 2")
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.size(-1)).contiguous()


def _int4_views(outputs: list[Any], name: str) -> tuple[list[Any], View]:
    """Those of _row_views, and that of the 16-bit values."""
    data, data_scales, zero_points = [None if x is None else _tall("scales", x) for x in [*outputs, None][:3]]
    assert data is not None
    views = _row_views(data, data_scales, zero_points, FORMATS[name], "row")
    return views, View("values", rows=views[0].rows, columns=views[0].columns, row_stride=views[0].columns)


def _fake_quantize(input: Tensor, format: str, has_zero_points: bool) -> list[Tensor]:
    return _new_rows(input, input.shape, FORMATS[format], input.dtype, has_zero_points)


def _plan_quantize(input: Tensor, format: str, has_zero_points: bool, *_: None) -> Run:
    check_dtype("input", input, *HALF_TYPES)
    rows, k = _tall("input", meta := torch.empty_like(input, device="meta")).shape
    (d, d_scales, zeros), a = _int4_views(_fake_quantize(meta, format, has_zero_points), format)
    options: dict[str, str | int] = {"input": FLOAT_NAMES[input.dtype], "zero_points": int(has_zero_points)}
    views = {"a": replace(a, name="input"), "d": d, "d_scales": d_scales, "zero_points": zeros}
    kernel = _launch(Problem("quantize", format, rows, 0, k, options), views, input.device)

    def run(input: Tensor, *_: Any) -> list[Tensor]:
        outputs = _fake_quantize(input, format, has_zero_points)
        if kernel:
            zero_points = outputs[2] if has_zero_points else None
            kernel.launch(input.contiguous(), None, outputs[0], d_scales=outputs[1], zero_points=zero_points)
        return outputs

    return run


def _fake_dequantize(data: Tensor, data_scales: Tensor, *_: Any) -> Tensor:
    return data_scales.new_empty((*data.shape[:-1], 2 * data.size(-1)))


def _plan_dequantize(data: Tensor, data_scales: Tensor, zero_points: Tensor | None, format: str, _: None) -> Run:
    check_stored_as("data", data, torch.uint8)
    (a, a_scales, zeros), d = _int4_views([_tall("data", data), data_scales, zero_points], format)
    options: dict[str, str | int] = {"out": FLOAT_NAMES[data_scales.dtype], "zero_points": int(zeros is not None)}
    views = {"a": a, "a_scales": a_scales, "zero_points": zeros, "d": d}
    kernel = _launch(Problem("dequantize", format, a.rows, 0, a.columns, options), views, data.device)

    def run(data: Tensor, data_scales: Tensor, zero_points: Tensor | None, *_: Any) -> Tensor:
        values = _fake_dequantize(data, data_scales)
        if kernel:
            zero_points = None if zero_points is None else zero_points.contiguous()
            kernel.launch(data.contiguous(), None, values, data_scales.contiguous(), zero_points=zero_points)
        return values

    return run


_quantize_op = Op(
    "quantize_int4",
    "Tensor input, str format, bool has_zero_points",
    _plan_quantize,
    _fake_quantize,
    outputs=("out", "out_scales", "out_zero_points"),
)
_dequantize_op = Op(
    "dequantize_int4",
    "Tensor data, Tensor scales, Tensor? zero_points, str format",
    _plan_dequantize,
    _fake_dequantize,
)
