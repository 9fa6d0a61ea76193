from collections.abc import Hashable
from typing import NewType

from torch import Tensor

Cache = NewType("Cache", object)
Gemm = NewType("Gemm", object)
Call = NewType("Call", object)

def version() -> str: ...
def open_cache(path: bytes, shipped: bytes, writable: bool, /) -> Cache:
    """An empty path means the default cache, and an empty `shipped` means none."""

def prepare(cache: Cache, problem: str, min_m: int, max_m: int, may_compile: bool, /) -> tuple[Gemm, int]:
    """Also gives the size of the workspace."""

def describe(gemm: Gemm, m: int, /) -> list[tuple[str, int, int]]:
    """For each part: the config, the bsm_origin, and the M that it was chosen for."""

def packed_bytes(problem: str, /) -> int: ...
def role_names() -> tuple[str, ...]:
    """The fields of bsm_operands that hold an address, in the order that `bind` takes them."""

def bind(
    gemm: Gemm,
    places: tuple[tuple[int, int, int, int], ...],
    alpha: float,
    beta: float,
    epsilon: float,
    clamp: tuple[float, float, float],
    routed_scale: float,
    /,
) -> Call:
    """What stays the same from launch to launch.

    A role's place is the index of its tensor or -1, its offset in bytes, its stride and its group stride.
    """

def launch(calls: tuple[Call, ...], m: int, tensors: tuple[Tensor | int | None, ...], stream: int, /) -> None:
    """Launches the calls in turn, on these tensors or addresses."""

def signature(
    op: object,
    args: tuple[object, ...],
    value_types: frozenset[type],
    tensor_types: frozenset[type] | None,
    grad: bool,
    any_rows: int,
    /,
) -> Hashable | None:
    """All that a plan may depend on: the values, and each tensor's device, type, shape, strides and alignment.

    The first `any_rows` arguments' first size is left out. With no `tensor_types`, any subclass will do.
    The result is None if an argument is of another type, is not strided, has no memory, is lazily negated, or requires
    a gradient while `grad` is enabled.
    """
