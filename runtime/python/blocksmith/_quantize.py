"""quantize and dequantize."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast, overload

import torch
from torch import Tensor

from . import _cache, _cuda
from ._cache import Problem
from ._formats import FLOAT_NAMES, TILE_ROWS, WHOLE, Format, check_choice, format_named, tiled_shape
from ._kernel import Kernel
from ._op import Op, Run
from ._views import (
    check_dtype,
    check_shape,
    check_stored_as,
    elements,
    matrix,
    one_scale,
    scales,
    wrong_strides,
)
from ._weights import Weights, dequantize_int4, quantize_int4


class Quantized(NamedTuple):
    data: Tensor
    scales: Tensor
    global_scale: Tensor | None  # of NVFP4


@overload
def quantize(input: Tensor, format: str, *, zero_points: Literal[True]) -> Weights: ...
@overload
def quantize(input: Tensor, format: str, **options: Any) -> Quantized: ...
def quantize(  # type: ignore[misc]
    input: Tensor,
    format: str,
    *,
    scale: Tensor | None = None,
    scale_layout: str = "row",
    rounding: str | None = None,
    pow2_scales: bool = False,
    inverse_global: bool = False,
    shuffled: bool = False,
    zero_points: bool = False,
) -> Quantized | Weights:
    """Quantizes along the last dimension. 4-bit codes come two to a uint8.

    Args:
        format: Here "fp8-block" has a scale for each 128x128, as weights do. Activations take "fp8-1x128".
        scale: One float32: the scale of fp8-tensor or the global scale of nvfp4, if it is not to be computed.
        scale_layout: "row"; for float32 block scales "column"; for microscales "128x4" or "8x4", which
            come as one vector for each matrix, so that they cannot pass for rows.
        rounding: Whose formula to follow, such as "deepgemm", "rceil" or "sglang". By default "reciprocal" for
            float32 scales, "floor" for MX and "torchao" for NVFP4.
        pow2_scales: Round float32 scales up to powers of two.
        inverse_global: The global scale divides (2688 / amax), as in SGLang. Otherwise it multiplies.
        shuffled: Write the rows and their scales in TensorRT-LLM's order.
        zero_points: Give each INT4 scale a zero point. The result then has those in place of a global scale.
    """
    if _is_int4(
        format,
        zero_points,
        scale is not None,
        scale_layout != "row",
        rounding not in (None, "divide"),
        pow2_scales,
        inverse_global,
        shuffled,
    ):
        weights = quantize_int4(input, format, zero_points)
        return weights if zero_points else Quantized(weights.data, cast(Tensor, weights.scales), None)
    rounding = "" if rounding is None else rounding
    options = format, scale_layout, rounding, scale is not None, pow2_scales, inverse_global, shuffled
    return QuantizedOutput.result(quantize_op(input, scale, *options, None, None), scale)


def dequantize(
    data: Tensor,
    scales: Tensor,
    format: str,
    *,
    global_scale: Tensor | None = None,
    scale_layout: str = "row",
    inverse_global: bool = False,
    shuffled: bool = False,
    out_dtype: torch.dtype = torch.bfloat16,
    zero_points: Tensor | None = None,
) -> Tensor:
    """The values that the result of `quantize` stands for. Those of INT4 have the type of its scales at first."""
    if _is_int4(
        format, zero_points is not None, global_scale is not None, scale_layout != "row", inverse_global, shuffled
    ):
        check_choice("out_dtype", out_dtype, FLOAT_NAMES)
        return dequantize_int4(data, scales, zero_points, format).to(out_dtype)
    return cast(
        Tensor, _dequantize(data, scales, global_scale, format, scale_layout, inverse_global, shuffled, out_dtype, None)
    )


def _is_int4(format: str, has_zero_points: bool, *other_options: bool) -> bool:
    is_int4 = isinstance(format, str) and format_named(format).is_int4
    if has_zero_points and not is_int4:
        raise ValueError(f"zero_points are for INT4, not {format}")
    if is_int4 and any(other_options):
        raise ValueError(f"{format} lies in plain rows and has one rounding, so its only option is zero_points")
    return is_int4


def _scaled_format(name: str) -> Format:
    format = format_named(name)
    if format.scale is None:
        raise ValueError(f"format is {name}, which is not quantized")
    if format.is_int4:
        raise ValueError(f"format is {name}, which is only for weights")
    return format


def _scale_shape(format: Format, shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    """For elements of this shape."""
    if format.block_rows == WHOLE:
        return (1,)
    rows, columns = format.scale_shape(shape[-2], shape[-1])
    if layout in TILE_ROWS:
        return *shape[:-2], math.prod(tiled_shape(rows, columns, layout))
    return *shape[:-2], rows, columns


def _check_stack(name: str, tensor: Tensor, format: Format, layout: str, shuffled: bool) -> None:
    """A stack of matrices is converted as one tall matrix, so no block of rows may straddle two."""
    if tensor.dim() < 2:
        raise ValueError(f"{name} has {tensor.dim()} dimensions; it must have at least 2")
    if format.scale != torch.float32 and tensor.size(-1) * _per_item(tensor, format) % format.block_columns:
        raise ValueError(f"{name} must have rows of a multiple of {format.block_columns} elements for {format.name}")
    rows = max(32 if shuffled else 1, *((format.block_rows, TILE_ROWS.get(layout, 1)) if tensor.dim() > 2 else (1,)))
    if tensor.size(-2) % rows:
        raise ValueError(f"{name} has the shape {list(tensor.shape)}; its matrices need a multiple of {rows} rows")


def _per_item(tensor: Tensor, format: Format) -> int:
    return format.per_item if tensor.itemsize == 1 else 1


def _lies_as_rows(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() == 2 and matrix("", tensor).layout == "row")


class QuantizedOutput:
    """What a fused kernel quantizes to. A scale of the whole tensor is always given, as `scale`."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        layout: str,
        scale: Tensor | None,
        scale_name: str,
        device: torch.device,
        is_grouped: bool = False,  # else a stack is one tall matrix, whose columns would cross its matrices
    ) -> None:
        format = _scaled_format(name)
        has_tensor_scale = format.block_rows == WHOLE or format.has_global_scale
        if format.block_rows > 1:
            raise ValueError(f"{name} has a scale for 128 rows; activations take fp8-1x128")
        if has_tensor_scale != (scale is not None):
            raise ValueError(f"{name} {'needs' if has_tensor_scale else 'takes no'} {scale_name}")
        if shape[-1] % format.per_item:
            raise ValueError(f"{name} needs an even number of columns, not {shape[-1]}")
        has_columns = format.block_columns and (is_grouped or len(shape) == 2)
        layouts = TILE_ROWS if format.packs_scales else ["column"] if has_columns else []
        check_choice("the layout of the scales", layout, ["row", *layouts])
        data, *computed = outputs = self.fake(torch.empty(0, device="meta"), name, shape, layout)
        self._written = [(tuple(x.shape), x.stride(), x.dtype, device.index) for x in outputs]
        self._has_padding = layout in TILE_ROWS
        self.data = elements("out", data, format)
        given = one_scale(scale_name, scale)
        self.scales = scales("out_scales", computed[0], format, self.data, layout) if computed else given
        self.global_scale = given if computed else None

    @staticmethod
    def fake(like: Tensor, name: str, shape: tuple[int, ...], layout: str) -> list[Tensor]:
        format = _scaled_format(name)
        is_given = format.block_rows == WHOLE or format.has_global_scale
        return _fake_quantize(like.new_empty(shape), None, name, layout, "", is_given)

    def allocate(self) -> list[Tensor]:
        outputs = [_cuda.empty(*output) for output in self._written]
        if self._has_padding or _cache.is_dry_run():  # which a GEMM leaves as it is
            outputs[-1].view(torch.uint8).zero_() if outputs[-1].itemsize == 1 else outputs[-1].zero_()
        return outputs

    @staticmethod
    def result(written: list[Tensor], scale: Tensor | None) -> Quantized:
        data, *found = written if scale is None else [*written, scale]
        return Quantized(data, found[0], found[1] if len(found) > 1 else None)


# ---- quantize


def _plan_quantize(
    input: Tensor,
    scale: Tensor | None,
    name: str,
    layout: str,
    rounding: str,
    static: bool,
    pow2_scales: bool,
    inverse_global: bool,
    shuffled: bool,
    out: Tensor | None,
    out_scales: Tensor | None,
) -> Run:
    format = _scaled_format(name)
    check_dtype("input", input, *FLOAT_NAMES)
    has_columns = format.block_columns == 128 and input.dim() == 2
    layouts = ["row", *(TILE_ROWS if format.scale != torch.float32 else ["column"] if has_columns else [])]
    check_choice("scale_layout", layout, layouts)
    _check_stack("input", input, format, layout, shuffled)
    if static and format.block_rows != WHOLE and not format.has_global_scale:
        raise ValueError(f"scale is for fp8-tensor and nvfp4, not {name}")
    if not _lies_as_rows(input):
        return lambda input, *rest: quantize_op.run(input.contiguous(), *rest)

    device, allocates = input.device, out is None
    outputs = _fake_quantize(torch.empty(input.shape, device="meta"), scale, name, layout, rounding, static)
    written = [(tuple(output.shape), output.stride(), output.dtype, device.index) for output in outputs]
    if out is not None:
        given = [tensor for tensor in (out, out_scales) if tensor is not None]
        _check_outputs(given, outputs)
        outputs = given
    a = matrix("input", input.flatten(0, -2))
    d = elements("out", outputs[0].flatten(0, -2), format)
    scale_view = one_scale("scale", scale)
    if len(outputs) > 1:
        tensor = outputs[1].flatten(0, -2) if outputs[1].dim() > 2 else outputs[1]
        d_scales = scales("out_scales", tensor, format, d, layout)
    else:
        d_scales = scale_view
    options: dict[str, str | int] = {
        "input": FLOAT_NAMES[input.dtype],
        "rounding": rounding,
        "d_layout": "shuffled" if shuffled else "",
        "d_scales": layout,
        "static_scale": int(static),
        "pow2_scales": int(pow2_scales),
        "inverse_global": int(inverse_global),
        "unaligned_ab": int(not a.is_aligned),
        "unaligned_d": int(not d.is_aligned),
    }
    problem = Problem("quantize", name, a.rows, 0, a.columns, options)
    kernel = Kernel(problem, device, {"a": a, "d": d, "d_scales": d_scales}) if input.numel() else None

    def run(input: Tensor, scale: Tensor | None, *rest: Any) -> list[Tensor]:
        outputs = [_cuda.empty(*output) for output in written] if allocates else list(rest[-2:][: len(written)])
        if kernel:
            found = [*outputs, scale, None]  # a given scale takes the place of the last output
            kernel.launch(input, None, outputs[0], d_scales=found[1], global_scale=found[2])
        if not (kernel and kernel.call):
            for computed in outputs[1:]:
                computed.fill_(1)
        return outputs

    return run


def _check_outputs(given: list[Tensor], wanted: list[Tensor]) -> None:
    if len(given) != len(wanted):
        raise ValueError(f"this call writes {len(wanted)} tensors, but was given {len(given)}")
    check_stored_as("out", given[0], wanted[0].dtype)
    check_shape("out", given[0], wanted[0].shape)
    if not _lies_as_rows(given[0]):
        raise wrong_strides("out", given[0], "row-major")
    if given[1:] and not (given[1].is_contiguous() and wanted[1].is_contiguous()):
        raise wrong_strides("out_scales", given[1], "contiguous, with a scale_layout to match")


def _fake_quantize(
    input: Tensor, scale: Tensor | None, name: str, layout: str, rounding: str, static: bool, *_: bool
) -> list[Tensor]:
    """The codes, then the scales and the global scale unless they are given."""
    format = _scaled_format(name)
    data = input.new_empty((*input.shape[:-1], input.size(-1) // format.per_item), dtype=format.stored_as)
    shape = _scale_shape(format, input.shape, layout)
    outputs = [data, input.new_empty(shape, dtype=format.scale)]
    if layout == "column":
        outputs[1] = input.new_empty((*shape[:-2], shape[-1], shape[-2]), dtype=format.scale).mT
    if format.has_global_scale:
        outputs.append(input.new_empty(1, dtype=torch.float32))
    return outputs[:-1] if static else outputs


# ---- dequantize


def _values_shape(data: Tensor, name: str) -> tuple[int, ...]:
    return *data.shape[:-1], data.size(-1) * _scaled_format(name).per_item


def _plan_dequantize(
    data: Tensor,
    data_scales: Tensor,
    global_scale: Tensor | None,
    name: str,
    layout: str,
    inverse_global: bool,
    shuffled: bool,
    out_dtype: torch.dtype,
    out: Tensor | None,
) -> Run:
    format = _scaled_format(name)
    check_choice("out_dtype", out_dtype, FLOAT_NAMES)
    check_stored_as("data", data, format.element)
    _check_stack("data", data, format, layout, shuffled)
    if global_scale is not None and not format.has_global_scale:
        raise ValueError(f"global_scale is for nvfp4, not {name}")
    if not _lies_as_rows(data):
        raise wrong_strides("data", data, "row-major")
    if data_scales.dim() > 2 and not data_scales.is_contiguous():
        raise wrong_strides("scales", data_scales, "contiguous")
    a = elements("data", data.flatten(0, -2), format)
    a_scales = scales("scales", data_scales.flatten(0, -2) if data_scales.dim() > 2 else data_scales, format, a, layout)
    assert a_scales
    shape, device = _values_shape(data, name), data.device
    if out is not None:
        check_dtype("out", out, out_dtype)
        check_shape("out", out, shape)
        if not out.is_contiguous():
            raise wrong_strides("out", out, "contiguous")
    address = 0 if out is None else out.data_ptr()
    d = replace(a, name="out", row_stride=a.columns, column_stride=1, bits=8 * out_dtype.itemsize, address=address)
    options: dict[str, str | int] = {
        "out": FLOAT_NAMES[out_dtype],
        "a_layout": "shuffled" if shuffled else "",
        "a_scales": a_scales.layout or "",
        "inverse_global": int(inverse_global),
        "unaligned_ab": int(not a.is_aligned),
        "unaligned_d": int(not d.is_aligned),
    }
    views = {"a": a, "a_scales": a_scales, "d": d, "global_scale": one_scale("global_scale", global_scale)}
    problem = Problem("dequantize", name, a.rows, 0, a.columns, options)
    kernel = Kernel(problem, device, views) if math.prod(shape) else None

    def run(data: Tensor, data_scales: Tensor, global_scale: Tensor | None, *rest: Any) -> Tensor:
        values: Tensor = torch.empty(*shape, dtype=out_dtype, device=device) if rest[-1] is None else rest[-1]
        if kernel:
            kernel.launch(data, None, values, data_scales, None, None, global_scale)
        return values

    return run


quantize_op: Op = Op(
    "quantize",
    "Tensor input, Tensor? scale, str format, str scale_layout, str rounding, bool static, bool pow2_scales, "
    "bool inverse_global, bool shuffled",
    _plan_quantize,
    _fake_quantize,
    outputs=("out", "out_scales"),
)
_dequantize = Op(
    "dequantize",
    "Tensor data, Tensor scales, Tensor? global_scale, str format, str scale_layout, bool inverse_global, "
    "bool shuffled, ScalarType out_dtype",
    _plan_dequantize,
    lambda data, scales, global_scale, name, *rest: data.new_empty(_values_shape(data, name), dtype=rest[-1]),
)
