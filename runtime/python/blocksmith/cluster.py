"""Tuning on a Ray cluster. Every node needs blocksmith, and none needs a shared disk."""

from __future__ import annotations

import logging
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from . import _tune
from ._cache import PathName, full_path
from ._tune import Row

__all__ = ["tune"]

_SHARES_PER_WORKER = 4  # so that a loss costs little, and a slow worker holds nobody up
_ATTEMPTS = 3
_log = logging.getLogger("blocksmith")


@dataclass
class _Share:
    problems: list[str]
    losses: int = 0


@dataclass
class _Outcome:
    cache: bytes
    rows: list[Row]
    complaint: str


class _Worker:
    def ready(self) -> None:
        """Returns once Ray has found this actor a place."""

    def tune(self, problems: list[str], flags: list[str], script: bytes | None) -> _Outcome:
        with tempfile.TemporaryDirectory() as folder:
            cache, space = Path(folder, "share.db"), Path(folder, "space.lua")
            if script is not None:
                space.write_bytes(script)
                flags = [*flags, "--space", str(space)]
            rows, complaint = [], ""
            try:
                rows = _tune.run_tuner(["--cache", str(cache), *flags], problems)
            except RuntimeError as error:  # the share's other problems were still tuned
                complaint = str(error)
            if not cache.exists():
                return _Outcome(b"", rows, complaint)
            _tune.run(["cache", "prune", "--cache", str(cache)])
            return _Outcome(cache.read_bytes(), rows, complaint)


def tune(
    problems: Iterable[str] | str,
    cache: PathName,
    *,
    level: int | str | None = None,
    space: PathName | None = None,
    arch: str | None = None,
    flags: Sequence[str] = (),
    workers: int | None = None,
    actor_options: Mapping[str, Any] | None = None,
    patience: float = 600,
) -> list[Row]:
    """As blocksmith.tune, on the cluster of ray.init(). Each share is merged into `cache` as it arrives.

    Args:
        workers: How many actors; by default one for each GPU, or with `arch` for each CPU.
        actor_options: For Ray, such as {"accelerator_type": "H100"} in a cluster with several kinds of card.
        patience: How many seconds to wait while no actor can be placed.
    """
    if not ray.is_initialized():
        raise RuntimeError("call ray.init() first")
    problems = [problems] if isinstance(problems, str) else list(dict.fromkeys(problems))
    if not problems:
        raise ValueError("problems is empty")
    if workers is None:
        workers = int(ray.cluster_resources().get("CPU" if arch else "GPU", 0))
    if workers < 1:
        raise ValueError(f"there are {workers} workers; on a cluster with no GPU, give an arch")

    cache, space = full_path(cache), space and full_path(space)
    count = min(len(problems), workers * _SHARES_PER_WORKER)
    shares = deque(_Share(problems[first::count]) for first in range(count))
    work = [*_tune.as_flags(level=level, arch=arch), *flags], None if space is None else Path(space).read_bytes()
    options = {"num_cpus": 1, "num_gpus": 0 if arch else 1, **(actor_options or {})}
    rows, complaints = [], []
    with closing(_farm_out(shares, work, min(workers, count), options, patience)) as outcomes:
        for outcome in outcomes:
            _merge(outcome.cache, cache)
            rows += outcome.rows
            complaints += [outcome.complaint] if outcome.complaint else []
    if complaints:
        raise RuntimeError("\n".join([f"some problems were not tuned; the others are in {cache}", *complaints]))
    return rows


def _farm_out(
    shares: deque[_Share], work: tuple[Any, ...], workers: int, options: Mapping[str, Any], patience: float
) -> Generator[_Outcome, None, None]:
    """Shares go only to actors that have a place, so none waits for a node that never comes back."""
    actor_class: Any = ray.remote(_Worker)
    pending: dict[Any, tuple[Any, _Share | None]] = {}  # by the call that its actor is busy with
    idle: list[Any] = []
    failed_starts = 0

    def hire() -> None:
        actor = actor_class.options(**options).remote()
        pending[actor.ready.remote()] = actor, None

    try:
        for _ in range(workers):
            hire()
        while True:
            while shares and idle:
                actor, next_share = idle.pop(), shares.popleft()
                pending[actor.tune.remote(next_share.problems, *work)] = actor, next_share
            is_tuning = any(share for _, share in pending.values())
            if not shares and not is_tuning:
                return
            done, _ = ray.wait(list(pending), timeout=None if is_tuning else patience)
            if not done:
                raise TimeoutError(f"for {patience} s Ray has had no place for an actor with {dict(options)}")
            actor, share = pending.pop(done[0])
            try:
                outcome = ray.get(done[0])
            except RayError as error:  # such as a dead actor or node, a lost object, or Ray's own OOM killer
                if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                    raise  # by our own code, which would raise it again
                ray.kill(actor)
                if share:
                    yield from _retry(share, shares, error)
                elif (failed_starts := failed_starts + 1) >= _ATTEMPTS * workers:
                    raise
                hire()
            else:
                idle.append(actor)
                if share:
                    yield outcome
    finally:
        for actor in [*idle, *(actor for actor, _ in pending.values())]:
            ray.kill(actor)


def _retry(share: _Share, shares: deque[_Share], error: Exception) -> Iterator[_Outcome]:
    share.losses += 1
    if share.losses < _ATTEMPTS:
        _log.warning("a worker was lost, so its %d problems will be tuned again: %s", len(share.problems), error)
        shares.append(share)
    else:
        yield _Outcome(b"", [], f"{_ATTEMPTS} workers were lost while tuning {'; '.join(share.problems)}")


def _merge(share: bytes, cache: PathName) -> None:
    if not share:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "share.db")
        path.write_bytes(share)
        _tune.run(["cache", "merge", str(path), *_tune.as_flags(cache=cache)])
