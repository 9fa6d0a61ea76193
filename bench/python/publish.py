"""Turns the CSV files of the benchmarks into a plot for each suite, and prints their Markdown tables."""

from __future__ import annotations

import argparse
import csv
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from urllib.parse import quote

import matplotlib.style
from matplotlib.figure import Figure

SAME_PROBLEM: tuple[str, ...] = ("deepgemm", "deepgemm_pdl", "torch_scaled_mm", "torch_grouped", "inductor")
SAME_PROBLEM += ("humming", "humming_pdl", "marlin", "vllm")
PEERS = (*SAME_PROBLEM, "cublas_16", "copy")
REQUIRED = ("suite", "op", "dtype", "groups", "m", "n", "k", "us")
GRID_COLUMNS_MAX, LIST_ROWS_MAX = 5, 8

# The plots have no background. These have a contrast of 3.5 or more with both white and near-black.
INK, WIN, LOSS = "#757d87", "#2f81d6", "#d9600f"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "blocksmith",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color"], INK),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
}


@dataclass(frozen=True)
class Result:
    """One race. Times are in microseconds."""

    op: str
    dtype: str
    fast_accum: bool
    groups: int
    m: int
    n: int
    k: int
    us: float
    peers: dict[str, float]
    card: str

    @property
    def rivals(self) -> list[str]:
        """The peers that count: those that take the same activations, else cuBLAS in bf16, else a copy."""
        same = (*SAME_PROBLEM, "cublas_16") if self.dtype.partition(":")[0] in ("bf16", "fp16") else SAME_PROBLEM
        tiers = ([name for name in tier if name in self.peers] for tier in (same, ["cublas_16"], ["copy"]))
        return next(filter(None, tiers), [])

    @property
    def speedup(self) -> float:
        """NaN without a peer."""
        return min((self.peers[name] for name in self.rivals), default=math.nan) / self.us

    @property
    def batch(self) -> str:
        return f"{self.groups} of {self.m}" if self.groups > 1 else str(self.m)

    @property
    def weight(self) -> str:
        return f"{self.n}x{self.k}" if self.n else str(self.k)


@dataclass(frozen=True)
class Suite:
    name: str
    results: list[Result]

    @property
    def raced(self) -> list[Result]:
        return [result for result in self.results if result.rivals]

    @property
    def peers(self) -> list[str]:
        return [name for name in PEERS if any(name in result.peers for result in self.results)]

    @property
    def rivals(self) -> list[str]:
        return [name for name in PEERS if any(name in result.rivals for result in self.results)]

    @property
    def mean(self) -> float:
        return geometric_mean(result.speedup for result in self.raced)

    def kind(self, result: Result) -> str:
        """What sets it apart from the suite's other cases, its shape aside."""
        ops, dtypes = {other.op for other in self.results}, {other.dtype for other in self.results}
        shows_op = len(ops) > 1 and result.op != "scaled_mm"
        return joined(result.op * shows_op, result.dtype * (len(dtypes) > 1), "fast" * result.fast_accum)

    def label(self, result: Result) -> str:
        return joined(self.kind(result), f"{result.batch}x{result.weight}")


def joined(*parts: str) -> str:
    return " ".join(filter(None, parts))


# ---- Reading


def read_time(row: dict[str, str], column: str) -> float:
    time = float(row[column])
    if not 0 < time < math.inf:
        raise ValueError(f"{column} is {row[column]}, which is no time")
    return time


def read_result(row: dict[str, str]) -> Result:
    groups, m, n, k = (int(row[column]) for column in ("groups", "m", "n", "k"))
    peers = {name: read_time(row, name) for name in PEERS if row.get(name)}
    fast_accum, card = bool(int(row.get("fast_accum") or 0)), row.get("card", "")
    return Result(row["op"], row["dtype"], fast_accum, groups, m, n, k, read_time(row, "us"), peers, card)


def read_suites(paths: Iterable[Path]) -> list[Suite]:
    """A case that comes again replaces the earlier one whole, as the times of two races cannot be compared."""
    suites: dict[str, dict[tuple[str, ...], Result]] = {}
    for path in paths:
        with path.open(newline="", encoding="utf-8") as file:
            reader = csv.DictReader(file, restval="")
            if missing := [column for column in REQUIRED if column not in (reader.fieldnames or ())]:
                raise ValueError(f"{path} has no column {', '.join(missing)}")
            for row in reader:
                key = tuple(row.get(column, "") for column in (*REQUIRED[:-1], "fast_accum", "top_k", "problem"))
                try:
                    suites.setdefault(row["suite"], {})[key] = read_result(row)
                except ValueError as error:
                    raise ValueError(f"{path}:{reader.line_num}: {error}") from None
    return [Suite(name, list(results.values())) for name, results in suites.items()]


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


# ---- Plots


def plot(suite: Suite, path: Path) -> None:
    """A bar for each case, from 1 to its speed-up."""
    speedups = [result.speedup for result in suite.raced]
    rows, colours = range(len(speedups)), [LOSS if speedup < 1 else WIN for speedup in speedups]
    low, high = min(1, *speedups), max(1, *speedups)
    margin = 0.12 * max(high - low, 0.1)
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(4.5, 0.18 * (len(rows) + 0.4)))
        axes = figure.add_axes((0, 0, 1, 1), yticks=[])
        axes.set(xlim=(low - (margin if low < 1 else margin / 4), high + margin), ylim=(len(rows) - 0.3, -0.7))
        axes.hlines(rows, 1, speedups, colors=colours, linewidth=9)
        axes.axvline(1, color=INK, linewidth=1)
        for row, result, speedup, colour in zip(rows, suite.raced, speedups, colours, strict=True):
            label = printable(suite.label(result))
            axes.text(-0.01, row, label, ha="right", va="center", transform=axes.get_yaxis_transform())
            side, gap = ("right", -margin / 10) if speedup < 1 else ("left", margin / 10)
            axes.text(speedup + gap, row, f"{speedup:.2f}", ha=side, va="center", color=colour)
        axes.set_title(printable(f"{suite.name}: {suite.mean:.2f}x"), loc="left", fontsize=10, fontweight="bold")
        fastest = "the fastest of\n" if len(suite.rivals) > 1 else ""
        axes.set_xlabel(f"Speed-up over {fastest}{', '.join(suite.rivals)}")
        figure.savefig(path, format="svg", transparent=True, bbox_inches="tight", metadata={"Date": None})


# ---- Markdown


def escaped(text: str) -> str:
    """An underscore between letters or digits means nothing in Markdown, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)", r"\\\g<0>", printable(text))


def names(peers: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f"`{name}`" for name in peers)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])


def time_text(us: float | None) -> str:
    """To three digits, or to the microsecond."""
    return "-" if us is None else f"{us:.{2 if us < 9.995 else 1 if us < 99.95 else 0}f}"


def speedup_text(result: Result) -> str:
    return "-" if not result.rivals else f"**{result.speedup:.2f}**" if result.speedup < 1 else f"{result.speedup:.2f}"


def times(suite: Suite, result: Result) -> list[str]:
    return [time_text(result.us), *(time_text(result.peers.get(name)) for name in suite.peers)]


def summary_row(suite: Suite) -> list[str]:
    if not suite.raced:
        return [escaped(suite.name), "none", "-", "-", "-", "-"]
    worst = min(suite.raced, key=lambda result: result.speedup)
    losses = sum(result.speedup < 1 for result in suite.raced)
    unraced = len(suite.results) - len(suite.raced)
    return [
        escaped(suite.name),
        names(suite.rivals),
        f"{suite.mean:.2f}",
        f"{max(result.speedup for result in suite.raced):.2f}",
        f"{worst.speedup:.2f} at {escaped(suite.label(worst))}",
        f"{losses} of {len(suite.raced)}" + (f"; {unraced} had no peer" if unraced else ""),
    ]


def as_list(suite: Suite) -> str:
    header = ["Case", "Ours, µs", *(f"`{name}`" for name in suite.peers), "Speed-up"]
    return table(header, ([escaped(suite.label(r)), *times(suite, r), speedup_text(r)] for r in suite.results))


def as_grid(suite: Suite, corner: str, place: Callable[[Result], tuple[str, str]]) -> str | None:
    """With each case in the row and column that `place` names, unless that is wide, sparse or ambiguous."""
    cells = {place(result): f"{speedup_text(result)} ({' / '.join(times(suite, result))})" for result in suite.results}
    rows, columns = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
    is_full = len(suite.results) == len(cells) >= 0.75 * len(rows) * len(columns)
    if not is_full or not 1 < len(columns) <= GRID_COLUMNS_MAX:
        return None
    body = ([escaped(row), *(cells.get((row, column), "") for column in columns)] for row in rows)
    legend = f"Speed-up (µs: ours / {names(suite.peers, ' / ')})"
    return f"{legend}\n\n{table([corner, *map(escaped, columns)], body)}"


def cases_table(suite: Suite) -> str:
    """In the layout with the fewest lines."""

    def by_batch(result: Result) -> tuple[str, str]:
        column = f"{result.batch} rows" if result.groups > 1 else f"M={result.m}"
        return joined(suite.kind(result), result.weight), column

    def by_kind(result: Result) -> tuple[str, str]:
        groups = f"({result.groups} groups)" if result.groups > 1 else ""
        return f"{result.m}x{result.weight}", joined(suite.kind(result), groups)

    has_grid = len(suite.results) > LIST_ROWS_MAX and suite.raced
    grids = [as_grid(suite, "NxK", by_batch), as_grid(suite, "MxNxK", by_kind)] if has_grid else []
    return min([as_list(suite), *filter(None, grids)], key=lambda layout: layout.count("\n"))


def publish(suites: Sequence[Suite], folder: Path) -> str:
    """Writes the plots, and gives the text of a page that lies beside their folder."""
    folder.mkdir(parents=True, exist_ok=True)
    cards = sorted({result.card for suite in suites for result in suite.results} - {""})
    blocks = [f"Measured on: {escaped('; '.join(cards))}."] if cards else []
    blocks.append(table(["Suite", "Peers", "Speed-up", "Best", "Worst", "Losses"], map(summary_row, suites)))
    for suite in suites:
        blocks.append(f"### {escaped(suite.name)}")
        if suite.raced:
            name = f"{quote(suite.name, safe='')}.svg"
            plot(suite, folder / name)
            blocks.append(f"![Speed-ups in {escaped(suite.name)}]({quote(f'{folder.resolve().name}/{name}')})")
        blocks.append(cases_table(suite))
    return "\n\n".join(blocks)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=Path, metavar="CSV", help="a later file's cases replace an earlier's"
    )
    parser.add_argument("--plots", type=Path, required=True, metavar="FOLDER", help="beside the page that shows them")
    arguments = parser.parse_args(argv)
    try:
        suites = read_suites(arguments.results)
        if not suites:
            raise ValueError("the files hold no result")
        print(publish(suites, arguments.plots))
    except (OSError, ValueError, csv.Error) as error:
        print(f"publish.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
