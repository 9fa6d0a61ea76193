"""Draws the README's plot from docs/performance.md's tables for vLLM, and from the layers in docs/performance.csv."""

import argparse
import re
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from publish import INK, STYLE, WIN, read_suites

LAYERS = {
    "mlp-decode": "MLP, decode",
    "mlp-prefill": "MLP, prefill",
    "moe-decode": "Experts, decode",
    "moe-prefill": "Experts, prefill",
}
MODELS = {"Block FP8": "FP8", "INT4 in groups of 128": "INT4"}  # by the heads of their tables
BATCHES = 1, 16


def serving_times(page: str) -> dict[str, tuple[float, float]]:
    """The milliseconds of a step in the faster stock set-up, and in ours."""
    times = {}
    for head, name in MODELS.items():
        [table] = re.findall(rf"^\| {head} \|.*?\n\n", page, re.MULTILINE | re.DOTALL)
        rows = {cells[0]: cells[1:] for cells in (line.strip("| ").split(" | ") for line in table.splitlines())}
        for column, batch in enumerate(BATCHES):
            stock = min(float(cells[column]) for setup, cells in rows.items() if setup.startswith("Stock"))
            [speedup] = re.findall(r"\((.*)x\)", rows["blocksmith"][column])  # taken before the times were rounded
            times[f"{name}, batch {batch}"] = stock, stock / float(speedup)
    return times


def draw_pairs(axes: Axes, title: str, pairs: dict[str, tuple[float, float]], peer: str) -> None:
    rows, (theirs, ours) = range(len(pairs)), zip(*pairs.values(), strict=True)
    axes.barh([row - 0.2 for row in rows], theirs, 0.36, color=INK, label=peer)
    bars = axes.barh([row + 0.2 for row in rows], ours, 0.36, color=WIN, label="blocksmith")
    axes.bar_label(bars, [f"{a / b:.2f}x" for a, b in pairs.values()], padding=3, color=WIN, fontweight="bold")
    axes.set_yticks(rows, [*pairs], color=INK)
    axes.tick_params(left=False)
    axes.set(xlim=(0, 1.15 * max(theirs)), ylim=(len(pairs) - 0.5, -0.5))
    axes.set_title(title, loc="left", fontsize=10)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.15), ncols=2, frameon=False, borderaxespad=0)


def draw(docs: Path, path: Path) -> None:
    means = {suite.name: suite.mean for suite in read_suites([docs / "performance.csv"])}
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(9, 2.7), layout="constrained")
        left, right = figure.subplots(1, 2)
        steps = serving_times((docs / "performance.md").read_text())
        draw_pairs(left, "Qwen3-8B in vLLM: ms for a token", steps, "vLLM's best kernels")
        layers = {label: (1.0, 1 / means[suite]) for suite, label in LAYERS.items()}
        draw_pairs(right, "Whole layers: relative time", layers, "the fastest peer")
        figure.savefig(path, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path, help="the manual's folder")
    folder = parser.parse_args().docs
    draw(folder, folder / "plots/overview.svg")
