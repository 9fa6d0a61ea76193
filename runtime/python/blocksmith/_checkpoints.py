"""Reads one layer's tensors from a quantized checkpoint. Their types and shapes tell the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from . import _int4_layouts as int4
from ._formats import E2M1_PAIR, E4M3, E5M2, E8M0, FLOAT_NAMES, FORMATS, ceil_div, check_choice
from ._views import check_dimensions, check_dtype, check_shape, check_stored_as

_WEIGHTS = "weight_packed", "weight", "qweight"
_SCALES = "weight_scale", "weight_scale_inv", "scale", "scale_weight", "scales"
_GLOBAL_SCALES = "weight_global_scale", "weight_scale_2", "global_scale"
_INPUT_SCALES = "input_global_scale", "input_scale", "activation_scale", "scale_input"
_DIVISORS = "weight_global_scale", "input_global_scale"  # compressed-tensors' divide, and the others multiply
_ZERO_POINTS = "weight_zero_point", "qzeros", "zero_points"
_GROUP_INDICES = "weight_g_idx", "g_idx"
CACHE_SCALES = "q_scale", "k_scale", "v_scale"  # for an engine that quantizes the attention's cache
_IDLE = "weight_shape", "output_scale", *CACHE_SCALES
_KNOWN = {*_WEIGHTS, *_SCALES, *_GLOBAL_SCALES, *_INPUT_SCALES, *_ZERO_POINTS, *_GROUP_INDICES, *_IDLE}
_KNOWN |= {"input_zero_point", "bias"}


@dataclass(frozen=True)
class Factor:
    """A scale for a whole tensor, as a multiplier."""

    name: str
    value: Tensor

    def checked(self) -> Tensor:
        if not self.value.is_meta and not (self.value.isfinite() & (self.value > 0)).all():
            raise ValueError(f"{self.name} must be positive and finite")
        return self.value


@dataclass(frozen=True)
class StoredLayer:
    format: str  # of the weight
    weight: Tensor
    scales: Tensor
    global_scale: Tensor | None
    input_scale: Factor | None  # which some formats leave unused
    bias: Tensor | None
    zero_points: Tensor | None = None
    has_fp8_inputs: bool = False  # by row or by tensor


def is_quantized(name: str, tensor: Tensor) -> bool:
    """Whether it is a weight's codes or scales, which mean nothing if they are loaded as values."""
    leaf = name.rpartition(".")[2]
    if leaf in ("weight_packed", "qweight", "weight_scale", "weight_scale_inv"):
        return True
    if tensor.dtype in (torch.uint8, torch.int8):
        return leaf == "weight" or leaf.endswith("_blocks")
    return tensor.dtype in (E4M3, E5M2, E2M1_PAIR)


def read_layer(
    checkpoint: Mapping[str, Tensor], prefix: str, asked: str | None, gptq_format: str | None
) -> StoredLayer:
    """`asked` is the format that the caller expects of the weight."""
    tensors = {name.removeprefix(prefix): checkpoint[name] for name in checkpoint if name.startswith(prefix)}

    def first_of(names: tuple[str, ...]) -> str | None:
        found = [name for name in names if name in tensors]
        if len(found) > 1:
            raise ValueError(f"the checkpoint has both {prefix}{found[0]} and {prefix}{found[1]}")
        return found[0] if found else None

    def required(names: tuple[str, ...]) -> str:
        if name := first_of(names):
            return name
        raise KeyError(f"the checkpoint has no {' or '.join(prefix + name for name in names[:2])}")

    def factor(names: tuple[str, ...]) -> Factor | None:
        if not (name := first_of(names)):
            return None
        value = tensors[name].float().flatten()
        return Factor(prefix + name, value.reciprocal() if name in _DIVISORS else value)

    weight_name, scales_name = required(_WEIGHTS), required(_SCALES)
    weight, global_scale = tensors[weight_name], factor(_GLOBAL_SCALES)
    has_4_bits = weight.dtype in (torch.int32, torch.int8, torch.uint8)
    is_int4 = has_4_bits and tensors[scales_name].dtype in FLOAT_NAMES and global_scale is None
    _check_nothing_else(tensors, prefix, is_int4)
    if is_int4:
        names = weight_name, scales_name, required(("qzeros",)) if weight_name == "qweight" else first_of(_ZERO_POINTS)
        format_name, codes, scales, zero_points = _read_int4(tensors, prefix, *names, asked, gptq_format)
        inputs = factor(_INPUT_SCALES)
        has_fp8_inputs = weight.dtype == torch.int8 or inputs is not None
        return StoredLayer(format_name, codes, scales, None, inputs, tensors.get("bias"), zero_points, has_fp8_inputs)
    check_dtype(prefix + weight_name, weight, E4M3, torch.uint8, torch.int8, E2M1_PAIR)
    check_dimensions(prefix + weight_name, weight, 2)
    if weight.dtype == E4M3:
        name, scales = _fp8_scales(weight, tensors[scales_name], scales_name, asked)
    else:
        weight, scales = weight.view(torch.uint8), tensors[scales_name]
        name = "mxfp4" if global_scale is None and scales.dtype != E4M3 else "nvfp4"
    if name == "nvfp4" and scales_name != "scales":  # only a Linear of our own may have none
        required(_GLOBAL_SCALES)

    format = FORMATS[name]
    assert format.scale
    check_stored_as(prefix + scales_name, scales, format.scale)
    check_shape(prefix + scales_name, scales, format.scale_shape(weight.size(0), weight.size(1) * format.per_item))
    multiplier = global_scale.checked() if global_scale else None
    others = multiplier, factor(_INPUT_SCALES), tensors.get("bias")
    return StoredLayer(name, weight, scales.view(format.scale), *others, None, name in ("fp8-tensor", "fp8-row"))


def _read_int4(
    tensors: Mapping[str, Tensor],
    prefix: str,
    weight_name: str,
    scales_name: str,
    zeros_name: str | None,
    asked: str | None,
    gptq_format: str | None,
) -> tuple[str, Tensor, Tensor, Tensor | None]:
    """Gives the format, the codes, the scales and the zero points."""
    weight, scales, zeros = tensors[weight_name], tensors[scales_name], tensors[zeros_name] if zeros_name else None
    for name in filter(None, (weight_name, scales_name, zeros_name)):
        check_dimensions(prefix + name, tensors[name], 2)
    if weight_name == "qweight":
        assert zeros is not None
        scales = scales.t()
        check_dtype(prefix + weight_name, weight, torch.int32)
        if zeros.dtype != torch.int32 or zeros.shape != (scales.size(1), len(scales) // 8):
            form = f"{zeros.dtype} {list(zeros.shape)}"
            raise ValueError(f"{prefix}qzeros is {form}, which does not fit 4-bit weights with these scales")
        if weight.size(1) == len(scales):
            weight, zeros = int4.gptq_codes(weight), _gptq_zero_points(zeros, prefix, gptq_format)
        else:
            weight, zeros = int4.awq_codes(weight), int4.awq_zero_points(zeros)
    elif weight.dtype == torch.int32:
        weight = int4.compressed_codes(weight)
        if zeros is not None:
            check_dtype(f"{prefix}{zeros_name}", zeros, torch.int32)
            check_shape(f"{prefix}{zeros_name}", zeros, (ceil_div(len(weight), 8), scales.size(1)))
            zeros = int4.compressed_zero_points(zeros)[: len(weight)]
    elif weight.dtype == torch.int8 and scales_name == "weight_scale_inv" and zeros is None:
        weight = int4.signed_codes(weight)
    elif (weight.dtype, scales_name) != (torch.uint8, "scales"):  # as a Linear of our own saves them
        raise ValueError(f"{prefix}{weight_name} holds 8-bit integers, for which there are no kernels")

    (n, k), shape = (len(weight), 2 * weight.size(1)), tensors.get("weight_shape")
    if shape is not None and not shape.is_meta and shape.tolist() != [n, k]:
        raise ValueError(f"{prefix}weight_shape is {shape.tolist()}, but as 4-bit integers the codes are {[n, k]}")
    format = int4.format_of(k, scales.size(1))
    if asked and FORMATS[asked].is_int4 and FORMATS[asked].scale_shape(n, k) == scales.shape:
        format = asked
    if format is None or len(scales) != n or k % 32:
        raise ValueError(
            f"{prefix}{scales_name} has {list(scales.shape)} scales for a weight of {[n, k]}; "
            "a group must be 32, 64, 128 or the row, and K a multiple of 32"
        )
    _check_order(tensors, prefix, k, k // scales.size(1))
    return format, weight, scales, zeros


def _gptq_zero_points(qzeros: Tensor, prefix: str, gptq_format: str | None) -> Tensor | None:
    """A symmetric layer has only sevens in the first version, and only eights in the second."""
    check_choice("gptq_format", gptq_format, [None, "gptq", "gptq_v2"])
    versions = [gptq_format] if gptq_format else ["gptq", "gptq_v2"]
    readings = [int4.gptq_zero_points(qzeros, is_v2=version == "gptq_v2") for version in versions]
    if any((zero_points == 8).all() for zero_points in readings):
        return None
    if gptq_format is None:
        raise ValueError(f"{prefix}qzeros is asymmetric, and GPTQ's two versions read it differently; pass gptq_format")
    return readings[0]


def _check_order(tensors: Mapping[str, Tensor], prefix: str, k: int, group_size: int) -> None:
    for name in _GROUP_INDICES:
        if name in tensors and tensors[name].tolist() != [column // group_size for column in range(k)]:
            raise NotImplementedError(
                f"{prefix}{name} puts the groups in activation order, which Linear does not follow"
            )


def _check_nothing_else(tensors: Mapping[str, Tensor], prefix: str, is_int4: bool) -> None:
    for name, tensor in tensors.items():
        if name == "pre_quant_scale":
            raise NotImplementedError(f"{prefix}{name} scales the input, as in AWQ, which Linear does not do")
        if name not in _KNOWN or (name in _GROUP_INDICES and not is_int4):
            raise ValueError(f"{prefix}{name} belongs to the layer, but Linear does not know how to apply it")
        if (name == "input_zero_point" or (name in _ZERO_POINTS and not is_int4)) and tensor.float().any():
            raise ValueError(f"{prefix}{name} is not zero, and only INT4 weights may have zero points")


def _fp8_scales(weight: Tensor, scales: Tensor, scales_name: str, asked: str | None) -> tuple[str, Tensor]:
    """Gives the format that the scales' shape fits or, for the sake of the error, the likeliest."""
    rows, columns = weight.shape
    if scales.dim() == 4:  # as ModelOpt stores blocks
        scales = scales.squeeze((1, 3))

    def fits(format: str) -> bool:
        return scales.shape == FORMATS[format].scale_shape(rows, columns)

    if scales.dtype in (torch.uint8, E8M0):
        if fits("mxfp8") or not (fits("fp8-block") or fits("fp8-1x128") or scales_name.endswith("_inv")):
            return "mxfp8", scales
        scales = scales.view(E8M0)
    # A small weight's scales may fit several formats, and then mean the same in each.
    if asked and (FORMATS[asked].element, FORMATS[asked].scale) == (E4M3, torch.float32) and fits(asked):
        return asked, scales.float()
    # A weight of one block fits fp8-tensor too. DeepSeek's name then tells how to scale the input.
    if fits("fp8-block") and (scales.numel() > 1 or scales_name.endswith("_inv")):
        return "fp8-block", scales.float()
    if scales.numel() in (1, rows) and scales.shape[1:].numel() == 1:
        return "fp8-tensor" if scales.numel() == 1 else "fp8-row", scales.float().reshape(-1, 1)
    return "fp8-1x128" if fits("fp8-1x128") else "fp8-block", scales.float()
