"""The op that serves an engine's linear layer, and the loading of all its kernels before the engine starts."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from .. import _cache, _native
from .._cache import Problem
from .._formats import FLOAT_NAMES
from .._layer import Layer
from .._linear_op import linear as linear_op
from .._op import Op, Run
from .._weights import repacking
from .parameters import Unservable

ROWS_MAX = 16384  # a larger batch goes in pieces
HEAD_ROWS_MAX = 1024  # a head sees one token of each request, and `--model` plans for this many
_UNQUANTIZED_ROWS_MAX = 64  # beyond it, cuBLAS is about as fast in 16 bits
_ALIGNMENT = 16  # bytes
_HOPPER = 9, 0
_TUNED_ORIGINS = 1, 2  # BSM_ORIGIN_EXACT and BSM_ORIGIN_NEAREST_M


def check_card(device: torch.device) -> None:
    if torch.cuda.get_device_capability(device) != _HOPPER:
        raise Unservable("we claim no speed on this card; BLOCKSMITH_PLUGIN=force takes it anyway")


def leaves_many_rows(format: str, batch_invariant: bool) -> bool:
    return format in FLOAT_NAMES.values() and not batch_invariant


def rows_to_load(format: str, batch_limit: int, batch_invariant: bool) -> int:
    limit = _UNQUANTIZED_ROWS_MAX if leaves_many_rows(format, batch_invariant) else ROWS_MAX
    return _cache.range_of(min(batch_limit, limit))[1]


def load_all(problems: list[Problem], device: torch.device) -> bool:
    """Compiles on all cores, and says whether every kernel was tuned."""

    def load_one(problem: Problem) -> bool:
        loaded = _cache.load(problem, device)
        assert loaded
        first, last = _cache.range_of(problem.m)
        if problem.op == "moe":  # whose GEMMs count the rows that reach this rank
            first, last = 1, last * int(problem.options["top_k"])
        parts = _native.describe(loaded[0], problem.m)
        return all(origin in _TUNED_ORIGINS and first <= tuned_m < 2 * last for _, origin, tuned_m in parts)

    with ThreadPoolExecutor() as pool:
        return all(list(pool.map(load_one, problems)))


def batch_sizes(max_rows: int) -> list[int]:
    """One of each range in which kernels are loaded."""
    return [1 << power for power in range(3, max_rows.bit_length())]


def load(layer: Layer, max_rows: int, device: torch.device) -> bool:
    """Loads the kernels for every M up to max_rows."""
    if layer.k * layer.input_format.element.itemsize % _ALIGNMENT:
        raise Unservable(f"its rows are no multiple of {_ALIGNMENT} bytes")
    problems = [problem for m in batch_sizes(max_rows) for problem in (layer.product(m), layer.quantizer(m)) if problem]
    if layer.is_packed:
        problems += [repacking(op, layer.format, layer.n, layer.k, layer.has_zero_points) for op in ("pack", "unpack")]
    return load_all(problems, device)


def _plan_few_rows(*_: Any) -> Run:
    def run(input: Tensor, weight: Tensor, bias: Tensor | None, max_rows: int, _: None) -> Any:
        if input.size(0) > max_rows:
            return nn.functional.linear(input, weight, bias)  # as the engine would
        format = FLOAT_NAMES[weight.dtype]
        options = format, input.dtype, True, False, False, 0, False, None, False
        return linear_op.run(input, weight, None, bias, None, None, *options, None)

    return run


# The choice by M lies inside an op, since the engines trace a model once for every M.
linear_for_few_rows = Op(
    "linear_for_few_rows",
    "Tensor input, Tensor weight, Tensor? bias, SymInt max_rows",
    _plan_few_rows,
    lambda input, weight, *_: input.new_empty((input.size(0), weight.size(0))),
    any_rows=1,
)
