"""How a checkpoint's layers are to be read: what its quantization config tells, and its tensors do not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._checkpoints import read_layer
from ._compressed_tensors import format_of_arguments
from ._formats import FLOAT_NAMES, FORMATS, HALF_TYPES
from ._linear import Linear

_PLAIN = "16 bits"


@dataclass(frozen=True)
class Reading:
    """
    Args:
        format, gptq_format: As in Linear.from_checkpoint.
        inputs: For each format of weights, those that a compressed-tensors config gives its inputs.
    """

    format: str | None = None
    gptq_format: str | None = None
    pow2_scales: bool = False
    inputs: Mapping[str | None, set[str | None]] = field(default_factory=dict)

    @classmethod
    def of_configs(cls, configs: Iterable[Mapping[str, Any]], format: str | None = None) -> Reading:
        gptq_format, pow2_scales = None, False
        inputs: dict[str | None, set[str | None]] = {}
        for config in configs:
            if config.get("quant_method") == "gptq" or "desc_act" in config:
                gptq_format = gptq_format or str(config.get("checkpoint_format", "gptq"))
            pow2_scales |= config.get("scale_fmt") == "ue8m0"
            for group in groups_of(config) if config.get("quant_method") == "compressed-tensors" else ():
                own = format_of_arguments(group["input_activations"]) if group.get("input_activations") else _PLAIN
                inputs.setdefault(format_of_arguments(group.get("weights") or {}), set()).add(own)
        return cls(format, gptq_format, pow2_scales, inputs)

    def linear(
        self, tensors: Mapping[str, Tensor], name: str, dtype: torch.dtype, device: torch.device | None = None
    ) -> Linear:
        format = self.format or self._format_in_config(tensors, name, dtype)
        layer = Linear.from_checkpoint(tensors, name, format, dtype=dtype, device=device, gptq_format=self.gptq_format)
        layer.pow2_scales = self.pow2_scales and layer.format == "fp8-block"
        return layer

    def _format_in_config(self, tensors: Mapping[str, Tensor], name: str, dtype: torch.dtype) -> str | None:
        """Tensors alone would give FP8 weights FP8 inputs, and 4-bit ones 16-bit inputs."""
        if not self.inputs or dtype not in HALF_TYPES:
            return None
        stored = read_layer(tensors, f"{name}.", None, self.gptq_format)
        weights, inputs = FORMATS[stored.format], self.inputs.get(stored.format)
        if weights.scale == torch.float32 and inputs == {_PLAIN} and stored.weight.size(1) % 32 == 0:
            return f"{FLOAT_NAMES[dtype]}:{weights.name}"
        if (weights.is_int4 or weights.name == "mxfp4") and inputs in ({"fp8-row"}, {"fp8-1x128"}):
            return f"{next(iter(inputs))}:{weights.name}"
        return None


def groups_of(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A group may also be only a list of targets, under the name of a preset."""
    return [group for group in (config.get("config_groups") or {}).values() if isinstance(group, Mapping)]
