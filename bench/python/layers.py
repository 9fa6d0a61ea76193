"""Times whole MLP and expert layers beside their peers, each behind a plain kernel, and writes the benchmark's CSV."""

import argparse
import csv
import multiprocessing
import os
import re
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

import torch
from compare import Row, card_name, note
from layer_cases import SUITES, LayerCase, Shape, Weights, cases_of, problem_text
from layer_peers import PEERS
from race import CYCLED_BYTES, Call, race

import blocksmith

# `vllm` is the faster of its two layers.
COLUMNS = ["suite", "op", "dtype", "groups", "top_k", "m", "n", "k", "us", *PEERS, "vllm", "note", "problem", "card"]
ERROR_MAX = 0.08  # FP8 activations alone cost about 0.04


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--match", default="", help="a pattern that a case's problem must contain")
    parser.add_argument("--cache", default="bench.db")
    parser.add_argument("--level", help="by default, the pruned search of `blocksmith tune`")
    parser.add_argument("--no-tune", action="store_true", help="time what the cache holds")
    parser.add_argument("--cycled-bytes", type=float, default=CYCLED_BYTES, help="of all the sets of inputs")
    parser.add_argument("--skip-peer", action="append", default=[], choices=PEERS, help="may be repeated")
    jobs = min(9, len(os.sched_getaffinity(0)))
    parser.add_argument("--jobs", type=int, default=jobs, help="processes that compile the peers' kernels; 0 for none")
    parser.add_argument("-o", "--output", type=argparse.FileType("w"), default=sys.stdout)
    return parser.parse_args()


@torch.no_grad()
def call_once(shape: Shape, batches: list[int], peers: list[str]) -> None:
    weights = Weights(shape, "cuda")
    for case in (LayerCase(weights, tokens) for tokens in batches):
        for name in peers:
            with suppress(Exception):  # it comes again in the race, which reports it
                if call := PEERS[name](case):
                    call()
    torch.cuda.synchronize()


def precompile(wanted: dict[Shape, dict[int, str]], peers: list[str], jobs: int) -> None:
    """The peers compile each new shape for seconds, one at a time, and keep the cubins on disk."""
    with suppress(BrokenExecutor), ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for shape, batches in wanted.items():
            pool.submit(call_once, shape, list(batches), peers)


def peer_calls(name: str, cases: list[LayerCase], row: Row) -> list[Call]:
    try:
        calls = [call for case in cases if (call := PEERS[name](case))]
        result = calls[0]() if calls else None
        if isinstance(result, torch.Tensor) and not (error := cases[0].error_of(result)) <= ERROR_MAX:
            raise RuntimeError(f"it is off by {error:.2g}")
        return calls
    except Exception as error:  # a peer may fail in any way
        note(row, f"no time for {name}: {error!r:.300}")
        return []


def compare(weights: list[Weights], tokens: int, peers: list[str], cycled_bytes: float) -> Row:
    shape, cases = weights[0].shape, cases_of(weights, tokens, cycled_bytes)
    row: Row = {"problem": problem_text(shape, tokens), "op": "moe" if shape.top_k else "mlp", "dtype": shape.dtype}
    row |= {"groups": shape.experts, "top_k": shape.top_k, "m": tokens, "n": shape.inner, "k": shape.hidden}
    result = cases[0].ours()()
    assert isinstance(result, torch.Tensor)
    if not (error := cases[0].error_of(result)) <= ERROR_MAX:
        raise RuntimeError(f"blocksmith is off by {error:.2g}")
    contenders = {"us": [case.ours() for case in cases]} | {name: peer_calls(name, cases, row) for name in peers}
    least_calls = 32 if tokens <= 128 else 6
    times = race(
        {name: calls * -(-least_calls // len(calls)) for name, calls in contenders.items() if calls}, "serving"
    )
    if of_vllm := [us for name, us in times.items() if name.startswith("vllm")]:
        times["vllm"] = min(of_vllm)
    return row | {name: round(us, 2) for name, us in times.items()}


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    wanted: dict[Shape, dict[int, str]] = {}  # the suite of each batch
    for suite in arguments.suites:
        for shape, tokens in ((shape, tokens) for shape in SUITES[suite][0] for tokens in SUITES[suite][1]):
            if re.search(arguments.match, problem_text(shape, tokens)):
                wanted.setdefault(shape, {})[tokens] = suite
    if arguments.no_tune:
        blocksmith.use_cache(arguments.cache)
    else:
        texts = [problem_text(shape, tokens) for shape, batches in wanted.items() for tokens in batches]
        blocksmith.tune(texts, cache=arguments.cache, level=arguments.level)
    peers = [name for name in PEERS if name not in arguments.skip_peer]
    if arguments.jobs:
        precompile(wanted, peers, arguments.jobs)

    writer = csv.DictWriter(arguments.output, COLUMNS)
    writer.writeheader()
    for shape, batches in wanted.items():
        weights = [Weights(shape, "cuda")]
        for tokens, suite in batches.items():
            row = compare(weights, tokens, peers, arguments.cycled_bytes)
            writer.writerow(row | {"suite": suite, "card": card_name("cuda")})
            arguments.output.flush()


if __name__ == "__main__":
    main()
