"""Tuning, which the command line does in a process of its own: a kernel that faults must not take ours with it."""

from __future__ import annotations

import csv
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

import _blocksmith_cli

from . import _cache
from ._cache import PathName

Row = dict[str, Any]


def tune(
    work: Callable[[], object] | Iterable[PathName] | PathName,
    *,
    cache: PathName | None = None,
    level: int | str | None = None,
    space: PathName | None = None,
    arch: str | None = None,
    flags: Sequence[str] = (),
) -> list[Row]:
    """Tunes problems, stores the winners, and uses them from now on. Gives the rows that `blocksmith tune` prints.

    Args:
        work: A function, which is called once to see what it runs. Or one or more problems, such as
            "mm bf16 16x4096x7168", and the Paths of CSV files and Lua sweeps.
        cache: By default the one in use.
        level: An instantiation level, such as 0, 2222 or "max".
        space: A Lua script that lists the candidates, in place of a level.
        arch: Use no GPU, and store the cost model's choice for this architecture, marked unmeasured.
        flags: Any other flags of `blocksmith tune`.
    """
    problems: Sequence[PathName]
    if callable(work):
        with _cache.record() as problems:
            work()
    else:
        problems = [work] if isinstance(work, str | os.PathLike) else list(work)
    if not problems:
        raise ValueError("work has no problem to tune")
    settings = _cache.settings()
    settings = replace(settings, path=cache or settings.path)
    if arch is None and torch.cuda.is_initialized() and not any(flag.startswith("--device") for flag in flags):
        flags = [*flags, "--device", str(torch.cuda.current_device())]
    options = as_flags(cache=settings.path, level=level, space=space, arch=arch)
    rows = run_tuner([*options, *flags], problems)
    _cache.use_cache(settings.path, shipped=settings.shipped, writable=settings.writable, compile=settings.compile)
    return rows


def as_flags(**options: object) -> list[str]:
    return [word for name, value in options.items() if value is not None for word in (f"--{name}", _text(value))]


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def run(arguments: Sequence[str]) -> list[Row]:
    """Runs a command that lists something. If it fails, the exception says what it said."""
    _blocksmith_cli.choose_nvrtc(torch.version.cuda)
    command = [os.fspath(_blocksmith_cli.PROGRAM), *arguments, "--format", "json"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        error = ValueError if result.returncode == 2 else RuntimeError
        raise error(result.stderr.strip() or f"blocksmith {arguments[0]} ended with status {result.returncode}")
    rows: list[Row] = json.loads(result.stdout)
    return rows


def run_tuner(flags: Sequence[str], problems: Sequence[PathName]) -> list[Row]:
    texts = [problem for problem in problems if isinstance(problem, str)]
    paths = [os.fspath(problem) for problem in problems if not isinstance(problem, str)]
    with tempfile.NamedTemporaryFile("w", prefix="problems-", suffix=".csv", newline="") as file:
        csv.writer(file).writerows([text] for text in ["problem", *texts])
        file.flush()
        if texts:
            paths.append(file.name)
        sources = [f"--{'sweep' if path.endswith('.lua') else 'shapes'}={path}" for path in paths]
        # Without a shard of its own, a rank under Slurm or MPI would tune only some of the problems, into another file.
        return run(["tune", "--shard", "0/1", *sources, *flags])
