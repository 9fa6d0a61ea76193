"""Times blocksmith beside PyTorch's GEMMs, Inductor, DeepGEMM and the 4-bit kernels, and writes the benchmark's CSV."""

import argparse
import csv
import importlib.util
import logging
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path

import torch
from cases import Case, Problem
from contenders import PEERS
from race import CYCLED_BYTES, Call, race

import blocksmith
from blocksmith import _tune

SUITES = {
    path.stem: path for folder in ("suites", "serving") for path in Path(__file__).parents[1].glob(f"{folder}/*.lua")
}
COLUMNS = ["suite", "op", "dtype", "groups", "m", "n", "k", "fast_accum", "us", *PEERS]
COLUMNS += ["tuning_s", "inductor_tuning_s", "config", "note", "problem", "card"]
# Their columns, their package, and a pattern for the dtypes that they take.
COMPILING_PEERS = (
    (["deepgemm", "deepgemm_pdl"], "deep_gemm", "fp8-block"),
    (["humming", "humming_pdl"], "humming", ".*:.*4.*"),
)
ERROR_MAX = 2**-7

Row = dict[str, object]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help="the name of a file in bench/suites or bench/serving"
    )
    parser.add_argument("--problem", action="append", default=[], help="a whole problem, as the listings print it")
    parser.add_argument("--cache", default="bench.db")
    parser.add_argument("--level", help="by default, the pruned search of `blocksmith tune`")
    parser.add_argument("--no-tune", action="store_true", help="time what the cache holds")
    parser.add_argument("--cycled-bytes", type=float, default=CYCLED_BYTES, help="of all the sets of inputs")
    parser.add_argument("--skip-peer", action="append", default=[], choices=PEERS, help="may be repeated")
    jobs = min(12, len(os.sched_getaffinity(0)))
    parser.add_argument("--jobs", type=int, default=jobs, help="processes that compile the peers' kernels; 0 for none")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("-o", "--output", type=argparse.FileType("w"), default=sys.stdout)
    arguments = parser.parse_args()
    if not arguments.suites and not arguments.problem:
        parser.error("name a suite or a --problem")
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; there are {', '.join(sorted(SUITES))}")
    return arguments


def list_problems(suites: Iterable[str], texts: Iterable[str]) -> list[tuple[str, str]]:
    """Each problem's suite and canonical text."""
    sources = [(suite, f"--sweep={SUITES[suite]}") for suite in suites]
    sources += [("custom", f"--problem={text}") for text in texts]
    flags = ["--arch", "sm_90a", "--level", "0"]  # only the problems are wanted, which are the same on every card
    listed = ((suite, row["problem"]) for suite, source in sources for row in _tune.run(["space", source, *flags]))
    return list(dict.fromkeys(listed))


def timing_of(suite: str) -> str:
    return "serving" if suite in SUITES and SUITES[suite].parent.name == "serving" else "back-to-back"


def note(row: Row, message: str) -> None:
    print(f"{row['problem']}: {message}", file=sys.stderr)
    row["note"] = f"{row['note']}; {message}" if "note" in row else message


def call_once(peers: list[str], text: str, device: str) -> None:
    case = Case(Problem.parse(text), device)
    for call in filter(None, (PEERS[name](case) for name in peers)):
        call()


def precompile(peers: list[str], package: str, texts: list[str], device: str, jobs: int) -> None:
    """For a peer that compiles each new shape for seconds, one at a time, and keeps the cubins on disk."""
    if jobs < 1 or not texts or not peers or not importlib.util.find_spec(package):
        return
    spawn = multiprocessing.get_context("spawn")
    # A failure here comes again in the race, which reports it.
    with suppress(BrokenExecutor), ProcessPoolExecutor(min(jobs, len(texts)), spawn) as pool:
        for text in texts:
            pool.submit(call_once, peers, text, device)


@contextmanager
def noting_kernel(row: Row) -> Iterator[None]:
    """Takes the config from the package's log, which tells what really ran."""
    log, handler = logging.getLogger("blocksmith"), BufferingHandler(sys.maxsize)
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        with blocksmith.record():  # so that a problem that has run before is logged again
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    for record in handler.buffer:
        if found := re.fullmatch(rf"{row['op']} .* runs (.*) \((.*)\)", record.getMessage()):
            row["config"] = found[1]
            if not found[2].startswith("exact"):
                note(row, f"not tuned ({found[2]})")


def peer_calls(name: str, cases: list[Case], row: Row) -> list[Call]:
    """One for each case, or none if the peer does not compute the problem, is missing or refuses it."""
    try:
        first = PEERS[name](cases[0])
        if first is None:
            return []
        start = time.perf_counter()
        result = first()
        if name == "inductor":
            row["inductor_tuning_s"] = round(time.perf_counter() - start, 1)
        if isinstance(result, torch.Tensor) and not (error := cases[0].error_of(result)) <= ERROR_MAX:
            note(row, f"{name} is off by {error:.2g}")
        return [first, *(call for case in cases[1:] if (call := PEERS[name](case)))]
    except Exception as error:  # a peer may fail in any way
        note(row, f"no time for {name}: {error!r:.300}")
        return []


def compare(text: str, device: str, peers: list[str], timing: str, cycled_bytes: float) -> Row:
    p = Problem.parse(text)
    row: Row = {"problem": text, "op": p.op, "dtype": p.dtype, "groups": p.groups, "m": p.rows_per_group, "n": p.n}
    row |= {"k": p.k, "fast_accum": int("fast_accum" in p.options)}
    cases = [Case(p, device)]
    cases += [Case(p, device) for _ in range(min(255, int(cycled_bytes / cases[0].bytes)))]
    with noting_kernel(row):
        result = cases[0].ours()()
    assert isinstance(result, torch.Tensor)
    if not (error := cases[0].error_of(result)) <= ERROR_MAX:
        raise RuntimeError(f"blocksmith is off by {error:.2g}")

    if p.op in ("mm", "quantize"):
        torch.compiler.reset()  # or Inductor's function would reach its limit of shapes, and run eagerly
    contenders = {"us": [case.ours() for case in cases]} | {name: peer_calls(name, cases, row) for name in peers}
    is_long = cases[0].bytes > 300e6 if p.op == "quantize" else 2 * sum(p.counts) * p.n * p.k > 1e11
    least_calls = 6 if is_long else 32
    times = race({name: calls * -(-least_calls // len(calls)) for name, calls in contenders.items() if calls}, timing)
    return row | {name: round(us, 2) for name, us in times.items()}


def card_name(device: str) -> str:
    """As `./run bench` writes it."""
    if torch.device(device).type != "cuda":
        return device
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} ({card.multi_processor_count} SMs)"


@torch.no_grad()
def main() -> int:
    arguments = parse_arguments()
    problems = list_problems(arguments.suites, arguments.problem)
    texts = list(dict.fromkeys(text for _, text in problems))
    peers = [name for name in PEERS if name not in arguments.skip_peer]
    tuning_s: dict[str, object] = {}
    if arguments.no_tune:
        blocksmith.use_cache(arguments.cache)
    else:
        for timing in dict.fromkeys(timing_of(suite) for suite, _ in problems):
            some = [text for suite, text in problems if timing_of(suite) == timing]
            winners = blocksmith.tune(some, cache=arguments.cache, level=arguments.level, flags=[f"--timing={timing}"])
            tuning_s |= {winner["problem"]: winner["seconds"] for winner in winners if not winner["resumed"]}
    for names, package, dtype in COMPILING_PEERS:
        some = [text for text in texts if re.fullmatch(dtype, text.split()[1])]
        precompile([name for name in names if name in peers], package, some, arguments.device, arguments.jobs)

    writer = csv.DictWriter(arguments.output, COLUMNS)
    writer.writeheader()
    card, failures = card_name(arguments.device), 0
    for suite, text in problems:
        try:
            row = compare(text, arguments.device, peers, timing_of(suite), arguments.cycled_bytes)
        except Exception as error:  # the other problems are still worth their times
            print(f"{text}: {error!r}", file=sys.stderr)
            failures += 1
            continue
        writer.writerow(row | {"suite": suite, "tuning_s": tuning_s.get(text), "card": card})
        arguments.output.flush()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
