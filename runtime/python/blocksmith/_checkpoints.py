"""Reads one layer's tensors from a quantized checkpoint, whose kind its names and types tell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ._formats import E4M3, E8M0, FORMATS
from ._views import check_dimensions, check_dtype, check_shape, check_stored_as

_SCALE_NAMES = ("weight_scale", "weight_scale_inv")


@dataclass(frozen=True)
class StoredLayer:
    """Every scale multiplies, whichever way the checkpoint has it."""

    format: str  # of the weight
    weight: Tensor
    scales: Tensor
    global_scale: Tensor | None
    input_scale: Tensor | None
    bias: Tensor | None


def has_layer(tensors: Mapping[str, Tensor], prefix: str) -> bool:
    return any(prefix + name in tensors for name in _SCALE_NAMES)


def read_layer(tensors: Mapping[str, Tensor], prefix: str) -> StoredLayer:
    def first_of(*names: str) -> str:
        for name in names:
            if prefix + name in tensors:
                return prefix + name
        raise KeyError(f"the checkpoint has no {' or '.join(prefix + name for name in names)}")

    def factor(multiplying: str, dividing: str) -> Tensor | None:
        """ModelOpt's global scales multiply, and those of compressed-tensors divide."""
        if prefix + dividing in tensors:
            return tensors[prefix + dividing].float().flatten().reciprocal()
        return tensors[prefix + multiplying].float().flatten() if prefix + multiplying in tensors else None

    if prefix + "pre_quant_scale" in tensors:
        raise NotImplementedError(f"{prefix}pre_quant_scale scales the input, as in AWQ, which Linear does not do")
    weight_name, scales_name = first_of("weight_packed", "weight"), first_of(*_SCALE_NAMES)
    weight, scales = tensors[weight_name], tensors[scales_name]
    check_dtype(weight_name, weight, E4M3, torch.uint8)
    check_dimensions(weight_name, weight, 2)
    global_scale = factor("weight_scale_2", "weight_global_scale")
    if weight.dtype == torch.uint8:
        name = "mxfp4" if global_scale is None and scales.dtype != E4M3 else "nvfp4"
    elif scales.dtype in (torch.uint8, E8M0) and not scales_name.endswith("_inv"):
        name = "mxfp8"
    elif scales_name.endswith("_inv") or scales.numel() not in (1, weight.size(0)) or scales.shape[1:].numel() > 1:
        name, scales = "fp8-block", (scales.view(E8M0) if scales.dtype == torch.uint8 else scales).float()
    else:
        name, scales = "fp8-tensor" if scales.numel() == 1 else "fp8-row", scales.float().reshape(-1, 1)

    format = FORMATS[name]
    assert format.scale
    check_stored_as(scales_name, scales, format.scale)
    check_shape(scales_name, scales, format.scale_shape(weight.size(0), weight.size(1) * format.per_item))
    input_scale = factor("input_scale", "input_global_scale")
    return StoredLayer(name, weight, scales.view(format.scale), global_scale, input_scale, tensors.get(prefix + "bias"))
