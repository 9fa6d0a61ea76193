"""The peers that live in Python. Each gives its call on a case, or None if it does not compute that problem."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import four_bit
import torch
from cases import Case, Operand
from race import Call
from torch import Tensor


def _column_major(scales: Tensor) -> Tensor:
    """With each column padded to 16 bytes, as cuBLASLt and DeepGEMM want an activation's scales."""
    *stack, rows, columns = scales.shape
    padded = scales.new_zeros((*stack, columns, -(-rows // 4) * 4)).mT
    padded[..., :rows, :] = scales
    return padded


def torch_scaled_mm(case: Case) -> Call | None:
    """cuBLASLt on the same recipe. With block scales, M is padded to a multiple of 4."""
    p, a, b = case.problem, case.a, case.b
    if p.op == "scaled_mm" and a.format.name == "fp8-row" and b.format.per_item > 1:
        b = Operand.by_row(b.values())  # 4-bit weights are quantized again, ahead of time
    if p.op != "scaled_mm" or a.scales is None or b.scales is None:
        return None
    if p.dtype == "fp8-tensor" or (a.format.name, b.format.name) == ("fp8-row", "fp8-row"):
        options: dict[str, Any] = {"out_dtype": case.out_dtype, "use_fast_accum": "fast_accum" in p.options}
        operands = a.data, b.data.t(), a.scales, b.scales.view(1, -1)
        return functools.partial(torch._scaled_mm, *operands, out=case.new_output(), **options)
    if p.dtype != "fp8-block":
        return None
    scales = _column_major(a.scales)
    rows = torch.nn.functional.pad(a.data.view(torch.uint8), (0, 0, 0, len(scales) - p.m)).view(a.data.dtype)
    out = rows.new_empty((len(rows), p.n), dtype=case.out_dtype)
    args = rows, b.data.t(), scales, b.scales.t()
    return lambda: torch._scaled_mm(*args, out_dtype=out.dtype, out=out)[: p.m]


def cublas_16(case: Case) -> Call | None:
    """A 16-bit problem itself. Microscales, which cuBLASLt refuses on Hopper, are dequantized ahead of time."""
    p = case.problem
    if p.op in ("mm", "addmm"):
        a, b = case.a.data, case.b.data
    elif p.op == "scaled_mm" and case.b.format.packs_scales and case.a.format.scale != torch.float32:
        a, b = case.a.values().bfloat16(), case.b.values().bfloat16()
    else:
        return None
    out = a.new_empty((p.m, p.n))
    if case.bias is None:
        return functools.partial(torch.mm, a, b.t(), out=out)
    return functools.partial(torch.addmm, case.bias, a, b.t(), out=out)


def torch_grouped(case: Case) -> Call | None:
    p, a, b = case.problem, case.a, case.b
    if p.op != "grouped_offsets" or p.dtype not in ("bf16", "fp8-row"):
        return None
    if a.scales is None or b.scales is None:
        return functools.partial(torch._grouped_mm, a.data, b.data.mT, case.routing)
    args = a.data, b.data.mT, a.scales.squeeze(-1), b.scales.squeeze(-1), case.routing
    options: dict[str, Any] = {"out_dtype": case.out_dtype, "use_fast_accum": "fast_accum" in p.options}
    return functools.partial(torch._scaled_grouped_mm, *args, **options)


def _quantize_per_tensor(x: Tensor) -> Tensor:
    scale = x.abs().max().float() / 448
    return (x.float() * scale.reciprocal()).clamp(-448, 448).to(torch.float8_e4m3fn)


def _mm(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b.t())


def inductor(case: Case) -> Call | None:
    """For mm, the best of its Triton templates."""
    p = case.problem
    torch.compiler.config.force_disable_caches = p.op == "mm"  # so that the first call's time is all of its tuning
    if (p.op, p.dtype) == ("quantize", "fp8-tensor"):
        compiled = torch.compile(_quantize_per_tensor, dynamic=False)
        return functools.partial(compiled, case.a.data)
    if p.op != "mm":
        return None
    options: dict[str, Any] = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    product = torch.compile(_mm, dynamic=False, options=options)
    return functools.partial(product, case.a.data, case.b.data)


def deepgemm(case: Case, dependent_launch: bool = False) -> Call | None:
    p = case.problem
    if p.dtype != "fp8-block" or p.op not in ("scaled_mm", "grouped_contiguous", "grouped_masked"):
        return None
    library = importlib.import_module("deep_gemm")
    assert case.a.scales is not None
    scales = _column_major(case.a.scales)[..., : case.a.scales.size(-2), :]
    out = case.new_output()
    function, *routing = {
        "scaled_mm": ("fp8_gemm_nt",),
        "grouped_contiguous": ("m_grouped_fp8_gemm_nt_contiguous", case.routing),
        "grouped_masked": ("fp8_m_grouped_gemm_nt_masked", case.routing, p.m),
    }[p.op]

    def call() -> Tensor:
        library.set_pdl(dependent_launch)
        operands = (case.a.data, scales), (case.b.data, case.b.scales)
        getattr(library, str(function))(*operands, out, *routing, compiled_dims="nk")  # its fastest form
        return out

    return call


PEERS: dict[str, Callable[[Case], Call | None]] = {
    "torch_scaled_mm": torch_scaled_mm,
    "cublas_16": cublas_16,
    "torch_grouped": torch_grouped,
    "inductor": inductor,
    "deepgemm": deepgemm,
    "deepgemm_pdl": functools.partial(deepgemm, dependent_launch=True),
    "humming": four_bit.humming,
    "humming_pdl": functools.partial(four_bit.humming, dependent_launch=True),
    "marlin": four_bit.marlin,
    "vllm": four_bit.machete,
    "read": four_bit.read,
}
