"""The ops behind every linear layer, in Linear and in the engines: they quantize the input if need be, and multiply.

Each is one opaque op for the whole layer, since the engines trace a model once for every M. With `max_rows`, a larger
batch goes in pieces, so that it needs no further kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _cache, _cuda, _layer
from ._formats import FLOAT_NAMES, check_choice, operand_formats
from ._kernel import check_factors, renamed
from ._layer import ALIGNMENT, Launches, Layer, Prologue, Views
from ._op import Op, Run
from ._scaled import bias_view, check_microscaled, global_scale_view, weight_scales_view, weight_view
from ._views import View, check_dimensions, check_dtype, check_shape, matrix, one_scale, vectors, wrong_strides

_ARGUMENTS = {"a": "input", "b": "weight", "b_scales": "scales", "c": "bias"}  # by their roles


class ByDoubling(dict[int, Launches]):
    """A layer's launches, by (M - 1).bit_length()."""

    def __init__(self, load: Callable[[int], Launches]) -> None:
        self._load = load

    def load(self, m: int) -> Launches:
        launches = self._load(m)
        if not _cache.is_dry_run():
            self[(m - 1).bit_length()] = launches
        return launches


def any_rows(name: str, tensor: Tensor) -> View:
    check_dimensions(name, tensor, 2)
    return replace(matrix(name, tensor), rows=2)  # two rows stand for any number


def needs_copy(rows: View | None) -> bool:
    assert rows
    could_be_aligned = rows.columns * rows.bits // 8 % ALIGNMENT == 0
    return rows.columns > 0 and (rows.layout != "row" or (could_be_aligned and not rows.is_aligned))


def row_major(matrix: Tensor) -> Tensor:
    """Unlike contiguous(), this also gives a single row or column the usual strides."""
    return matrix.new_empty(matrix.shape).copy_(matrix)


def rows_from(first: int, *tensors: Tensor | None) -> Any:
    return tensors if first == 0 else [None if x is None else x[first:] for x in tensors]


def norm_views(norm_weight: Tensor | None, residual: Tensor | None, k: int, dtype: torch.dtype) -> Views:
    """By their roles. The caller must copy a residual whose view needs_copy."""
    views: Views = {}
    if norm_weight is not None:
        check_dtype("norm_weight", norm_weight, dtype)
        views["norm_weight"] = vectors("norm_weight", norm_weight, None, k)
    if residual is not None:
        check_dtype("residual", residual, dtype)
        views["residual"] = any_rows("residual", residual)
        views["new_residual"] = View("new_residual", rows=2, columns=k, row_stride=k)
    return views


def run_behind_norm(launch: Callable[..., object], like: Tensor, n: int, k: int, max_rows: int) -> Run:
    """For an op that begins with an input, a residual and a norm's weight, and gives its output and the new residual.

    `launch` takes a piece's M, its rows of the output, the input and both residuals, and then the op's other arguments.
    """
    dtype, index = like.dtype, like.device.index

    def run(input: Tensor, residual: Tensor | None, *rest: Any) -> list[Tensor]:
        if _cuda.current_device() != index:
            with torch.cuda.device(index):
                return run(input, residual, *rest)
        m, new_residual = input.shape[0], None
        out = _cuda.empty_here((m, n), (n, 1), dtype)
        if residual is not None:
            check_shape("residual", residual, (m, k))
            new_residual = _cuda.empty_here((m, k), (k, 1), dtype)
        for first in range(0, m, piece := max_rows or m or 1):
            launch(min(m - first, piece), *rows_from(first, out, input, residual, new_residual), *rest)
        return [out] if new_residual is None else [out, new_residual]

    return run


def _check_weights(
    weight: Tensor,
    weight_scales: Tensor | None,
    bias: Tensor | None,
    global_scale: Tensor | None,
    input_scale: Tensor | None,
    format: str,
    out_dtype: torch.dtype,
    *packing: Any,
) -> tuple[View, Views]:
    """The view of the weight, and those of all its tensors by their roles. `packing` is for weight_view."""
    b_format = operand_formats(format)[1]
    check_choice("out_dtype", out_dtype, FLOAT_NAMES)
    check_dimensions("weight", weight, 2)
    b = weight_view("weight", weight, format, *packing)
    check_microscaled(b, b, b_format)
    one_scale("input_scale", input_scale)
    return b, {
        "b": b,
        "b_scales": weight_scales_view("scales", weight_scales, b_format, b, "row"),
        "c": bias_view(bias, b, out_dtype),
        "global_scale": global_scale_view(global_scale, b, b_format),
    }


def _new_output(input: Tensor, weight: Tensor, packed_rows: int | None, dtype: torch.dtype) -> Tensor:
    return input.new_empty((input.size(0), weight.size(0) if packed_rows is None else packed_rows), dtype=dtype)


# ---- linear


def _plan(
    input: Tensor,
    weight: Tensor,
    weight_scales: Tensor | None,
    bias: Tensor | None,
    global_scale: Tensor | None,
    input_scale: Tensor | None,
    format: str,
    out_dtype: torch.dtype,
    constant_weight: bool,
    batch_invariant: bool,
    prefers_column_scales: bool,
    max_rows: int,
    pow2_scales: bool,
    packed_rows: int | None,
    has_zero_points: bool,
    _: None,
) -> Run:
    a_format = operand_formats(format)[0]
    check_dtype("input", input, *(FLOAT_NAMES if a_format.scale else [a_format.element]))
    a = any_rows("input", input)
    packing = a.columns, packed_rows, has_zero_points
    b, weights = _check_weights(weight, weight_scales, bias, global_scale, input_scale, format, out_dtype, *packing)
    check_factors(a, b)
    if b.layout == "column":
        return lambda input, weight, *rest: linear.run(input, weight.contiguous(), *rest)
    if needs_copy(a):
        return lambda input, *rest: linear.run(row_major(input), *rest)
    if (view := weights["b_scales"]) and view.layout == "column":
        return lambda input, weight, scales, *rest: linear.run(input, weight, row_major(scales), *rest)
    n, k, options = b.rows, b.columns, (constant_weight, batch_invariant, prefers_column_scales, b.is_aligned)
    layer = Layer(format, n, k, input.dtype, out_dtype, bias is not None, input_scale is not None, *options)
    layer = replace(layer, is_packed=packed_rows is not None, has_zero_points=has_zero_points, pow2_scales=pow2_scales)
    by_doubling = ByDoubling(partial(_layer.load, layer, {"a": a}, weights, input.device))
    strides, index = (n, 1), input.device.index

    def run(input: Tensor, weight: Tensor, scales: Any, bias: Any, factor: Any, input_scale: Any, *_: Any) -> Tensor:
        if _cuda.current_device() != index:
            with torch.cuda.device(index):
                return run(input, weight, scales, bias, factor, input_scale)
        m = input.shape[0]
        out = _cuda.empty_here((m, n), strides, out_dtype)
        if k == 0 or n == 0 or m == 0:
            return out.zero_() if bias is None else out.copy_(bias)
        if 0 < max_rows < m:
            pieces = [run(rows, weight, scales, bias, factor, input_scale) for rows in input.split(max_rows)]
            return torch.cat(pieces, out=out)
        launches = by_doubling.get((m - 1).bit_length()) or by_doubling.load(m)
        try:
            launches(m, out, input, weight, scales, bias, factor, input_scale)
        except ValueError as error:
            raise renamed(error, _ARGUMENTS) from None
        return out

    return run


linear: Op = Op(
    "linear",
    "Tensor input, Tensor weight, Tensor? scales, Tensor? bias, Tensor? global_scale, Tensor? input_scale, "
    "str format, ScalarType out_dtype, bool constant_weight, bool batch_invariant, bool prefers_column_scales, "
    "SymInt max_rows, bool pow2_scales, SymInt? packed_rows, bool has_zero_points",
    _plan,
    lambda input, weight, *rest: _new_output(input, weight, rest[-2], rest[5]),
    any_rows=1,
)


# ---- fused_linear: the same for a constant weight, behind an RMSNorm or a gate


def _plan_fused(
    input: Tensor,
    residual: Tensor | None,
    norm_weight: Tensor | None,
    weight: Tensor,
    weight_scales: Tensor | None,
    bias: Tensor | None,
    global_scale: Tensor | None,
    input_scale: Tensor | None,
    format: str,
    epsilon: float,
    activation: str,
    batch_invariant: bool,
    max_rows: int,
    pow2_scales: bool,
    packed_rows: int | None,
    has_zero_points: bool,
    *_: None,
) -> Run:
    dtype = input.dtype
    check_dtype("input", input, torch.bfloat16, torch.float16)
    a = any_rows("input", input)
    packing = a.columns // (2 if activation else 1), packed_rows, has_zero_points
    b, weights = _check_weights(weight, weight_scales, bias, global_scale, input_scale, format, dtype, *packing)
    check_factors(a, replace(b, columns=2 * b.columns) if activation else b)
    if not (b.rows and b.columns and all(x is None or x.is_contiguous() for x in (weight, weight_scales))):
        raise wrong_strides("weight", weight, "contiguous, as must its scales, and not empty")
    if needs_copy(a):
        return lambda input, *rest: fused_linear.run(row_major(input), *rest)
    n, k = b.rows, b.columns
    inputs: Views = {"a": a, **norm_views(norm_weight, residual, k, dtype)}
    if residual is not None and needs_copy(inputs["residual"]):
        return lambda input, residual, *rest: fused_linear.run(input, row_major(residual), *rest)
    prologue = Prologue("" if norm_weight is None else "rms", residual is not None, activation)
    options = bias is not None, input_scale is not None, True, batch_invariant, True, b.is_aligned, prologue
    layer = Layer(format, n, k, dtype, dtype, *options, packed_rows is not None, has_zero_points, pow2_scales)
    by_doubling = ByDoubling(partial(_layer.load, layer, inputs, weights, input.device, epsilon=epsilon))

    def launch(
        m: int, out: Tensor, input: Tensor, residual: Any, new_residual: Any, norm_weight: Any, *rest: Any
    ) -> None:
        launches = by_doubling.get((m - 1).bit_length()) or by_doubling.load(m)
        launches(m, out, input, *rest[:5], norm_weight, residual, new_residual)

    return run_behind_norm(launch, input, n, k, max_rows)


def _fake_fused(input: Tensor, residual: Tensor | None, _: Any, weight: Tensor, *rest: Any) -> list[Tensor]:
    out = _new_output(input, weight, rest[-2], input.dtype)
    return [out] if residual is None else [out, input.new_empty(input.shape)]


fused_linear: Op = Op(
    "fused_linear",
    "Tensor input, Tensor? residual, Tensor? norm_weight, Tensor weight, Tensor? scales, Tensor? bias, "
    "Tensor? global_scale, Tensor? input_scale, str format, float epsilon, str activation, bool batch_invariant, "
    "SymInt max_rows, bool pow2_scales, SymInt? packed_rows, bool has_zero_points",
    _plan_fused,
    _fake_fused,
    outputs=("out", "new_residual"),
    any_rows=2,
)
