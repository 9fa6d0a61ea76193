"""The op behind every linear layer, in Linear and in the engines: it quantizes the input if need be, and multiplies.

A layer's problems follow from its Layer alone, never from an input's strides or address. So all of its kernels can be
loaded ahead, and they are those that `blocksmith tune --model` lists.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from . import _cache, _cuda
from ._cache import Problem
from ._formats import FLOAT_NAMES, WHOLE, Format, check_choice, dtype_name, operand_formats, round_up
from ._kernel import Kernel, check_factors, renamed
from ._op import Op, Run
from ._scaled import bias_view, check_microscaled, global_scale_view
from ._views import View, check_dimensions, check_dtype, elements, matrix, scales, vectors

_ALIGNMENT = 16  # bytes, for TMA
_SCRATCH_ALIGNMENT = 256


def rounding_for(format: str) -> str | None:
    """The OCP's own rule for MX, which is the default, clips the largest element of many blocks."""
    return "rceil" if format.startswith("mxfp8") else "even" if format == "mxfp4" else None


@dataclass(frozen=True)
class Layer:
    """All that decides a layer's problems."""

    format: str
    n: int
    k: int
    input_dtype: torch.dtype
    out_dtype: torch.dtype
    has_bias: bool
    has_input_scale: bool
    constant_weight: bool
    batch_invariant: bool
    is_weight_aligned: bool = True

    @property
    def input_format(self) -> Format:
        return operand_formats(self.format)[0]

    def quantizer(self, m: int) -> Problem | None:
        format = self.input_format
        if format.scale is None:
            return None
        options: dict[str, str | int] = {
            "input": FLOAT_NAMES[self.input_dtype],
            "rounding": rounding_for(format.name) or "",
            "static_scale": int(self.has_input_scale),
            "unaligned_ab": int(self.k * self.input_dtype.itemsize % _ALIGNMENT != 0),
            "unaligned_d": int(self.k // format.per_item % _ALIGNMENT != 0),
        }
        return Problem("quantize", format.name, m, 0, self.k, options)

    def product(self, m: int) -> Problem:
        a, b = operand_formats(self.format)
        op = "scaled_mm" if b.scale else "addmm" if self.has_bias else "mm"
        has_aligned_rows = self.k * a.element.itemsize // a.per_item % _ALIGNMENT == 0
        options: dict[str, str | int] = {
            "out": FLOAT_NAMES[self.out_dtype],
            "unaligned_ab": int(not (has_aligned_rows and self.is_weight_aligned)),
            "unaligned_d": int(self.n * self.out_dtype.itemsize % _ALIGNMENT != 0),
            "bias": "vector" if self.has_bias else "",
            "constant_b": int(self.constant_weight),
            "batch_invariant": int(self.batch_invariant),
        }
        return Problem(op, dtype_name(a, b), m, self.n, self.k, options)


# Scratch is one allocation for the workspace, the quantized input's scales and its codes.
_TENSORS = "input", "weight", "scales", "bias", "global_scale", "input_scale", "out", "scratch"
_ARGUMENTS = {"a": "input", "b": "weight", "b_scales": "scales", "c": "bias"}  # by their roles
# Takes M, and each of those tensors but the last.
_Launches = Callable[[int, Tensor, Tensor, Any, Any, Any, Any, Tensor], None]


def _load(layer: Layer, m: int, input: View, weights: dict[str, View | None], device: torch.device) -> _Launches:
    """The launches for every M in the range of this one."""
    max_m, format, index = _cache.range_of(m)[1], layer.input_format, device.index
    problems = [problem for problem in (layer.quantizer(m), layer.product(m)) if problem]
    loaded = [_cache.load(problem, device) for problem in problems]
    fixed_bytes, row_bytes = max(found[1] if found else 0 for found in loaded), 0
    workspace, input = View("scratch") if fixed_bytes else None, replace(input, rows=max_m)
    operands = [{**weights, "a": input, "d": View("out", rows=max_m, columns=layer.n, row_stride=layer.n)}]
    if format.scale is not None:
        down, across = format.scale_shape(max_m, layer.k)
        scales_at = round_up(fixed_bytes, _SCRATCH_ALIGNMENT)
        fixed_bytes = round_up(scales_at + down * across * format.scale.itemsize, _SCRATCH_ALIGNMENT)
        row_bytes = layer.k // format.per_item
        codes = View("scratch", rows=max_m, columns=layer.k, row_stride=layer.k, offset=fixed_bytes)
        scales = View("scratch", rows=down, columns=across, row_stride=across, offset=scales_at)
        if layer.has_input_scale and format.block_rows == WHOLE:
            scales = View("input_scale")
        factor = View("input_scale") if format.has_global_scale else None
        operands = [
            {"a": input, "d": codes, "d_scales": scales, "global_scale": factor},
            {**operands[0], "a": codes, "a_scales": scales},
        ]
        if factor and not weights["global_scale"]:
            operands[1]["global_scale"] = View("global_scale")
    kernels = [
        Kernel(problem, device, {**views, "workspace": workspace}, tensors=_TENSORS)
        for problem, views in zip(problems, operands, strict=True)
    ]
    calls = tuple(kernel.call for kernel in kernels if kernel.call)

    def launch_together(m: int, *tensors: Any) -> None:
        scratch = _cuda.empty((fixed_bytes + m * row_bytes,), (1,), torch.uint8, index) if fixed_bytes else None
        _cuda.launch(calls, m, (*tensors, scratch), index)

    def launch_around_product_of_factors(
        m: int, input: Tensor, weight: Tensor, scales: Any, bias: Any, factor: Any, input_scale: Any, out: Tensor
    ) -> None:
        scratch = _cuda.empty((fixed_bytes + m * row_bytes,), (1,), torch.uint8, index)
        if input_scale is None:
            input_scale = _cuda.empty((1,), (1,), torch.float32, index)
        _cuda.launch(calls[:1], m, (input, None, None, None, None, input_scale, None, scratch), index)
        factor = input_scale if factor is None else factor * input_scale
        _cuda.launch(calls[1:], m, (None, weight, scales, bias, factor, None, out, scratch), index)

    if not calls:  # a dry run
        return lambda m, *tensors: tensors[-1].zero_()
    return launch_around_product_of_factors if format.has_global_scale else launch_together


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
    max_rows: int,
    out: Tensor | None,
) -> Run:
    assert out is None
    a_format, b_format = operand_formats(format)
    check_dtype("input", input, *(FLOAT_NAMES if a_format.scale else [a_format.element]))
    check_choice("out_dtype", out_dtype, FLOAT_NAMES)
    check_dimensions("input", input, 2)
    check_dimensions("weight", weight, 2)
    a = replace(matrix("input", input), rows=2)  # two rows stand for any number
    b = elements("weight", weight, b_format)
    check_factors(a, b)
    check_microscaled(b, b, b_format)
    if b.layout != "row":
        return lambda input, weight, *rest: linear.run(input, weight.contiguous(), *rest)
    n, k, device = b.rows, b.columns, input.device
    if k and (a.layout != "row" or (not a.is_aligned and k * input.itemsize % _ALIGNMENT == 0)):
        return lambda input, *rest: linear.run(_row_major(input), *rest)
    if input_scale is not None:
        check_dtype("input_scale", input_scale, torch.float32)
        vectors("input_scale", input_scale, None, 1)
    weights = {
        "b": b,
        "b_scales": scales("scales", weight_scales, b_format, b, "row"),
        "c": bias_view(bias, b, out_dtype),
        "global_scale": global_scale_view(global_scale, b, b_format),
    }
    if (view := weights["b_scales"]) and view.layout == "column":
        return lambda input, weight, scales, *rest: linear.run(input, weight, _row_major(scales), *rest)
    promises = constant_weight, batch_invariant, b.is_aligned
    layer = Layer(format, n, k, input.dtype, out_dtype, bias is not None, input_scale is not None, *promises)
    by_doubling: dict[int, _Launches] = {}
    strides, index = (n, 1), device.index

    def load(m: int) -> _Launches:
        launches = _load(layer, m, a, weights, device)
        if not _cache.is_dry_run():
            by_doubling[(m - 1).bit_length()] = launches
        return launches

    def run(input: Tensor, weight: Tensor, scales: Any, bias: Any, factor: Any, input_scale: Any, *_: Any) -> Tensor:
        m = input.shape[0]
        out = _cuda.empty((m, n), strides, out_dtype, index)
        if k == 0 or n == 0 or m == 0:
            return out.zero_() if bias is None else out.copy_(bias)
        if 0 < max_rows < m:
            pieces = [run(rows, weight, scales, bias, factor, input_scale) for rows in input.split(max_rows)]
            return torch.cat(pieces, out=out)
        launches = by_doubling.get((m - 1).bit_length()) or load(m)
        try:
            launches(m, input, weight, scales, bias, factor, input_scale, out)
        except ValueError as error:
            raise renamed(error, _ARGUMENTS) from None
        return out

    return run


def _row_major(matrix: Tensor) -> Tensor:
    """Unlike contiguous(), this also gives a single row or column the usual strides."""
    return matrix.new_empty(matrix.shape).copy_(matrix)


# One opaque op for the whole layer, since the engines trace a model once for every M. With `max_rows`, a larger batch
# goes in pieces, so that it needs no further kernel.
linear: Op = Op(
    "linear",
    "Tensor input, Tensor weight, Tensor? scales, Tensor? bias, Tensor? global_scale, Tensor? input_scale, "
    "str format, ScalarType out_dtype, bool constant_weight, bool batch_invariant, SymInt max_rows",
    _plan,
    lambda input, weight, *rest: input.new_empty((input.size(0), weight.size(0)), dtype=rest[5]),
    any_rows=True,
)
