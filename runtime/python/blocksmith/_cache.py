"""The cache in use, and the kernels that were loaded from it."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch

import _blocksmith_cli
from _blocksmith_plugins import switch

from . import _cuda, _native

PathName = str | os.PathLike[str]

_ORIGINS = {1: "exact", 2: "nearest M", 3: "other card", 4: "unmeasured", 5: "cost model"}
_log = logging.getLogger("blocksmith")

# For each op and signature of its arguments, what is left to do once they have been checked.
plans: dict[Hashable, Callable[..., Any]] = {}
_PLANS_MAX = 1 << 14


def keep_plan(key: Hashable, plan: Callable[..., Any]) -> None:
    if len(plans) >= _PLANS_MAX:
        plans.clear()
    plans[key] = plan


@dataclass(frozen=True)
class Problem:
    """A problem in the parts of its text. The library reads that, and knows which problems are valid."""

    op: str
    dtype: str
    m: int
    n: int
    k: int
    options: dict[str, str | int]

    def __post_init__(self) -> None:
        for name, value in self.options.items():
            if not re.fullmatch(r"[\w/-]*", str(value)):  # or it could set other fields
                raise ValueError(f"{name} is {value!r}, which is not one word")

    def text(self, m: int) -> str:
        options = [f"{name}={value}" for name, value in self.options.items() if not _is_default(name, value)]
        return " ".join([self.op, self.dtype, f"{m}x{self.n}x{self.k}", *options])


def load_options(load: str | None) -> dict[str, Any]:
    """An expected load is either a name, or proportions such as "60/4/1/0"."""
    return {"load": load, "histogram": ""} if load and load.isalpha() else {"load": "", "histogram": load or ""}


def _is_default(name: str, value: str | int) -> bool:
    return not value or (value == "row" and name.endswith(("_layout", "_scales")))


@dataclass
class Settings:
    path: PathName | None = None
    shipped: PathName | None = None
    writable: bool = False
    compile: bool = True


@dataclass
class _OpenCache:
    settings: Settings
    handle: _native.Cache
    loaded: dict[tuple[torch.device, str], tuple[_native.Gemm, int]] = field(default_factory=dict)


_cache: _OpenCache | None = None
_opening = threading.Lock()  # of the default cache
_recordings: dict[object, list[str]] = {}
_is_dry_run = ContextVar("is_dry_run", default=False)


def full_path(path: PathName) -> str:
    return os.path.abspath(os.path.expanduser(path))


def use_cache(
    path: PathName | None = None, *, shipped: PathName | None = None, writable: bool = False, compile: bool = True
) -> None:
    """Takes kernels from this cache from now on. Graphs that were captured before keep theirs.

    Args:
        path: By default $BLOCKSMITH_CACHE, else blocksmith/cache.db in the XDG cache folder. It holds executable code.
        shipped: A read-only cache that lies under the first.
        writable: Create the file if it is missing, and keep in it what has to be compiled.
        compile: If false, a problem with no stored kernel is an error.
    """
    global _cache
    path, shipped = (full_path(name) if name else None for name in (path, shipped))
    handle = _native.open_cache(os.fsencode(path or ""), os.fsencode(shipped or ""), writable)
    _cache = _OpenCache(Settings(path, shipped, writable, compile), handle)
    plans.clear()


def settings() -> Settings:
    return _cache.settings if _cache else Settings()


@contextmanager
def record() -> Iterator[list[str]]:
    """Gives a list that collects the problems that any thread runs in the block, each once, as `tune` takes them."""
    token = object()
    _recordings[token] = []
    plans.clear()
    try:
        yield _recordings[token]
    finally:
        del _recordings[token]


def is_recording() -> bool:
    return bool(_recordings)


@contextmanager
def dry_run(is_dry: bool = True) -> Iterator[None]:
    """In a dry run this thread's ops load no kernel, and give zeros."""
    token = _is_dry_run.set(is_dry)
    try:
        yield
    finally:
        _is_dry_run.reset(token)


def is_dry_run() -> bool:
    return _is_dry_run.get()


def range_of(m: int) -> tuple[int, int]:
    """Kernels are loaded for one doubling of M at a time, which is how the cost model chooses them."""
    if m <= 8:
        return 1, 8
    last = 1 << (m - 1).bit_length()
    return last // 2 + 1, last


def _record(problem: str) -> None:
    for problems in list(_recordings.values()):
        if problem not in problems:
            problems.append(problem)


def load(problem: Problem, device: torch.device) -> tuple[_native.Gemm, int] | None:
    """The kernels that serve the problem, and the size of their workspace. A dry run gets None."""
    carve_out = _cuda.carve_out()
    if not carve_out or carve_out < 0:
        return _load(problem, device)
    limit = max(_cuda.sm_count(device) - carve_out, 1)
    try:
        return _load(replace(problem, options=problem.options | {"sm_limit": limit}), device)
    except RuntimeError:
        if settings().compile:
            raise
        return _load(problem, device)  # a cache that was tuned for the whole card must go on serving


def _load(problem: Problem, device: torch.device) -> tuple[_native.Gemm, int] | None:
    text = problem.text(problem.m)
    if is_dry_run():
        with _cuda.preparing(device, text):  # which refuses a capture, since a graph would keep the zeros
            _record(text)
        return None
    with _opening:
        if _cache is None:
            use_cache(compile=switch("BLOCKSMITH_NO_COMPILE") == "0")
    cache = _cache
    assert cache is not None
    first, last = range_of(problem.m)
    key = device, replace(problem, options=dict(sorted(problem.options.items()))).text(last)
    if key not in cache.loaded:
        _blocksmith_cli.choose_nvrtc(torch.version.cuda)
        with _cuda.preparing(device, text):
            cache.loaded[key] = _native.prepare(cache.handle, text, first, last, cache.settings.compile)

    _record(text)
    if _log.isEnabledFor(logging.DEBUG):
        for config, origin, tuned_m in _native.describe(cache.loaded[key][0], problem.m):
            _log.debug("%s runs %s (%s, chosen for M=%d)", text, config, _ORIGINS[origin], tuned_m)
    return cache.loaded[key]
