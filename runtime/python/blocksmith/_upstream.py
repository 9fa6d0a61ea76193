"""What the functions that bear another library's signature have in common."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch import Tensor

from ._views import check_dimensions, wrong_strides

_P = ParamSpec("_P")
_R = TypeVar("_R")


def with_names(**theirs: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Makes an error that begins with one of our arguments name the upstream's instead."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def renaming(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except (TypeError, ValueError) as error:
                error.args = (re.sub(r"^\w+", lambda ours: theirs.get(ours[0], ours[0]), str(error)),)
                raise

        return renaming

    return decorate


def transposed(name: str, tensor: Tensor) -> Tensor:
    check_dimensions(name, tensor, 2)
    if tensor.size(0) > 1 and tensor.stride(0) != 1:
        raise wrong_strides(name, tensor, "column-major")
    return tensor.t()
