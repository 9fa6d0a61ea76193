"""Moves a Llama-like block's two norms and its gate into the quantizers of the layers behind them.

The engine's own code still runs. But its norms and its gate now give a Deferred in place of a tensor, and the linear
layer that gets it does their work.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from .._layer import Prologue
from .hooks import mixed

NORM, FIRST_NORM, GATE = Prologue("rms", has_residual=True), Prologue("rms"), Prologue(activation="silu")


@dataclass
class Deferred:
    input: Tensor
    residual: Tensor | None = None
    norm_weight: Tensor | None = None
    epsilon: float = 0.0
    activation: str = ""
    new_residual: Tensor | None = None  # which the linear layer sets
    ndim = 2  # so that vLLM leaves flattening to us


def _tensor_of(residual: Tensor | Deferred | None) -> Tensor | None:
    return residual.new_residual if isinstance(residual, Deferred) else residual


class _DeferredNorm(nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, x: Tensor, residual: Tensor | Deferred | None = None) -> Deferred | tuple[Deferred, Deferred]:
        deferred = Deferred(x, _tensor_of(residual), self.weight, self.variance_epsilon)
        return deferred if residual is None else (deferred, deferred)


class _DeferredGate(nn.Module):
    def forward(self, x: Tensor) -> Deferred:
        return Deferred(x, activation=GATE.activation)


class _Block(nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        states, residual = super().forward(*args, **kwargs)
        return states, _tensor_of(residual)


def defer_norms(block: Any) -> None:
    """Both or neither, since the first one's residual goes to the second."""
    block.__class__ = mixed(_Block, block)
    for norm in block.input_layernorm, block.post_attention_layernorm:
        norm.__class__ = mixed(_DeferredNorm, norm)


def defer_gate(block: Any) -> None:
    block.mlp.act_fn = _DeferredGate()
