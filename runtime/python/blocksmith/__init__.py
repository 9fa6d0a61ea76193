"""Tuned block-scaled GEMM kernels for PyTorch."""

from . import _native, compat, functional
from ._cache import record, use_cache
from ._dense import addmm, bmm, mm
from ._experts import Experts, ExpertWeights
from ._gemm import gemm
from ._grouped import grouped_mm, scaled_grouped_mm
from ._kernel import Clamp
from ._linear import Linear
from ._load import load_checkpoint
from ._mlp import MLP
from ._norms import gated, rms_norm
from ._quantize import Quantized, dequantize, quantize
from ._route import route
from ._scaled_mm import scaled_mm
from ._swap import swap_linears
from ._tune import tune
from ._weights import Packed, Weights, pack, unpack

__version__ = _native.version()
__all__ = [
    "MLP",
    "Clamp",
    "ExpertWeights",
    "Experts",
    "Linear",
    "Packed",
    "Quantized",
    "Weights",
    "addmm",
    "bmm",
    "compat",
    "dequantize",
    "functional",
    "gated",
    "gemm",
    "grouped_mm",
    "load_checkpoint",
    "mm",
    "pack",
    "quantize",
    "record",
    "rms_norm",
    "route",
    "scaled_grouped_mm",
    "scaled_mm",
    "swap_linears",
    "tune",
    "unpack",
    "use_cache",
]
