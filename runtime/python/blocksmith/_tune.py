"""Tuning, which the command line does in a process of its own: a kernel that faults must not take ours with it."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

import _blocksmith_cli

from . import _cache
from ._cache import PathName

Row = dict[str, Any]

# The command line's notes on its progress and its outcome. Any other note is a warning.
_PROGRESS = re.compile(r"blocksmith: (\[\d+/\d+\] |the winners are in |with --arch nothing was run)")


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

    Progress goes to standard error, and the tuner's warnings become Python's.

    Args:
        work: A function, which is called to see what it runs. In that call our ops compile nothing and give zeros;
            if it raises, it is called again with real results. Or one or more problems, such as
            "mm bf16 16x4096x7168", and the Paths of CSV files and Lua sweeps.
        cache: By default the one in use.
        level: An instantiation level, such as 0, 2222 or "max".
        space: A Lua script that lists the candidates, in place of a level.
        arch: Use no GPU, and store the cost model's choice for this architecture, marked unmeasured.
        flags: Any other flags of `blocksmith tune`.
    """
    problems: Sequence[PathName]
    if callable(work):
        problems = _problems_run_by(work)
    else:
        problems = [work] if isinstance(work, str | os.PathLike) else list(work)
    if not problems:
        raise ValueError("work has no problem to tune")
    settings = _cache.settings()
    settings = replace(settings, path=_cache.full_path(cache) if cache else settings.path)
    if arch is None and torch.cuda.is_initialized() and not any(flag.startswith("--device") for flag in flags):
        flags = [*flags, "--device", str(torch.cuda.current_device())]
    options = as_flags(cache=settings.path, level=level, space=space and _cache.full_path(space), arch=arch)
    rows = run_tuner([*options, *flags], problems)
    _cache.use_cache(settings.path, shipped=settings.shipped, writable=settings.writable, compile=settings.compile)
    return rows


def _problems_run_by(function: Callable[[], object]) -> list[str]:
    with contextlib.suppress(Exception), _cache.record() as problems, _cache.dry_run():
        function()
        return problems
    with _cache.record() as problems:
        function()
    return problems


def as_flags(**options: object) -> list[str]:
    return [word for name, value in options.items() if value is not None for word in (f"--{name}", str(value))]


def run(arguments: Sequence[str], *, warns: bool = False) -> list[Row]:
    """Runs a command that lists something. If it fails, the exception says what it said."""
    _blocksmith_cli.choose_nvrtc(torch.version.cuda)
    command = ["blocksmith", *arguments, "--format", "json"]
    with tempfile.TemporaryFile() as listing:
        with subprocess.Popen(
            command,
            executable=_blocksmith_cli.PROGRAM,
            stdin=subprocess.DEVNULL,
            stdout=listing,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            notes = _show_progress(process)
        if process.returncode:
            error = ValueError if process.returncode == 2 else RuntimeError
            raise error(notes or f"blocksmith {arguments[0]} ended with status {process.returncode}")
        for note in re.split(r"^blocksmith: ", notes, flags=re.MULTILINE)[1:] if warns else ():
            warnings.warn(note.strip(), stacklevel=4)  # at the caller of tune()
        listing.seek(0)
        rows: list[Row] = json.load(listing)
    return rows


def _show_progress(process: subprocess.Popen[str]) -> str:
    """Passes progress on as it comes, and gives the process's other notes."""
    assert process.stderr
    notes = []
    try:
        for line in process.stderr:
            if _PROGRESS.match(line):
                print(line, end="", file=sys.stderr, flush=True)
            else:
                notes.append(line)
    except BaseException:  # such as a notebook's interrupt, which reaches only this process
        process.kill()
        raise
    return "".join(notes).strip()


def run_tuner(flags: Sequence[str], problems: Sequence[PathName]) -> list[Row]:
    texts = [problem for problem in problems if isinstance(problem, str)]
    paths = [_cache.full_path(problem) for problem in problems if not isinstance(problem, str)]
    with tempfile.NamedTemporaryFile("w", prefix="problems-", suffix=".csv", newline="") as file:
        csv.writer(file).writerows([text] for text in ["problem", *texts])
        file.flush()
        if texts:
            paths.append(file.name)
        sources = [f"--{'sweep' if path.endswith('.lua') else 'shapes'}={path}" for path in paths]
        # Without a shard of its own, a rank under Slurm or MPI would tune only some of the problems, into another file.
        return run(["tune", "--shard", "0/1", *sources, *flags], warns=True)
