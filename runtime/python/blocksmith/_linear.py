"""A linear layer whose weight stays quantized."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from . import _cache, _cuda
from ._checkpoints import read_layer
from ._formats import (
    FLOAT_NAMES,
    FORMATS,
    HALF_TYPES,
    WHOLE,
    check_choice,
    dtype_name,
    gains_by_packing,
    needs_packing,
    operand_formats,
)
from ._layer import rounding_for
from ._linear_op import linear as linear_op
from ._packed_module import QuantizedModule
from ._quantize import quantize
from ._views import check_dimensions, check_dtype, check_shape, check_stored_as

_TENSORS = "weight", "scales", "bias", "global_scale", "input_scale"  # in the op's order
_from_buffers = itemgetter(*_TENSORS)
_beside_packed = itemgetter(*_TENSORS[2:])


class Linear(QuantizedModule):
    """nn.Linear for inference, in a format such as "fp8-block", "bf16:nvfp4" or "bf16:int4-g128".

    Its result has the input's type, or under autocast that of autocast.

    Args:
        weight, scales: As `quantize` gives them, with the scales in rows.
        global_scale: NVFP4's, which multiplies: one value, or one for each row of a fused weight.
        input_scale: A static scale for an fp8-tensor or nvfp4 input. Without one, each call computes its own.
        zero_points: Of INT4, as `quantize` gives them.
        pack: On a GPU, hold 4-bit weights packed, which is faster. `weight`, `scales` and the state_dict then give
            unpacked copies. Only FP4 beside 16 bits can do without.

    Attributes:
        constant_weight: A promise that no running kernel writes the weight, which may then load early.
        pow2_scales: Round the input's fp32 scales up to powers of two, as a config's `scale_fmt` of ue8m0 asks.
    """

    weight: Tensor
    scales: Tensor
    global_scale: Tensor | None
    input_scale: Tensor | None
    bias: Tensor | None
    pow2_scales = False

    def __init__(
        self,
        weight: Tensor,
        scales: Tensor,
        format: str,
        *,
        global_scale: Tensor | None = None,
        input_scale: Tensor | None = None,
        bias: Tensor | None = None,
        zero_points: Tensor | None = None,
        pack: bool = True,
    ) -> None:
        super().__init__()
        input_format, weight_format = operand_formats(format)
        if weight_format.scale is None:
            raise ValueError(f"format is {format}, in which the weight is not quantized")
        if input_scale is not None and input_format.block_rows != WHOLE and not input_format.has_global_scale:
            raise ValueError(f"input_scale is for an input in fp8-tensor or nvfp4, not {input_format.name}")
        check_dimensions("weight", weight, 2)
        check_stored_as("weight", weight, weight_format.element)
        if weight_format.is_int4:
            check_dtype("scales", scales, *(HALF_TYPES if input_format.scale else [input_format.element]))
        else:
            check_stored_as("scales", scales, weight_format.scale)
        if zero_points is not None:
            if not weight_format.is_int4:
                raise ValueError(f"zero_points are for INT4, not {weight_format.name}")
            check_dtype("zero_points", zero_points, torch.uint8)
            check_shape("zero_points", zero_points, scales.shape)
        self.out_features, self.in_features = weight.size(0), weight.size(1) * weight_format.per_item
        if weight_format.block_columns != WHOLE:
            check_shape("scales", scales, weight_format.scale_shape(self.out_features, self.in_features))
        if bias is not None:
            check_shape("bias", bias, (self.out_features,))
        self.format, self.constant_weight = format, False
        self._input_dtype = None if input_format.scale else input_format.element
        # One type for each, since load_state_dict would convert between two by value.
        weight = weight.view(weight_format.stored_as)
        scales = scales if weight_format.is_int4 else scales.view(weight_format.scale)
        buffers = {"weight": weight, "scales": scales, "global_scale": global_scale, "input_scale": input_scale}
        buffers |= {"bias": bias} | ({"zero_points": zero_points} if weight_format.is_int4 else {})
        for name, tensor in buffers.items():
            self.register_buffer(name, None if tensor is None else tensor.detach().contiguous())
        self._wants_packing = needs_packing(format) or (pack and gains_by_packing(format))
        self._pack()

    @classmethod
    def from_linear(cls, linear: nn.Linear, format: str, *, zero_points: bool = False) -> Linear:
        """Quantizes a layer that is on a GPU. INT4 may get zero points."""
        input_format, weight_format = operand_formats(format)
        if input_format.scale is None:
            check_dtype("weight", linear.weight, input_format.element)
        if weight_format.scale != torch.float32 and linear.in_features % 32:
            raise ValueError(f"in_features is {linear.in_features}; {format} needs a multiple of 32")
        with _cache.dry_run(False):  # the weight outlives any dry run
            if zero_points:
                codes, of_codes, zeros = quantize(linear.weight.detach(), weight_format.name, zero_points=True)
                assert of_codes is not None
                return cls(codes, of_codes, format, bias=linear.bias, zero_points=zeros)
            weight, scales, global_scale = quantize(
                linear.weight.detach(), weight_format.name, rounding=rounding_for(weight_format.name)
            )
        return cls(weight, scales, format, global_scale=global_scale, bias=linear.bias)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Mapping[str, Tensor],
        name: str = "",
        format: str | None = None,
        *,
        dtype: torch.dtype = torch.bfloat16,
        device: torch.device | str | None = None,
        gptq_format: str | None = None,
    ) -> Linear:
        """Loads the layer `name` of a DeepSeek FP8, ModelOpt, compressed-tensors, AWQ, GPTQ or W4AFP8 checkpoint.

        Args:
            format: By default an FP4 layer keeps its input in 16 bits, which on Hopper is both faster and closer.
                "nvfp4" quantizes it, with the checkpoint's input scale.
            dtype: Of the inputs to come. INT4's scales are cast to it.
            gptq_format: "gptq" or "gptq_v2", as the config's checkpoint_format. Only asymmetric layers need it.
        """
        check_choice("dtype", dtype, FLOAT_NAMES)
        stored = read_layer(checkpoint, name and f"{name}.", format and operand_formats(format)[1].name, gptq_format)
        if format is None and stored.has_fp8_inputs:
            format = f"{'fp8-row' if stored.input_scale is None else 'fp8-tensor'}:{stored.format}"
        elif format is None and FORMATS[stored.format].per_item == 2:
            check_choice("dtype", dtype, [torch.bfloat16, torch.float16])
            format = f"{FLOAT_NAMES[dtype]}:{stored.format}"
        input_format, weight_format = operand_formats(format or stored.format)
        if weight_format.name != stored.format:
            raise ValueError(f"format is {format}, but the checkpoint's weight is {stored.format}")
        input_scale = stored.input_scale if input_format.name in ("fp8-tensor", "nvfp4") else None
        scale_dtype = (input_format.element if not input_format.scale else dtype) if weight_format.is_int4 else None
        layer = cls(
            stored.weight.to(device),
            stored.scales.to(device, torch.bfloat16 if scale_dtype == torch.float32 else scale_dtype),
            format or stored.format,
            global_scale=stored.global_scale,
            input_scale=input_scale.checked() if input_scale else None,
            bias=stored.bias,
            zero_points=None if stored.zero_points is None else stored.zero_points.to(device),
        )
        return layer.to(device=device, dtype=dtype)

    @classmethod
    def concatenate(cls, layers: Sequence[Linear]) -> Linear:
        """One layer for several that share their input, such as query, key and value. Their outputs lie side by side.

        No weight is rounded again. Where the layers' scales do not line up, each row gets its own.
        """
        first = layers[0]
        for layer in layers:
            if (layer.format, layer.in_features) != (first.format, first.in_features):
                raise ValueError(f"a Linear({layer.extra_repr()}) does not go beside a Linear({first.extra_repr()})")
        input_format, format = operand_formats(first.format)
        parts = [layer._as_rows() for layer in layers]
        sizes = [layer.out_features for layer in layers]

        def joined(name: str, absent: float | None = None, by_row: bool = False) -> Any:
            tensors: list[Any] = [getattr(part, name, None) for part in parts]
            if (known := next((x for x in tensors if x is not None), None)) is None:
                return None
            if absent is None and any(x is None for x in tensors):
                raise ValueError(f"only some of the layers have {name}")
            tensors = [known.new_full((1,), absent) if x is None else x for x in tensors]
            if by_row:
                tensors = [x.reshape(-1).expand(size) for x, size in zip(tensors, sizes, strict=True)]
            return torch.cat([x.view(torch.uint8) if x.itemsize == 1 else x for x in tensors]).view(known.dtype)

        if format.block_columns == WHOLE and not format.is_int4:
            scales, format = joined("scales", by_row=True), FORMATS[format.name.replace("tensor", "row")]
        elif format.block_rows > 1 and any(size % format.block_rows for size in sizes[:-1]):
            rows = [layer.scales.repeat_interleave(format.block_rows, 0)[: layer.out_features] for layer in layers]
            scales, format = torch.cat(rows), FORMATS["fp8-1x128"]
        else:
            scales = joined("scales")
        input_scales = [layer.input_scale for layer in layers if layer.input_scale is not None]
        return cls(
            joined("weight"),
            scales,
            dtype_name(input_format, format),
            global_scale=joined("global_scale", 1, by_row=True),
            input_scale=torch.stack([x.reshape(1) for x in input_scales]).amax(0)
            if len(input_scales) == len(layers)
            else None,
            bias=joined("bias", 0, by_row=True),
            zero_points=joined("zero_points"),
            pack=first._wants_packing,
        )

    def forward(self, input: Tensor) -> Tensor:
        is_matrix, is_eager = input.dim() == 2, not torch.compiler.is_compiling()
        tensors: tuple[Any, ...]
        # Module.__getattr__ is slow, and needed only once a tool has made a buffer a parameter or a property.
        if self._packing:
            buffers = self._buffers
            tensors = buffers["packed"], buffers.get("scales"), *self._small_tensors(is_eager)
        elif is_eager and len(self._buffers) == len(_TENSORS):
            tensors = _from_buffers(self._buffers)
        else:
            tensors = self.weight, self.scales, self.bias, self.global_scale, self.input_scale
        if not is_matrix:
            self._check_width(input)
        rows = input if is_matrix else torch.atleast_2d(input).flatten(0, -2)
        shortcut = _cache.plans.get(self._shortcut_key()) if is_eager else None
        output: Tensor | None = shortcut(rows, *tensors) if shortcut else None
        if output is None:
            output = self._multiply(rows, *tensors, is_eager=is_eager)
        return output if is_matrix else output.view(*input.shape[:-1], self.out_features)

    def _small_tensors(self, is_eager: bool) -> tuple[Any, ...]:
        try:
            return _beside_packed(self._buffers) if is_eager else (self.bias, self.global_scale, self.input_scale)
        except KeyError:
            return self._small_tensors(False)

    def _check_width(self, input: Tensor) -> None:
        if input.dim() == 0 or input.shape[-1] != self.in_features:
            raise ValueError(f"input has the shape {list(input.shape)}; its last size must be {self.in_features}")

    def _multiply(
        self,
        rows: Tensor,
        weight: Tensor,
        scales: Tensor | None,
        bias: Tensor | None,
        *rest: Tensor | None,
        is_eager: bool,
    ) -> Tensor:
        self._check_width(rows)
        dtype, is_cast = rows.dtype, torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(rows.device.type)
        if is_cast:
            dtype = torch.get_autocast_dtype(rows.device.type)
            rows, bias = rows.to(self._input_dtype or rows.dtype), None if bias is None else bias.to(dtype)
        packing, result_dtype = self._packing, dtype
        # Beside FP8, a kernel takes INT4's scales to have the result's type.
        if packing and packing.scale_dtype in HALF_TYPES and self._input_dtype is None:
            dtype = packing.scale_dtype if torch.float16 in (dtype, packing.scale_dtype) else dtype
            bias = None if bias is None else bias.to(dtype)
        tensors = rows, weight, scales, bias, *rest
        layout = (packing.n, packing.has_zero_points) if packing else (None, False)
        values = self.format, dtype, self.constant_weight, False, False, 0, self.pow2_scales, *layout, None
        output: Tensor = linear_op(*tensors, *values)
        if is_eager and not is_cast and dtype == result_dtype and (shortcut := linear_op.shortcut(tensors, values)):
            _cache.keep_plan(self._shortcut_key(), shortcut)
        return output if dtype == result_dtype else output.to(result_dtype)

    def _shortcut_key(self) -> Hashable:
        """A later layer may get this one's id, and packed bytes do not tell their shape."""
        return id(self), self.format, self.constant_weight, self.pow2_scales, self._packing, _cuda.carve_out()

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, format={self.format}, bias={self.bias is not None}"
