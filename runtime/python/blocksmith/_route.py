"""The router of a mixture of experts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _cuda
from ._cache import Problem
from ._formats import FLOAT_NAMES
from ._kernel import Kernel
from ._op import Op, Run
from ._views import View, check_dimensions, check_dtype, matrix, vectors


def route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    expert_groups: int = 0,
    top_groups: int = 0,
    renormalize: bool = False,
    routed_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The int32 ids and the float32 weights of each token's best experts, best first, from logits [tokens, experts].

    Ties go to the lowest id, and a NaN ranks last.

    Args:
        scoring: "softmax", "sigmoid" or "sqrt_softplus".
        bias: float32 [experts], which is added to the scores for choosing but not for weighing.
        expert_groups, top_groups: Choose only among the best few of so many equal groups. With a bias a group counts by
            its best two experts, and else by its best.
        renormalize: Divide a token's weights by their sum, before routed_scale multiplies them.
    """
    ids, weights = _op(
        logits, bias, top_k, scoring, expert_groups, top_groups, renormalize, float(routed_scale), None, None
    )
    return ids, weights


def _plan(
    logits: Tensor,
    bias: Tensor | None,
    top_k: int,
    scoring: str,
    groups: int,
    top_groups: int,
    renormalize: bool,
    scale: float,
    *given: Any,
) -> Run:
    check_dimensions("logits", logits, 2)
    check_dtype("logits", logits, *FLOAT_NAMES)
    if not scale or any(output is not None for output in given):
        raise ValueError("routed_scale must not be 0, and route takes no out")
    a, (m, experts), index = matrix("logits", logits), logits.shape, logits.device.index
    if a.layout != "row":
        return lambda logits, *rest: _op.run(logits.contiguous(), *rest)
    chosen = View("out", rows=m, columns=top_k, row_stride=top_k)
    views: dict[str, View | None] = {"a": a, "d": chosen, "expert_ids": chosen}
    if bias is not None:
        check_dtype("bias", bias, torch.float32)
        views["c"] = vectors("bias", bias, None, experts)
    options: dict[str, str | int] = {"input": FLOAT_NAMES[logits.dtype], "bias": "" if bias is None else "vector"}
    options |= {"top_k": top_k, "scoring": scoring, "renormalize": int(renormalize)}
    options |= {"expert_groups": groups, "top_groups": top_groups}
    kernel = Kernel(Problem("route", "bf16", m, 0, experts, options), logits.device, views, routed_scale=scale)

    def run(logits: Tensor, bias: Tensor | None, *_: Any) -> list[Tensor]:
        ids, weights = (_cuda.empty((m, top_k), (top_k, 1), dtype, index) for dtype in (torch.int32, torch.float32))
        if m:
            kernel.launch(logits, None, weights, c=bias, expert_ids=ids)
        return [ids if kernel.call else ids.zero_(), weights]

    return run


_op: Op = Op(
    "route",
    "Tensor logits, Tensor? bias, SymInt top_k, str scoring, SymInt expert_groups, SymInt top_groups, "
    "bool renormalize, float routed_scale",
    _plan,
    lambda logits, _, top_k, *rest: [
        logits.new_empty((logits.size(0), top_k), dtype=each) for each in (torch.int32, torch.float32)
    ],
    outputs=("ids", "weights"),
)
