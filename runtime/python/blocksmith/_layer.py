"""A linear layer's problems, and their launches.

The problems follow from the Layer alone, never from an input's strides or address. So all of a layer's kernels can be
loaded ahead, and they are those that `blocksmith tune --model` lists.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from . import _cache, _cuda
from ._cache import Problem
from ._formats import FLOAT_NAMES, WHOLE, Format, dtype_name, operand_formats, round_up
from ._kernel import Kernel
from ._views import View

ALIGNMENT = 16  # bytes, for TMA
_SCRATCH_ALIGNMENT = 256


def rounding_for(format: str) -> str | None:
    """The OCP's own rule for MX, which is the default, clips the largest element of many blocks."""
    return "rceil" if format.startswith("mxfp8") else "even" if format == "mxfp4" else None


@dataclass(frozen=True)
class Prologue:
    """What the input's quantizer does first: a norm, or a gate on the input's halves with this activation."""

    norm: str = ""
    has_residual: bool = False
    activation: str = ""

    @property
    def options(self) -> dict[str, str | int]:
        gate = self.activation and "halves"
        return {"activation": self.activation, "gate": gate, "norm": self.norm, "residual": int(self.has_residual)}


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
    prefers_column_scales: bool  # which TMA can load; Linear keeps the rows that its problems have always had
    is_weight_aligned: bool = True
    prologue: Prologue = Prologue()
    is_packed: bool = False
    has_zero_points: bool = False
    pow2_scales: bool = False  # of the input

    @property
    def input_format(self) -> Format:
        return operand_formats(self.format)[0]

    @property
    def scale_layout(self) -> str:
        """Of the input's scales."""
        return "column" if self.prefers_column_scales and self.input_format.block_columns == 128 else "row"

    @property
    def row_bytes(self) -> int:
        """Of the input, as the GEMM takes it."""
        return self.k * self.input_format.element.itemsize // self.input_format.per_item

    def quantizer(self, m: int) -> Problem | None:
        format = self.input_format
        if format.scale is None and not self.prologue.norm:
            return None
        options: dict[str, str | int] = {
            "input": FLOAT_NAMES[self.input_dtype],
            "rounding": rounding_for(format.name) or "",
            "d_scales": self.scale_layout,
            "static_scale": int(self.has_input_scale),
            "pow2_scales": int(self.pow2_scales),
            "unaligned_ab": int(self.k * self.input_dtype.itemsize % ALIGNMENT != 0),
            "unaligned_d": int(self.row_bytes % ALIGNMENT != 0),
            **self.prologue.options,
        }
        return Problem("quantize", format.name, m, 0, self.k, options)

    def product(self, m: int) -> Problem:
        a, b = operand_formats(self.format)
        op = "scaled_mm" if b.scale else "addmm" if self.has_bias else "mm"
        has_aligned_rows = self.row_bytes % ALIGNMENT == 0
        options: dict[str, str | int] = {
            "out": FLOAT_NAMES[self.out_dtype],
            "b_layout": "packed" if self.is_packed else "",
            "zero_points": int(self.has_zero_points),
            "a_scales": self.scale_layout,
            "unaligned_ab": int(not (has_aligned_rows and self.is_weight_aligned)),
            "unaligned_d": int(self.n * self.out_dtype.itemsize % ALIGNMENT != 0),
            "bias": "vector" if self.has_bias else "",
            "constant_b": int(self.constant_weight),
            "batch_invariant": int(self.batch_invariant),
        }
        return Problem(op, dtype_name(a, b), m, self.n, self.k, options)


# Scratch is one allocation for the workspace, the quantized input's scales and its codes.
_TENSORS = "scratch", "out", "input", "weight", "scales", "bias", "global_scale", "input_scale"
_NORM_TENSORS = "norm_weight", "residual", "new_residual"
Launches = Callable[..., object]  # takes M, each of the _TENSORS but the first, and for a norm the _NORM_TENSORS
Views = dict[str, View | None]


def _lay_out_scratch(layer: Layer, max_m: int, workspace_bytes: int) -> tuple[View, View | None]:
    """The views of the quantized input's codes, which come last, and of its scales."""
    format = layer.input_format
    offset = round_up(workspace_bytes, _SCRATCH_ALIGNMENT)
    codes = View("scratch", rows=max_m, columns=layer.k, row_stride=layer.k, offset=offset)
    if format.scale is None:
        return codes, None
    down, across = format.scale_shape(max_m, layer.k)
    scales = View("scratch", rows=down, columns=across, offset=offset)
    if layer.scale_layout == "column":
        scales = replace(scales, row_stride=1, column_stride=down, given_layout="column")
    else:
        scales = replace(scales, row_stride=across)
    codes = replace(codes, offset=round_up(offset + down * across * format.scale.itemsize, _SCRATCH_ALIGNMENT))
    return codes, View("input_scale") if layer.has_input_scale and format.block_rows == WHOLE else scales


def load(layer: Layer, inputs: Views, weights: Views, device: torch.device, m: int, epsilon: float = 0) -> Launches:
    """The launches for every M in the range of this one, which need the device to be current.

    The views go by their roles, and are named as the tensors.
    """
    max_m, format, index = _cache.range_of(m)[1], layer.input_format, device.index
    quantizer, product = layer.quantizer(m), layer.product(m)
    loaded = [_cache.load(problem, device) for problem in (quantizer, product) if problem]
    if _cache.is_dry_run():
        return lambda m, out, *_: out.zero_()
    fixed_bytes, row_bytes = max(found[1] for found in loaded if found), 0
    workspace = View("scratch") if fixed_bytes else None
    inputs = inputs | {"workspace": workspace}
    weights = weights | {"workspace": workspace, "d": View("out", rows=max_m, columns=layer.n, row_stride=layer.n)}
    bind = partial(Kernel, device=device, tensors=_TENSORS + _NORM_TENSORS)
    if quantizer is None:
        kernels = [bind(product, views=inputs | weights)]
    else:
        codes, scales = _lay_out_scratch(layer, max_m, fixed_bytes)
        fixed_bytes, row_bytes = codes.offset, layer.row_bytes
        if format.has_global_scale:
            inputs["global_scale"] = View("input_scale")
            weights["global_scale"] = weights["global_scale"] or View("global_scale")
        kernels = [
            bind(quantizer, views=inputs | {"d": codes, "d_scales": scales}, epsilon=epsilon),
            bind(product, views=weights | {"a": codes, "a_scales": scales}),
        ]
    calls = tuple(kernel.call for kernel in kernels if kernel.call)

    def launch_together(m: int, *tensors: Any) -> None:
        scratch = (
            _cuda.empty_here((fixed_bytes + m * row_bytes,), (1,), torch.uint8) if fixed_bytes or row_bytes else None
        )
        _cuda.launch_here(calls, m, (scratch, *tensors), index)

    def launch_around_product_of_factors(m: int, *tensors: Any) -> None:
        (*others, factor, input_scale), norm = tensors[: len(_TENSORS) - 1], tensors[len(_TENSORS) - 1 :]
        scratch = _cuda.empty_here((fixed_bytes + m * row_bytes,), (1,), torch.uint8)
        if input_scale is None:
            input_scale = _cuda.empty_here((1,), (1,), torch.float32)
        _cuda.launch_here(calls[:1], m, (scratch, *others, None, input_scale, *norm), index)
        _cuda.launch_here(
            calls[1:], m, (scratch, *others, input_scale if factor is None else factor * input_scale), index
        )

    return launch_around_product_of_factors if format.has_global_scale else launch_together
