from collections.abc import Hashable
from typing import NewType

from torch import Tensor

Cache = NewType("Cache", object)
Gemm = NewType("Gemm", object)

# What stays the same from launch to launch: the gemm, M, each role's stride and group stride, alpha and beta.
Call = tuple[Gemm, int, tuple[int, ...], float, float]

def version() -> str: ...
def open_cache(path: bytes, shipped: bytes, writable: bool, /) -> Cache:
    """An empty path means the default cache, and an empty `shipped` means none."""

def prepare(cache: Cache, problem: str, min_m: int, max_m: int, may_compile: bool, /) -> tuple[Gemm, int]:
    """Also gives the size of the workspace."""

def describe(gemm: Gemm, m: int, /) -> tuple[str, int, int]:
    """The config, the bsm_origin, and the M that it was chosen for."""

def launch(call: Call, tensors: tuple[Tensor | int | None, ...], stream: int, /) -> None:
    """Takes each role's tensor or address, then the workspace."""

def signature(
    op: object, args: tuple[object, ...], value_types: frozenset[type], tensor_types: frozenset[type], grad: bool, /
) -> Hashable | None:
    """All that a plan may depend on: the values, and each tensor's device, type, shape, strides and alignment.

    None if an argument is of another type, is not strided, or requires a gradient while `grad` is enabled.
    """
