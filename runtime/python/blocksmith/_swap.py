"""Replaces a model's nn.Linear layers, and transformers' stacked experts, by quantized ones."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from ._checkpoints import is_quantized
from ._linear import Linear
from ._reading import Reading
from ._stacked_experts import has_own_layout, is_stacked_experts, load_experts, quantize_experts


def swap_linears(
    model: nn.Module,
    format: str | None = None,
    *,
    checkpoint: Mapping[str, Tensor] | None = None,
    skip: Iterable[str] = (),
    gptq_format: str | None = None,
) -> list[str]:
    """Replaces a model's nn.Linear layers, and gives their names. If one cannot be replaced, none is.

    transformers' stacked experts become Experts. Those that cannot have the given format stay, with a warning.

    Args:
        format: What to quantize them to. With a checkpoint it is optional, as in Linear.from_checkpoint.
        checkpoint: Take the layers from it, and leave alone those that it does not hold quantized. Each of its
            quantized weights must find a layer, or be skipped.
        skip: Patterns for the names of layers to leave alone, such as "lm_head" or "*.gate".
        gptq_format: As in Linear.from_checkpoint.
    """
    if format is None and checkpoint is None:
        raise ValueError("give a format or a checkpoint")
    skipped = matching(skip, {*layers_of(model), *map(parent_of, checkpoint or ())})
    replacements = plan_swap(model, Reading(format, gptq_format), checkpoint, skipped)
    for name, layer in replacements.items():
        model.set_submodule(name, layer)
    return list(replacements)


def plan_swap(
    model: nn.Module,
    reading: Reading,
    checkpoint: Mapping[str, Tensor] | None,
    skipped: Container[str],
    *,
    takes_plain_experts: bool = False,
) -> dict[str, nn.Module]:
    """Makes the new layers, and leaves the model as it is.

    Args:
        takes_plain_experts: Also where the checkpoint has experts in 16 bits, but not stacked as the model's are.
    """
    if type(model) is nn.Linear:
        raise ValueError("model is itself an nn.Linear; use Linear.from_linear")
    layers = layers_of(model)
    stored = None if checkpoint is None else stored_layers(checkpoint, layers, skipped, takes_plain_experts)
    chosen = [name for name in layers if name not in skipped and (stored is None or name in stored)]

    replacements: dict[nn.Module, nn.Module | None] = {}  # a layer may go by several names
    for name in chosen:
        if layers[name] not in replacements:
            replacements[layers[name]] = replacement(layers[name], name, reading, stored[name] if stored else None)
    return {name: new for name in chosen if (new := replacements[layers[name]]) is not None}


def layers_of(model: nn.Module) -> dict[str, nn.Module]:
    """A subclass of nn.Linear has a forward of its own, or an owner that reads its weight."""
    modules = model.named_modules(remove_duplicate=False)
    return {name: x for name, x in modules if type(x) is nn.Linear or (name and is_stacked_experts(x))}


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


def stored_layers(
    checkpoint: Mapping[str, Tensor],
    layers: Mapping[str, nn.Module],
    skipped: Container[str],
    takes_plain_experts: bool,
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
    stored = {owner: {name: checkpoint[name] for name in names} for owner, names in names_under.items() if owner}
    for owner, tensors in stored.items():
        if (
            takes_plain_experts
            and is_stacked_experts(layers[owner])
            and not has_own_layout(layers[owner], owner, tensors)
        ):
            quantized.add(owner)
    return {owner: stored[owner] for owner in quantized}


def replacement(
    layer: nn.Module, name: str, reading: Reading, tensors: Mapping[str, Tensor] | None
) -> nn.Module | None:
    """From a checkpoint's tensors, or else from the layer's own. Experts that cannot be quantized give None."""
    try:
        if layer._forward_pre_hooks or layer._forward_hooks or "forward" in vars(layer):
            raise ValueError("the layer has hooks, which would be lost; add them after the swap, or skip it")
        if tensors is not None:
            return (_load_linear if isinstance(layer, nn.Linear) else load_experts)(layer, name, tensors, reading)
        if isinstance(layer, nn.Linear):
            return Linear.from_linear(layer, reading.format or "")
        return _quantize_experts(layer, name, reading.format or "")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def _quantize_experts(layer: nn.Module, name: str, format: str) -> nn.Module | None:
    try:
        return quantize_experts(layer, format)
    except NotImplementedError as reason:
        warnings.warn(f"{name} stays as it is: {reason}", stacklevel=5)
        return None


def _load_linear(layer: Any, name: str, tensors: Mapping[str, Tensor], reading: Reading) -> Linear:
    loaded = reading.linear(tensors, name, layer.weight.dtype, None if layer.weight.is_meta else layer.weight.device)
    shape = [loaded.out_features, loaded.in_features]
    if shape != list(layer.weight.shape):
        raise ValueError(f"the checkpoint's weight stands for {shape}, but the layer's is {list(layer.weight.shape)}")
    if loaded.bias is None and layer.bias is not None:
        raise ValueError(f"the layer has a bias, but the checkpoint has no {name}.bias")
    return loaded
