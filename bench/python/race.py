"""Timing by the method of docs/benchmarks.md: a CUDA graph for each contender, replayed in shuffled turns."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence

import torch

Call = Callable[[], object]

ROUNDS = 11
CYCLED_BYTES = 250e6  # five times L2, so that weights come from memory
_PLAIN = "the plain kernel"


def capture(calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
    for call in dict.fromkeys(calls):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return graph


def race(contenders: Mapping[str, Sequence[Call]], timing: str = "back-to-back") -> dict[str, float]:
    """The median time of one call of each contender, in microseconds.

    With `timing="serving"` a plain kernel runs before each call, and its own time is taken off.
    """
    if timing == "back-to-back":
        return _median_times(contenders)
    plain = torch.zeros(16, 4096, dtype=torch.bfloat16, device="cuda").neg_
    spaced = {name: [step for call in calls for step in (plain, call)] for name, calls in contenders.items()}
    times = _median_times({**spaced, _PLAIN: [plain] * max(map(len, spaced.values()))})
    return {name: 2 * times[name] - times[_PLAIN] for name in contenders}


def _median_times(contenders: Mapping[str, Sequence[Call]]) -> dict[str, float]:
    return race_graphs({name: (capture(calls), len(calls)) for name, calls in contenders.items()})


def race_graphs(contenders: Mapping[str, tuple[torch.cuda.CUDAGraph, int]]) -> dict[str, float]:
    """Each comes with the number of calls in it."""
    graphs = [*contenders.items()]
    times: dict[str, list[float]] = {name: [] for name in contenders}
    chance = random.Random(0)
    for _ in range(ROUNDS):
        chance.shuffle(graphs)
        for name, (graph, calls) in graphs:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(1e3 * start.elapsed_time(end) / calls)
    return {name: statistics.median(samples) for name, samples in times.items()}
