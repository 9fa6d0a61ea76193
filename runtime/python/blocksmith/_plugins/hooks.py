"""Wrapping another library's methods, once its version and their signatures are known to fit."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from types import ModuleType
from typing import Any

from packaging.version import Version

from _blocksmith_plugins import switch


class DoesNotFit(Exception):
    """The engine is not as the plug-in expects."""


def check_version(package: str, oldest: str, newest: str) -> None:
    """The bounds are inclusive, and `newest` stands for its patch releases too."""
    if switch("BLOCKSMITH_SKIP_VERSION_CHECK") == "1":
        return
    found = metadata.version(package)
    release = Version(found).release
    if release < Version(oldest).release or release[:2] > Version(newest).release[:2]:
        raise DoesNotFit(
            f"we know {package} {oldest} to {newest}, not {found}; BLOCKSMITH_SKIP_VERSION_CHECK=1 tries anyway"
        )


def require_version(package: str, oldest: str, newest: str) -> None:
    """For a module that users import themselves."""
    try:
        check_version(package, oldest, newest)
    except DoesNotFit as reason:
        raise ImportError(str(reason)) from None


class Hook:
    """Puts `around(original, *arguments)` in the place of a method. Nothing changes until it is installed.

    Args:
        parameters: The names of the method's first parameters, after self.
    """

    def __init__(self, owner: type | ModuleType, name: str, around: Callable[..., Any], *parameters: str) -> None:
        self._owner, self._name, self._around = owner, name, around
        self._original = vars(owner).get(name)
        if self._original is None:
            raise DoesNotFit(f"{owner.__name__} does not define {name}")
        self._function = getattr(self._original, "__func__", self._original)  # of a class or static method
        found = tuple(inspect.signature(self._function).parameters)[1:]
        if found[: len(parameters)] != parameters:
            raise DoesNotFit(f"{owner.__name__}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")

    def install(self) -> None:
        @functools.wraps(self._function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return self._around(self._function, *args, **kwargs)

        kind: Any = type(self._original)
        setattr(self._owner, self._name, kind(wrapper) if kind in (classmethod, staticmethod) else wrapper)

    def remove(self) -> None:
        setattr(self._owner, self._name, self._original)


@contextmanager
def installed(hooks: Iterable[Hook]) -> Iterator[None]:
    with ExitStack() as stack:
        for hook in hooks:
            hook.install()
            stack.callback(hook.remove)
        yield


_mixed_classes: dict[tuple[type, type], type] = {}


def mixed(ours: type, theirs: object) -> type:
    """A class that passes for that of one of the engine's objects, but in which our methods come first.

    The engines go by a class's name in places, so `ours` may say with `keeps_name` that those should still apply.
    """
    bases = ours, type(theirs)
    if bases not in _mixed_classes:
        prefix = "" if getattr(ours, "keeps_name", False) else "Blocksmith"
        _mixed_classes[bases] = type(prefix + bases[1].__name__, bases, {})
    return _mixed_classes[bases]


def recast(ours: type, theirs: object, **attributes: Any) -> Any:
    """A copy of the engine's object, of that mixed class."""
    copy: Any = object.__new__(mixed(ours, theirs))
    vars(copy).update(vars(theirs), **attributes)
    return copy
