"""Our method for an engine's routed experts. The engine keeps its router, its shared experts and its communication."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from .._cache import Problem
from .._kernel import NO_CLAMP, Clamp
from .._layer_ops import LayerOptions, layer_problem, moe
from .._weights import repacking
from . import kernels
from .expert_parameters import Stack


@dataclass(frozen=True)
class Mixture:
    """What an engine says of a layer of experts, beside its parameters."""

    hidden: int
    dtype: torch.dtype
    top_k: int
    local_experts: int
    mapped_experts: int  # the length of the layer's expert map, or 0 if it has none
    activation: str
    gate: str  # "" for none
    clamp: Clamp = NO_CLAMP
    weighs_input: bool = False
    capacity: int = 0  # of each expert, where an all-to-all delivers their rows apart


@dataclass(frozen=True)
class ExpertsCall:
    """What is fixed about a layer's calls, and so which kernels it has loaded."""

    mixture: Mixture
    up: Stack
    down: Stack
    batch_invariant: bool
    max_rows: int
    pow2_scales: bool

    @cached_property
    def options(self) -> str:
        mixture, has_zero_points = self.mixture, "zero_points" in self.up.packed
        flags = has_zero_points, True, self.batch_invariant
        return LayerOptions(
            mixture.activation, mixture.gate, "", *flags, weigh_input=mixture.weighs_input, pow2_scales=self.pow2_scales
        ).text

    def problems(self) -> list[Problem]:
        mixture, up = self.mixture, self.up
        more: dict[str, str | int] = {"groups": mixture.local_experts, "top_k": mixture.top_k}
        more |= {"experts": mixture.mapped_experts, "clamp": int(mixture.clamp != NO_CLAMP)}
        more |= {"bias": "vector" * ("bias" in up.names), "b_layout": "packed" * bool(up.packed)}
        return [
            layer_problem(up.format, m, self.down.k, mixture.hidden, mixture.dtype, self.options, **more)
            for m in kernels.batch_sizes(self.max_rows)
        ]

    def packing_problems(self) -> list[Problem]:
        stacks = (self.up, self.down) if self.up.packed else ()
        return [repacking("pack", x.format, x.n, x.k, "zero_points" in x.packed) for x in stacks]


class ExpertsMethod:
    """Comes first among the bases of a class that derives from the engine's method, which has made the parameters."""

    call: ExpertsCall
    keeps_name = True  # by which the engines' loaders tell a checkpoint's layout

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        for stack in self.call.up, self.call.down:
            stack.derive(layer, self.call.mixture.dtype)

    def mix(
        self, layer: nn.Module, x: Tensor, ids: Tensor, weights: Tensor, expert_map: Tensor | None, scale: float = 1.0
    ) -> Tensor:
        call = self.call
        tensors = x, ids.int(), weights, expert_map, *call.up.projection(layer), *call.down.projection(layer)
        values = call.up.format, call.options, call.down.k if call.up.packed else None, scale, *call.mixture.clamp
        out: Tensor = moe(*tensors, *values, call.max_rows, None)
        return out
