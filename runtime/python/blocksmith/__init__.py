"""Tuned block-scaled GEMM kernels for PyTorch."""

from . import _native, compat
from ._cache import record, use_cache
from ._dense import addmm, bmm, mm
from ._grouped import grouped_mm, scaled_grouped_mm
from ._linear import Linear
from ._load import load_checkpoint
from ._quantize import Quantized, dequantize, quantize
from ._scaled import gemm, scaled_mm
from ._swap import swap_linears
from ._tune import tune
from ._weights import Packed, Weights, pack, unpack

__version__ = _native.version()
__all__ = [
    "Linear",
    "Packed",
    "Quantized",
    "Weights",
    "addmm",
    "bmm",
    "compat",
    "dequantize",
    "gemm",
    "grouped_mm",
    "load_checkpoint",
    "mm",
    "pack",
    "quantize",
    "record",
    "scaled_grouped_mm",
    "scaled_mm",
    "swap_linears",
    "tune",
    "unpack",
    "use_cache",
]
