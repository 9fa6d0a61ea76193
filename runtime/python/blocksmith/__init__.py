"""Tuned block-scaled GEMM kernels for PyTorch."""

from . import _native
from ._cache import record, use_cache
from ._dense import addmm, bmm, mm
from ._grouped import grouped_mm, scaled_grouped_mm
from ._scaled import gemm, scaled_mm
from ._tune import tune

__version__ = _native.version()
__all__ = ["addmm", "bmm", "gemm", "grouped_mm", "mm", "record", "scaled_grouped_mm", "scaled_mm", "tune", "use_cache"]
