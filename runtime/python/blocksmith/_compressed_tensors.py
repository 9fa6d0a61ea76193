"""Our layers as a checkpoint of the compressed-tensors library, which vLLM, SGLang and transformers all read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _int4_layouts as int4
from ._experts import Experts
from ._formats import E8M0, WHOLE, Format, operand_formats
from ._linear import Linear

Tensors = dict[str, Tensor]
_PARTS = "weight", "scales", "zero_points", "global_scale", "bias", "input_scale"

_FP8 = {"type": "float", "num_bits": 8}
_FP4 = {"type": "float", "num_bits": 4}
_INT4 = {"type": "int", "num_bits": 4}
_MX = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
_FORMS: dict[str, tuple[str, dict[str, Any]]] = {  # the library's name for the storage, and its arguments
    "fp8-tensor": ("float-quantized", _FP8 | {"strategy": "tensor"}),
    "fp8-row": ("float-quantized", _FP8 | {"strategy": "channel"}),
    "fp8-1x128": ("float-quantized", _FP8 | {"strategy": "group", "group_size": 128}),
    "fp8-block": ("float-quantized", _FP8 | {"strategy": "block", "block_structure": [128, 128]}),
    "mxfp8": ("mxfp8-quantized", _FP8 | _MX),
    "mxfp4": ("mxfp4-pack-quantized", _FP4 | _MX),
    "nvfp4": ("nvfp4-pack-quantized", _FP4 | {"strategy": "tensor_group", "group_size": 16}),
    **{f"int4-g{n}": ("pack-quantized", _INT4 | {"strategy": "group", "group_size": n}) for n in (128, 64, 32)},
    "int4-row": ("pack-quantized", _INT4 | {"strategy": "channel"}),
}


def format_of_arguments(arguments: Mapping[str, Any]) -> str | None:
    """For a group's weights or input_activations. None if we have no such format."""
    given = {**arguments, "strategy": str(arguments.get("strategy")).replace("token", "channel")}
    for name, (_, own) in _FORMS.items():
        if all(given.get(key) == value for key, value in own.items() if key != "scale_dtype"):
            return name
    return None


def _scheme_of(format: str, has_zero_points: bool, has_input_scale: bool) -> dict[str, Any]:
    inputs, weights = operand_formats(format)
    if weights.name not in _FORMS or (inputs.scale and inputs.name not in _FORMS):
        raise ValueError(f"compressed-tensors has no form for {format}")
    storage, arguments = _FORMS[weights.name]
    scheme = {"format": storage, "weights": arguments | {"symmetric": not has_zero_points, "dynamic": False}}
    if inputs.scale is None or (inputs.has_global_scale and not has_input_scale):  # which the library needs stored
        return scheme | {"input_activations": None}
    dynamic = "local" if inputs.has_global_scale else not has_input_scale
    of_inputs = _FORMS[inputs.name][1] | ({"strategy": "token"} if inputs.name == "fp8-row" else {})
    return scheme | {"input_activations": of_inputs | {"symmetric": True, "dynamic": dynamic}}


def config_of(layers: Mapping[str, Linear | Experts], ignored: Sequence[str]) -> dict[str, Any]:
    """The quantization_config. The commonest scheme is for all linear layers but those that `ignored` names."""
    targets = defaultdict(list)
    for name, layer in layers.items():
        own: Any = layer.down if isinstance(layer, Experts) else layer
        has_zero_points = (
            own._packing.has_zero_points if own._packing else getattr(own, "zero_points", None) is not None
        )
        target = name if isinstance(layer, Linear) else f"re:{name}\\..*"
        targets[own.format, has_zero_points, own.input_scale is not None].append(target)
    commonest = max(targets, key=lambda key: len(targets[key]))
    groups = [_scheme_of(*key) | {"targets": ["Linear"] if key == commonest else own} for key, own in targets.items()]
    storages = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": storages.pop() if len(storages) == 1 else "mixed-precision",
        "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
        "ignore": [*ignored],
        **({"scale_fmt": "ue8m0"} if any(layer.pow2_scales for layer in layers.values()) else {}),
    }


def tensors_of(layer: Linear | Experts, expert_parts: Sequence[str]) -> Tensors:
    """On the CPU, by their names under the layer. `expert_parts` are the names of an expert's gate, up and down."""
    if isinstance(layer, Linear):
        return _stored(layer.format, _parts_of(layer))
    each = _projections_of(layer, expert_parts)
    return {f"{name}.{leaf}": x for name, parts in each for leaf, x in _stored(layer.down.format, parts).items()}


def _parts_of(module: Any) -> Tensors:
    rows = module._as_rows()
    return {name: x.cpu() for name in _PARTS if (x := getattr(rows, name, None)) is not None}


def _projections_of(layer: Experts, names: Sequence[str]) -> Iterator[tuple[str, Tensors]]:
    format = operand_formats(layer.down.format)[1]
    cuts = {
        None: {names[1]: slice(None)},
        "halves": {names[0]: slice(layer.down.in_features), names[1]: slice(layer.down.in_features, None)},
        "interleaved": {names[0]: slice(0, None, 2), names[1]: slice(1, None, 2)},
    }
    for stack, rows_of in (layer.gate_up, cuts[layer._gate]), (layer.down, {names[2]: slice(None)}):
        parts = _parts_of(stack)
        shared = {"input_scale": parts.pop("input_scale")} if "input_scale" in parts else {}
        for expert in range(stack.experts):
            for name, rows in rows_of.items():
                own = {leaf: _cut(leaf, x[expert], rows, format) for leaf, x in parts.items()}
                yield f"{expert}.{name}", {leaf: x.clone() for leaf, x in (own | shared).items()}


def _cut(leaf: str, tensor: Tensor, rows: slice, format: Format) -> Tensor:
    """Gives what belongs to these rows of the weight."""
    height = format.block_rows if leaf == "scales" else 1
    if tensor.dim() == 0 or height == WHOLE or rows == slice(None):
        return tensor
    if height > 1 and (rows.step or (rows.start or rows.stop) % height):
        raise ValueError(f"these experts' gates and ups share blocks of {format.name}, so they cannot be saved apart")
    return tensor[rows.start and rows.start // height : rows.stop and rows.stop // height : rows.step]


def _stored(format_name: str, parts: Tensors) -> Tensors:
    inputs, format = operand_formats(format_name)
    weight, stored = parts["weight"], {"bias": parts["bias"]} if "bias" in parts else {}
    if format.scale is None:
        return stored | {"weight": weight}
    scales = parts["scales"]
    if format.is_int4:
        stored["weight_packed"] = weight.contiguous().view(torch.int32)
        stored["weight_shape"] = torch.tensor([len(weight), 2 * weight.size(1)])
        if "zero_points" in parts:
            stored["weight_zero_point"] = int4.as_compressed_zero_points(parts["zero_points"])
    else:
        stored["weight_packed" if format.per_item == 2 else "weight"] = weight
    if format.block_columns == WHOLE:
        scales = scales.reshape((1,) if format.block_rows == WHOLE else (-1, 1))
    stored["weight_scale"] = scales.view(torch.uint8) if format.scale == E8M0 else scales
    if format.has_global_scale:
        factors = parts.get("global_scale", torch.ones(1)).unique()
        if len(factors) > 1:
            raise ValueError("compressed-tensors has one global scale for a layer, but this one's rows differ")
        stored["weight_global_scale"] = factors.reciprocal()
    if "input_scale" in parts:
        scale = parts["input_scale"].reshape(1)
        stored |= {"input_global_scale": scale.reciprocal()} if inputs.has_global_scale else {"input_scale": scale}
    return {leaf: tensor.contiguous() for leaf, tensor in stored.items()}
