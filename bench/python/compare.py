"""Times blocksmith beside PyTorch's GEMMs, Inductor, DeepGEMM and Humming, and writes the benchmark's CSV."""

import argparse
import csv
import sys
import time
from pathlib import Path

import torch
from cases import Case, Problem
from contenders import PEERS
from race import Call, race

import blocksmith

SUITES = Path(__file__).parents[1] / "suites"
COLUMNS = ["op", "dtype", "groups", "m", "n", "k", "fast_accum", "us", *PEERS, "tuning_s", "inductor_tuning_s"]
ERROR_MAX = 2**-7
CYCLED_BYTES = 250e6  # five times L2, so that weights come from memory


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="the name of a file in bench/suites")
    parser.add_argument("--problem", action="append", default=[], help="a whole problem, as the listings print it")
    parser.add_argument("--cache", default="bench.db")
    parser.add_argument("--level", help="by default, the pruned search of `blocksmith tune`")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("-o", "--output", type=argparse.FileType("w"), default=sys.stdout)
    arguments = parser.parse_args()
    if not arguments.suites and not arguments.problem:
        parser.error("name a suite or a --problem")
    return arguments


def note(problem: str, message: object) -> None:
    print(f"{problem}: {message}", file=sys.stderr)


def peer_calls(text: str, name: str, cases: list[Case], row: dict[str, object]) -> list[Call]:
    """One for each case, or none if the peer does not compute the problem, is missing or refuses it."""
    try:
        first = PEERS[name](cases[0])
        if first is None:
            return []
        start = time.perf_counter()
        result = first()
        if name == "inductor":
            row["inductor_tuning_s"] = round(time.perf_counter() - start, 1)
        assert isinstance(result, torch.Tensor)
        if not (error := cases[0].error_of(result)) <= ERROR_MAX:
            note(text, f"{name} is off by {error:.2g}")
        return [first, *(call for case in cases[1:] if (call := PEERS[name](case)))]
    except Exception as error:  # a peer may fail in any way
        note(text, f"no time for {name}: {error!r:.300}")
        return []


def compare(text: str, device: str) -> dict[str, object]:
    p = Problem.parse(text)
    cases = [Case(p, device)]
    cases += [Case(p, device) for _ in range(min(255, int(CYCLED_BYTES / cases[0].bytes)))]
    result = cases[0].ours()()
    assert isinstance(result, torch.Tensor)
    if not (error := cases[0].error_of(result)) <= ERROR_MAX:
        raise RuntimeError(f"blocksmith is off by {error:.2g}")

    row: dict[str, object] = {"op": p.op, "dtype": p.dtype, "groups": p.groups, "m": p.rows_per_group, "n": p.n}
    row |= {"k": p.k, "fast_accum": int("fast_accum" in p.options)}
    torch.compiler.reset()
    contenders = {"us": [case.ours() for case in cases]} | {name: peer_calls(text, name, cases, row) for name in PEERS}
    least_calls = 6 if 2 * sum(p.counts) * p.n * p.k > 1e11 else 32
    times = race({name: calls * -(-least_calls // len(calls)) for name, calls in contenders.items() if calls})
    return row | {name: round(us, 2) for name, us in times.items()}


@torch.no_grad()
def main() -> int:
    arguments = parse_arguments()
    problems = [*(SUITES / f"{suite}.lua" for suite in arguments.suites), *arguments.problem]
    tuned = blocksmith.tune(problems, cache=arguments.cache, level=arguments.level)
    writer = csv.DictWriter(arguments.output, COLUMNS)
    writer.writeheader()
    failures = 0
    for winner in tuned:
        try:
            row = compare(winner["problem"], arguments.device)
            writer.writerow(row | {"tuning_s": "" if winner["resumed"] else winner["seconds"]})
            arguments.output.flush()
        except (RuntimeError, ValueError) as error:
            note(winner["problem"], error)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
