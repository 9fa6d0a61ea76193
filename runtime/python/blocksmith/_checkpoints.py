"""Reads one layer's tensors from a quantized checkpoint. Their types and shapes tell the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ._formats import E2M1_PAIR, E4M3, E5M2, E8M0, FORMATS
from ._views import check_dimensions, check_dtype, check_shape, check_stored_as

_WEIGHTS = "weight_packed", "weight"
_SCALES = "weight_scale", "weight_scale_inv", "scale", "scale_weight", "scales"
_GLOBAL_SCALES = "weight_global_scale", "weight_scale_2", "global_scale"
_INPUT_SCALES = "input_global_scale", "input_scale", "activation_scale", "scale_input"
_DIVISORS = "weight_global_scale", "input_global_scale"  # compressed-tensors' divide, and the others multiply
_ZERO_POINTS = "weight_zero_point", "input_zero_point"
CACHE_SCALES = "q_scale", "k_scale", "v_scale"  # for an engine that quantizes the attention's cache
_IDLE = "weight_shape", "output_scale", *CACHE_SCALES
_KNOWN = {*_WEIGHTS, *_SCALES, *_GLOBAL_SCALES, *_INPUT_SCALES, *_ZERO_POINTS, *_IDLE, "bias"}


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


def is_quantized(name: str, tensor: Tensor) -> bool:
    """Whether it is a weight's codes or scales, which mean nothing if they are loaded as values."""
    leaf = name.rpartition(".")[2]
    if leaf in ("weight_packed", "qweight", "weight_scale", "weight_scale_inv"):
        return True
    if tensor.dtype in (torch.uint8, torch.int8):
        return leaf == "weight" or leaf.endswith("_blocks")
    return tensor.dtype in (E4M3, E5M2, E2M1_PAIR)


def read_layer(checkpoint: Mapping[str, Tensor], prefix: str, asked: str | None) -> StoredLayer:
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
    _check_nothing_else(tensors, prefix)
    weight, global_scale = tensors[weight_name], factor(_GLOBAL_SCALES)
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
    return StoredLayer(name, weight, scales.view(format.scale), multiplier, factor(_INPUT_SCALES), tensors.get("bias"))


def _check_nothing_else(tensors: Mapping[str, Tensor], prefix: str) -> None:
    for name, tensor in tensors.items():
        if name == "pre_quant_scale":
            raise NotImplementedError(f"{prefix}{name} scales the input, as in AWQ, which Linear does not do")
        if name not in _KNOWN:
            raise ValueError(f"{prefix}{name} belongs to the layer, but Linear does not know how to apply it")
        if name in _ZERO_POINTS and tensor.float().any():
            raise ValueError(f"{prefix}{name} is not zero, and Linear has no zero points")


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
