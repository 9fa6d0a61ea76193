from typing import NewType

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

def launch(call: Call, addresses: list[int], stream: int, /) -> None:
    """Takes each role's address, then the workspace's."""
