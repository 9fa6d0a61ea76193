"""A norm or a gate, with any quantizer of activations behind it in the same launch."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from . import _cuda
from ._cache import Problem
from ._formats import FLOAT_NAMES, HALF_TYPES
from ._kernel import NO_CLAMP, Clamp, Kernel
from ._op import Op, Run
from ._quantize import Quantized, QuantizedOutput
from ._views import View, check_dimensions, check_dtype, check_shape, matrix, vectors


def rms_norm(
    input: Tensor,
    weight: Tensor,
    epsilon: float = 1e-6,
    *,
    residual: Tensor | None = None,
    gemma: bool = False,
    format: str | None = None,
    scale: Tensor | None = None,
    scale_layout: str = "row",
    rounding: str | None = None,
) -> tuple[Tensor | Quantized, Tensor | None]:
    """RMSNorm of each row of input[M, K], or of input + residual. It gives the result, and that sum if there is one.

    Args:
        gemma: Multiply by 1 + weight.
        format: Quantize the result. The last three options are those of `quantize`, and a scale of the whole tensor
            must be given.
    """
    steps = "gemma" if gemma else "rms", "", "", float(epsilon), *NO_CLAMP
    written = _op(input, residual, weight, scale, format or "", scale_layout, rounding or "", *steps, None, None, None)
    new_residual = None if residual is None else written.pop()
    return QuantizedOutput.result(written, scale) if format else written[0], new_residual


def gated(
    input: Tensor,
    activation: str = "silu",
    *,
    gate: str = "halves",
    clamp: Clamp | None = None,
    format: str | None = None,
    scale: Tensor | None = None,
    scale_layout: str = "row",
    rounding: str | None = None,
) -> Tensor | Quantized:
    """activation(gate) * up of input[M, 2K]. Its options are those of `gemm` and of `rms_norm`."""
    steps = "", activation, gate, 0.0, *map(float, clamp or NO_CLAMP)
    written: list[Tensor] = _op(
        input, None, None, scale, format or "", scale_layout, rounding or "", *steps, None, None, None
    )
    return QuantizedOutput.result(written, scale) if format else written[0]


def _plan(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    scale: Tensor | None,
    format: str,
    layout: str,
    rounding: str,
    norm: str,
    activation: str,
    gate: str,
    epsilon: float,
    *rest: Any,
) -> Run:
    check_dimensions("input", input, 2)
    check_dtype("input", input, *HALF_TYPES)
    if any(given is not None for given in rest[3:]):
        raise ValueError("a norm or a gate takes no out")
    if gate and input.size(1) % 2:
        raise ValueError(f"input has {input.size(1)} columns; a gate takes them in pairs")
    dtype, device, clamp = input.dtype, input.device, Clamp(*rest[:3])
    m, k = input.size(0), input.size(1) // (2 if gate else 1)
    plain = View("out", rows=m, columns=k, row_stride=k, bits=16)
    views: dict[str, View | None] = {"a": matrix("input", input), "d": plain}
    if weight is not None:
        check_dtype("weight", weight, dtype)
        views["norm_weight"] = vectors("weight", weight, None, k)
    if residual is not None:
        check_dtype("residual", residual, dtype)
        check_shape("residual", residual, (m, k))
        views |= {"residual": matrix("residual", residual), "new_residual": plain}
    if k % 8 == 0 and any(view and (view.layout != "row" or not view.is_aligned) for view in views.values()):
        return lambda *args: _op.run(*(x if x is None else x.new_empty(x.shape).copy_(x) for x in args[:3]), *args[3:])
    output = QuantizedOutput(format, (m, k), layout, scale, "scale", device) if format else None
    if output:
        views |= {"d": output.data, "d_scales": output.scales, "global_scale": output.global_scale}
    elif scale is not None or rounding or layout != "row":
        raise ValueError("scale, scale_layout and rounding need a format")
    options: dict[str, str | int] = {"input": FLOAT_NAMES[dtype], "d_scales": layout, "rounding": rounding}
    options |= {"static_scale": int(scale is not None), "unaligned_d": int(bool(output and not output.data.is_aligned))}
    options |= {"norm": norm, "residual": int(residual is not None), "activation": activation, "gate": gate}
    problem = Problem("quantize", format or FLOAT_NAMES[dtype], m, 0, k, options | {"clamp": int(clamp != NO_CLAMP)})
    kernel = Kernel(problem, device, views, epsilon=epsilon, clamp=clamp) if m and k else None

    def run(
        input: Tensor, residual: Tensor | None, weight: Tensor | None, scale: Tensor | None, *_: Any
    ) -> list[Tensor]:
        written = output.allocate() if output else [_cuda.empty((m, k), (k, 1), dtype, device.index)]
        total = None if residual is None else _cuda.empty((m, k), (k, 1), dtype, device.index)
        d_scales, global_scale = [*written[1:], scale, None][:2]
        if kernel:
            of_norm = {"norm_weight": weight, "residual": residual, "new_residual": total}
            kernel.launch(input, None, written[0], None, None, None, global_scale, None, d_scales, **of_norm)
        return written if total is None else [*written, total]

    return run


def _fake(input: Tensor, residual: Tensor | None, *rest: Any) -> list[Tensor]:
    format, layout, shape = rest[2], rest[3], (input.size(0), input.size(1) // (2 if rest[7] else 1))
    written = QuantizedOutput.fake(input, format, shape, layout) if format else [input.new_empty(shape)]
    return written if residual is None else [*written, input.new_empty(shape)]


_op: Op = Op(
    "norm_or_gate",
    "Tensor input, Tensor? residual, Tensor? weight, Tensor? scale, str format, str scale_layout, str rounding, "
    "str norm, str activation, str gate, float epsilon, float gate_limit, float gate_alpha, float gate_beta",
    _plan,
    _fake,
    outputs=("out", "out_scales", "new_residual"),
)
