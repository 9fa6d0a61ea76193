"""Replaces a model's nn.Linear layers by quantized ones."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from fnmatch import fnmatchcase

from torch import Tensor, nn

from ._checkpoints import is_quantized
from ._linear import Linear


def swap_linears(
    model: nn.Module,
    format: str | None = None,
    *,
    checkpoint: Mapping[str, Tensor] | None = None,
    skip: Iterable[str] = (),
    gptq_format: str | None = None,
) -> list[str]:
    """Replaces a model's nn.Linear layers, and gives their names. If one cannot be replaced, none is.

    Args:
        format: What to quantize them to. With a checkpoint it is optional, as in Linear.from_checkpoint.
        checkpoint: Take the layers from it, and leave alone those that it does not hold quantized. Each of its
            quantized weights must find a layer, or be skipped.
        skip: Patterns for the names of layers to leave alone, such as "lm_head" or "*.gate".
        gptq_format: As in Linear.from_checkpoint.
    """
    if format is None and checkpoint is None:
        raise ValueError("give a format or a checkpoint")
    skipped = matching(skip, {*_linears_of(model), *map(parent_of, checkpoint or ())})
    replacements = plan_swap(model, format, checkpoint, skipped, gptq_format)
    for name, layer in replacements.items():
        model.set_submodule(name, layer)
    return list(replacements)


def plan_swap(
    model: nn.Module,
    format: str | None,
    checkpoint: Mapping[str, Tensor] | None,
    skipped: Container[str],
    gptq_format: str | None,
) -> dict[str, Linear]:
    """Makes the new layers, and leaves the model as it is."""
    if type(model) is nn.Linear:
        raise ValueError("model is itself an nn.Linear; use Linear.from_linear")
    layers = _linears_of(model)
    stored = None if checkpoint is None else _quantized_layers(checkpoint, layers, skipped)
    chosen = [name for name in layers if name not in skipped and (stored is None or name in stored)]

    replacements: dict[nn.Module, Linear] = {}  # a layer may go by several names
    for name in chosen:
        try:
            if layers[name] not in replacements:
                replacements[layers[name]] = _replacement(
                    layers[name], name, format, stored[name] if stored else None, gptq_format
                )
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    return {name: replacements[layers[name]] for name in chosen}


def _linears_of(model: nn.Module) -> dict[str, nn.Linear]:
    """A subclass has a forward of its own, or an owner that reads its weight."""
    return {name: layer for name, layer in model.named_modules(remove_duplicate=False) if type(layer) is nn.Linear}


def parent_of(name: str) -> str:
    return name.rpartition(".")[0]


def owner_of(name: str, layers: Container[str]) -> str:
    """The layer under which a tensor lies, or "" if there is none."""
    owner = parent_of(name)
    while owner and owner not in layers:
        owner = parent_of(owner)
    return owner


def matching(patterns: Iterable[str], names: set[str]) -> set[str]:
    matches: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = {name for name in names if fnmatchcase(name, pattern)}
        if not found:
            warnings.warn(f"the skip pattern {pattern!r} matches no layer", stacklevel=3)
        matches |= found
    return matches


def _quantized_layers(
    checkpoint: Mapping[str, Tensor], layers: Container[str], skipped: Container[str]
) -> dict[str, dict[str, Tensor]]:
    """Gives each quantized layer all the tensors that lie under its name."""
    names_under, quantized = defaultdict(list), set()
    for name, tensor in checkpoint.items():
        owner = owner_of(name, layers)
        names_under[owner].append(name)
        if parent_of(name) in skipped or not is_quantized(name, tensor):
            continue
        if not owner:
            raise ValueError(
                f"{name} is quantized, but the model has no nn.Linear named {parent_of(name)!r}; "
                "rename the tensor, or skip that name if you load it yourself"
            )
        quantized.add(owner)
    return {owner: {name: checkpoint[name] for name in names_under[owner]} for owner in quantized}


def _replacement(
    layer: nn.Linear, name: str, format: str | None, tensors: Mapping[str, Tensor] | None, gptq_format: str | None
) -> Linear:
    if layer._forward_pre_hooks or layer._forward_hooks or "forward" in vars(layer):
        raise ValueError("the layer has hooks, which would be lost; add them after the swap, or skip it")
    if tensors is None:
        return Linear.from_linear(layer, format or "")
    device = None if layer.weight.is_meta else layer.weight.device
    loaded = Linear.from_checkpoint(
        tensors, name, format, dtype=layer.weight.dtype, device=device, gptq_format=gptq_format
    )
    shape = [loaded.out_features, loaded.in_features]
    if shape != list(layer.weight.shape):
        raise ValueError(f"the checkpoint's weight stands for {shape}, but the layer's is {list(layer.weight.shape)}")
    if loaded.bias is None and layer.bias is not None:
        raise ValueError(f"the layer has a bias, but the checkpoint has no {name}.bias")
    return loaded
