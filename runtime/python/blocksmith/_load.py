"""Loads a checkpoint's folder into a model, keeping its quantized layers quantized."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ._checkpoints import CACHE_SCALES
from ._reading import Reading
from ._swap import matching, owner_of, parent_of, plan_swap

_INDEX = "model.safetensors.index.json"


def load_checkpoint(
    model: nn.Module, folder: str | os.PathLike[str], format: str | None = None, *, skip: Iterable[str] = ()
) -> list[str]:
    """Loads all of a folder's safetensors files, and names the layers that were replaced. A failure changes nothing.

    Each tensor goes to the device of the one that it replaces, or to the CPU if that is on the meta device.

    Args:
        format: As in Linear.from_checkpoint.
        skip: Patterns for the names of modules that are neither loaded nor missed, such as "mtp.*".
    """
    checkpoint = _read_folder(Path(folder))
    skipped = matching(skip, {*map(parent_of, checkpoint), *dict(model.named_modules(remove_duplicate=False))})
    reading = Reading.of_configs(_quantization_configs(Path(folder)), format)
    layers = plan_swap(model, reading, checkpoint, skipped, takes_plain_experts=True)
    others = {
        name: tensor
        for name, tensor in checkpoint.items()
        if parent_of(name) not in skipped and not owner_of(name, layers) and name.split(".")[-1] not in CACHE_SCALES
    }
    tensors = _plan_tensors(model, others, {*skipped, *layers})

    for name, layer in layers.items():
        model.set_submodule(name, layer)
    for name, tensor in tensors.items():
        owner, _, leaf = name.rpartition(".")
        setattr(model.get_submodule(owner), leaf, tensor)
    return list(layers)


def _quantization_configs(folder: Path) -> Iterator[dict[str, Any]]:
    for file in folder / "config.json", folder / "quantize_config.json":
        config = json.loads(file.read_bytes()) if file.exists() else {}
        yield config.get("quantization_config") or config


def _read_folder(folder: Path) -> dict[str, Tensor]:
    """The index names the shards, since a folder may hold the weights a second time under other names."""
    if (folder / _INDEX).exists():
        files = {folder / name for name in json.loads((folder / _INDEX).read_bytes())["weight_map"].values()}
    else:
        files = set(folder.glob("*.safetensors"))
    if not files:
        raise FileNotFoundError(f"{folder} is no folder with .safetensors files")
    return read_files(files)


def read_files(files: Iterable[Path]) -> dict[str, Tensor]:
    """The tensors are mapped, and take no memory until they are read."""
    from safetensors import SafetensorError  # here, so that the ops need only PyTorch
    from safetensors.torch import load_file

    checkpoint: dict[str, Tensor] = {}
    for file in sorted(files):
        try:
            shard = load_file(file)
        except SafetensorError as error:
            raise ValueError(f"{file} cannot be read: {error}") from None
        if twice := shard.keys() & checkpoint.keys():
            raise ValueError(f"{min(twice)} is in {file.name}, and in another file of {file.parent} too")
        checkpoint |= shard
    return checkpoint


def _plan_tensors(model: nn.Module, stored: Mapping[str, Tensor], settled: Container[str]) -> dict[str, Tensor]:
    """The new value of each parameter and buffer outside the settled modules."""
    state = {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if isinstance(tensor, Tensor)}
    derived = {name: buffer for name, buffer in model.named_buffers(remove_duplicate=False) if name not in state}
    if unknown := stored.keys() - state.keys() - derived.keys():
        raise ValueError(f"the model has no place for {min(unknown)}; skip its module if the model does not need it")
    for name, buffer in derived.items():
        if buffer.is_meta and parent_of(name) not in settled:
            raise ValueError(f"{name} is on the meta device, and checkpoints do not hold it; build it on another")

    tied = defaultdict(list)  # a checkpoint need hold only one of a tensor's names
    for name, tensor in state.items():
        if parent_of(name) not in settled:
            tied[tensor].append(name)
    values: dict[str, Tensor] = {}
    for tensor, names in tied.items():
        held = [name for name in names if name in stored]
        if not held:
            raise KeyError(f"the checkpoint has no {names[0]}")
        if not all(torch.equal(stored[name], stored[held[0]]) for name in held[1:]):
            raise ValueError(f"{' and '.join(held)} are one tensor in the model, but differ in the checkpoint")
        values |= dict.fromkeys(names, _in_place_of(tensor, stored[held[0]], held[0]))
    return values


def _in_place_of(tensor: Tensor, stored: Tensor, name: str) -> Tensor:
    if stored.shape != tensor.shape or stored.is_floating_point() != tensor.is_floating_point():
        raise ValueError(
            f"{name} is {stored.dtype} {list(stored.shape)} in the checkpoint, "
            f"but {tensor.dtype} {list(tensor.shape)} in the model"
        )
    value = stored.to("cpu" if tensor.is_meta else tensor.device, tensor.dtype)
    return nn.Parameter(value, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else value
