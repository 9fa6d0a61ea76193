"""Fuses a Llama-like block's norms into the layers behind them, and makes one op of its MLP.

The engine's own code still runs, and so its all-reduces stay where they are. But its norms and its gate now give a
Deferred in place of a tensor, and the linear layer that gets it does their work. In a whole MLP the first linear layer
passes the Deferred on too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._cache import Problem
from .._layer import Layer, Prologue
from .._layer_ops import LayerOptions, layer_problem
from .hooks import mixed

NORM, FIRST_NORM, GATE = Prologue("rms", has_residual=True), Prologue("rms"), Prologue(activation="silu")


@dataclass
class Deferred:
    input: Tensor
    residual: Tensor | None = None
    norm_weight: Tensor | None = None
    epsilon: float = 0.0
    activation: str = ""
    gate_up: tuple[Tensor | None, ...] | None = None  # the tensors of an MLP's first layer, once that has been passed
    new_residual: Tensor | None = None  # which the linear layer sets
    ndim = 2  # so that vLLM leaves flattening to us

    @property
    def shape(self) -> torch.Size:
        """SGLang looks for an empty batch."""
        return self.input.shape


class WholeMLP(NamedTuple):
    """What both layers of an MLP that runs as one op know of it."""

    options: str
    inner: int

    @staticmethod
    def of(gate_up: Layer, down: Layer) -> WholeMLP | None:
        """None if the two differ in format, or if row scales would need as many launches as before."""
        if replace(gate_up, n=down.n, k=down.k) != down or (gate_up.n, gate_up.k) != (2 * down.k, down.n):
            return None
        if down.input_format.name == "fp8-row":
            return None
        flags = down.has_zero_points, True, down.batch_invariant
        return WholeMLP(LayerOptions("silu", "halves", "rms", *flags, pow2_scales=down.pow2_scales).text, down.k)

    def problem(self, down: Layer, m: int) -> Problem:
        more = {"bias": "vector" * down.has_bias, "b_layout": "packed" * down.is_packed}
        return layer_problem(down.format, m, down.k, down.n, down.input_dtype, self.options, residual=1, **more)


def _tensor_of(residual: Tensor | Deferred | None) -> Tensor | None:
    return residual.new_residual if isinstance(residual, Deferred) else residual


class _SecondNorm(nn.Module):
    """The engine's own, behind a deferred one."""

    def forward(self, x: Tensor, residual: Tensor | Deferred | None = None, *args: Any, **kwargs: Any) -> Any:
        return super().forward(x, _tensor_of(residual), *args, **kwargs)

    def forward_with_allreduce_fusion(self, x: Tensor, residual: Any = None, *args: Any, **kwargs: Any) -> Any:
        """SGLang's, which it prefers where it has one."""
        return super().forward_with_allreduce_fusion(x, _tensor_of(residual), *args, **kwargs)  # type: ignore[misc]


class _DeferredNorm(_SecondNorm):
    weight: Tensor
    variance_epsilon: float

    def forward(self, x: Tensor, residual: Any = None, post_residual_addition: Tensor | None = None) -> Any:
        added = _tensor_of(residual)
        if added is not None and post_residual_addition is not None:
            added = added + post_residual_addition
        deferred = Deferred(x, added, self.weight, self.variance_epsilon)
        return deferred if residual is None else (deferred, deferred)


class _DeferredGate(nn.Module):
    def forward(self, x: Tensor) -> Deferred:
        return Deferred(x, activation=GATE.activation)


class _PassingGate(nn.Module):
    def forward(self, x: Tensor | Deferred) -> Any:
        return x if isinstance(x, Deferred) else super().forward(x)


class _Block(nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        states, residual = super().forward(*args, **kwargs)
        return states, _tensor_of(residual)


def defer_norms(block: Any, *, both: bool) -> None:
    block.__class__ = mixed(_Block, block)
    first, second = block.input_layernorm, block.post_attention_layernorm
    first.__class__ = mixed(_DeferredNorm, first)
    second.__class__ = mixed(_DeferredNorm if both else _SecondNorm, second)


def defer_gate(block: Any) -> None:
    block.mlp.act_fn = _DeferredGate()


def join_mlp(block: Any, whole: WholeMLP) -> None:
    block.mlp.act_fn.__class__ = mixed(_PassingGate, block.mlp.act_fn)
    for layer in block.mlp.gate_up_proj, block.mlp.down_proj:
        layer.quant_method.whole_mlp = whole
