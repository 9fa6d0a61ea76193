"""The cases of the layer suites: their tensors, blocksmith's layer on them, and a reference in fp32."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from cases import Operand
from race import Call
from torch import Tensor, nn

import blocksmith
from blocksmith._formats import operand_formats

EPSILON = 1e-6
CHECKED_TOKENS = 4


@dataclass(frozen=True)
class Shape:
    """An MLP, unless it has a top_k."""

    dtype: str
    inner: int
    hidden: int
    experts: int = 1
    top_k: int = 0


# DeepSeek-V3's shared expert, Llama-70B at TP 8, Qwen3-32B at TP 4, and Llama-8B
_MLPS = [
    Shape(dtype, *sides)
    for dtype in ("bf16", "fp8-block")
    for sides in [(2048, 7168), (3584, 8192), (6400, 5120), (14336, 4096)]
]
_MOES = [
    Shape("bf16", 7168, 4096, 8, 2),  # Mixtral-8x7B at TP 2
    Shape("bf16", 768, 2048, 128, 8),  # Qwen3-30B-A3B
    Shape("bf16:int4-g128", 256, 7168, 384, 8),  # Kimi K2.5 at TP 8
    Shape("bf16:mxfp4", 2880, 2880, 32, 4),  # gpt-oss-20b
    Shape("bf16:nvfp4", 1536, 4096, 128, 8),  # Qwen3-235B
    Shape("fp8-block", 384, 4096, 128, 8),  # the same at TP 4
    Shape("fp8-block", 768, 2048, 128, 8),
    Shape("fp8-block", 256, 7168, 256, 8),  # DeepSeek-V3 at TP 8
    Shape("fp8-block", 512, 2048, 512, 10),  # Qwen3-Next
]
SUITES = {
    "mlp-decode": (_MLPS, (1, 16, 128)),
    "mlp-prefill": (_MLPS, (1024, 8192)),
    "moe-decode": (_MOES, (1, 8, 64)),
    "moe-prefill": (_MOES, (1024, 8192)),
}


def problem_text(shape: Shape, tokens: int) -> str:
    layout = " b_layout=packed" if ":" in shape.dtype else ""
    op, options = (
        ("moe", f"groups={shape.experts} top_k={shape.top_k}") if shape.top_k else ("mlp", "norm=rms residual=1")
    )
    return f"{op} {shape.dtype} {tokens}x{shape.inner}x{shape.hidden} constant_b=1 {options}{layout}"


class Weights:
    """A layer's, with the gates before the ups."""

    def __init__(self, shape: Shape, device: str) -> None:
        format, stack = operand_formats(shape.dtype)[1], (shape.experts,) * bool(shape.top_k)
        self.shape, self.of_peers = shape, dict[str, Any]()
        self.gate_up = Operand(format, "", device, *stack, 2 * shape.inner, shape.hidden)
        self.down = Operand(format, "", device, *stack, shape.hidden, shape.inner)
        self.norm = torch.full((shape.hidden,), shape.hidden**-0.5, dtype=torch.bfloat16, device=device)

    @property
    def bytes(self) -> int:
        return sum(x.nbytes for each in (self.gate_up, self.down) for x in (each.data, each.scales) if x is not None)

    def _linear(self, weight: Operand) -> blocksmith.Linear | nn.Linear:
        if weight.scales is not None:
            return blocksmith.Linear(weight.data, weight.scales, self.shape.dtype)
        layer = nn.Linear(weight.data.size(1), weight.data.size(0), bias=False, device="meta")
        layer.weight = nn.Parameter(weight.data, requires_grad=False)
        return layer

    @cached_property
    def ours(self) -> nn.Module:
        if self.shape.top_k:
            first, second = (
                blocksmith.ExpertWeights(x.data, x.scales, self.shape.dtype) for x in (self.gate_up, self.down)
            )
            return blocksmith.Experts(first, second, constant_weight=True)
        return blocksmith.MLP(
            self._linear(self.gate_up),
            self._linear(self.down),
            norm_weight=self.norm,
            epsilon=EPSILON,
            constant_weight=True,
        )

    def through(self, x: Tensor, expert: int = 0) -> Tensor:
        gate, up = (x @ self.gate_up.values(expert).t()).chunk(2, -1)
        return (nn.functional.silu(gate) * up) @ self.down.values(expert).t()


class LayerCase:
    """One set of inputs. A token's experts are the best of normal logits."""

    def __init__(self, weights: Weights, tokens: int) -> None:
        shape, device = weights.shape, weights.norm.device
        self.weights, self.shape, self.tokens = weights, shape, tokens
        self.x = torch.randn(tokens, shape.hidden, dtype=torch.bfloat16, device=device)
        if shape.top_k:
            self.x *= weights.norm
            logits, ids = torch.randn(tokens, shape.experts, device=device).topk(shape.top_k)
            self.ids, self.shares = ids.int(), logits.softmax(1)
        else:
            self.residual = torch.randn_like(self.x)

    @cached_property
    def touched_bytes(self) -> int:
        return self.weights.bytes // self.shape.experts * (len(self.ids.unique()) if self.shape.top_k else 1)

    def ours(self) -> Call:
        if self.shape.top_k:
            return partial(self.weights.ours, self.x, self.ids, self.shares)
        return lambda: self.weights.ours(self.x, self.residual)[0]

    @cached_property
    def _expected(self) -> Tensor:
        x = self.x[-CHECKED_TOKENS:].float()
        if not self.shape.top_k:
            total = x + self.residual[-CHECKED_TOKENS:]
            return self.weights.through(
                nn.functional.rms_norm(total, total.shape[1:], self.weights.norm.float(), EPSILON)
            )
        choices = zip(x, self.ids[-CHECKED_TOKENS:].tolist(), self.shares[-CHECKED_TOKENS:], strict=True)
        return torch.stack(
            [
                shares @ torch.stack([self.weights.through(token, each) for each in ids])
                for token, ids, shares in choices
            ]
        )

    def error_of(self, result: Tensor) -> float:
        """Against activations that are never rounded."""
        return float((result[-CHECKED_TOKENS:] - self._expected).norm() / self._expected.norm())


def cases_of(weights: list[Weights], tokens: int, cycled_bytes: float) -> list[LayerCase]:
    """Enough to cycle through memory. Experts keep their weights and change their routing; an MLP adds to `weights`."""
    cases = [LayerCase(weights[0], tokens)]
    count = math.ceil(cycled_bytes / cases[0].touched_bytes)
    if weights[0].shape.top_k:
        return cases + [LayerCase(weights[0], tokens) for _ in range(max(count, 32 if tokens <= 64 else 2) - 1)]
    weights += [Weights(weights[0].shape, str(cases[0].x.device)) for _ in range(count - len(weights))]
    return cases + [LayerCase(each, tokens) for each in weights[1:]]
