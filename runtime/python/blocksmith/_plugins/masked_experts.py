"""Experts behind an all-to-all that delivers each one's rows apart, as DeepEP's low-latency mode does.

The rows are already sorted, and quantized if the weights are FP8, and the all-to-all adds up the results. So the layer
is two masked GEMMs, with the gate and the second quantizer in the first one's epilogue.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from .. import _cache
from .._cache import Problem
from .._formats import FLOAT_NAMES, dtype_name, operand_formats
from .._gemm import gemm
from .._kernel import NO_CLAMP
from .._weights import Packed
from . import kernels
from .expert_parameters import Stack
from .experts import ExpertsCall
from .parameters import Unservable

_FP8_INPUTS = "fp8-1x128"


def takes_fp8(call: ExpertsCall) -> bool:
    inputs, weights = operand_formats(call.up.format)
    if inputs.scale is not None and weights.name != "fp8-block":
        raise Unservable(f"its all-to-all does not deliver inputs in {inputs.name}")
    return inputs.scale is not None


def problems_of(call: ExpertsCall) -> list[Problem]:
    """Those that `multiply` poses, for any expected number of rows."""
    mixture, is_fp8 = call.mixture, takes_fp8(call)
    dtype = dtype_name(*operand_formats(call.up.format))
    shared: dict[str, str | int] = {
        "out": FLOAT_NAMES[mixture.dtype],
        "groups": mixture.local_experts,
        "capacity": mixture.capacity,
        "a_scales": "column" * is_fp8,
        "b_layout": "packed" * bool(call.up.packed),
        "zero_points": int("zero_points" in call.up.packed),
        "bias": "vector" * ("bias" in call.up.names),
        "batch_invariant": int(call.batch_invariant),
    }
    first = shared | {"activation": mixture.activation, "gate": mixture.gate}
    first["clamp"] = int(mixture.clamp != NO_CLAMP)
    first |= {"d_format": _FP8_INPUTS, "d_scales": "column"} if is_fp8 else {}
    return [
        Problem("grouped_masked", dtype, min(rows, mixture.capacity), stack.n, stack.k, options)
        for rows in kernels.batch_sizes(_cache.range_of(mixture.capacity)[1])
        for stack, options in ((call.up, first), (call.down, shared | {"constant_b": 1}))
    ]


def multiply(
    call: ExpertsCall,
    layer: nn.Module,
    rows: Tensor,
    scales: Tensor | None,
    counts: Tensor,
    expected_rows: int,
    out: Tensor | None = None,
) -> Tensor:
    """`rows` is [experts, capacity, hidden], and so is the result. Only each expert's first `counts` rows matter."""
    mixture = call.mixture

    def project(stack: Stack, rows: Tensor, scales: Tensor | None, **options: Any) -> Any:
        own = stack.projection(layer)
        weight: Tensor | Packed = own.weight
        if stack.packed:
            weight = Packed(own.weight, stack.format, stack.n, stack.k, mixture.dtype, "zero_points" in stack.packed)
        options |= {"bias": own.bias, "global_scale": own.global_scale, "batch_invariant": call.batch_invariant}
        options |= {"counts": counts, "expected_m": expected_rows, "out_dtype": mixture.dtype}
        return gemm(rows, weight, scales, own.scales, stack.format, **options)

    epilogue = {"activation": mixture.activation, "gate": mixture.gate or None}
    clamp = None if mixture.clamp == NO_CLAMP else mixture.clamp
    if scales is None:
        rows = project(call.up, rows, None, clamp=clamp, **epilogue)
    else:
        quantized = {"out_format": _FP8_INPUTS, "out_scale_layout": "column"}
        rows, scales, _ = project(call.up, rows, scales, clamp=clamp, **epilogue, **quantized)
    result: Tensor = project(call.down, rows, scales, constant_b=True, out=out)
    return result
