"""scaled_mm, which infers its formats as PyTorch does."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

from ._formats import E2M1_PAIR, E4M3, E5M2, E8M0, FORMATS, WHOLE, Format, dtype_name
from ._gemm import gemm
from ._kernel import Product, check_factors
from ._op import Op, Run
from ._quantize import quantize
from ._scaled import bias_view, check_microscaled, result_type
from ._views import check_dimensions, check_dtype, check_shape, elements, matrix, one_scale, scales

FP8_RESULTS = {E4M3: "fp8-tensor", E5M2: "fp8-tensor-e5m2"}
_QUANTIZED_COLUMNS = 32  # the multiple that the epilogue needs


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """torch._scaled_mm. The result is bfloat16 by default. scale_result multiplies an FP8 one, and no other."""
    return cast(Tensor, scaled_mm_op(input, mat2, scale_a, scale_b, bias, scale_result, out_dtype, use_fast_accum, out))


def gemm_to_fp8(
    a: Tensor,
    b: Tensor,
    *rest: Any,
    bias: Tensor | None,
    factor: Tensor | None,
    dtype: torch.dtype,
    out: Tensor | None,
    **options: Any,
) -> Tensor:
    """What `gemm` gives, times the factor, rounded once to FP8. It saturates."""
    scale = a.new_ones(1, dtype=torch.float32) if factor is None else factor.reciprocal()
    if b.size(0) % _QUANTIZED_COLUMNS == 0 and (bias is None or bias.dtype != torch.float32):
        options |= {"bias": bias, "out_dtype": None if bias is None else bias.dtype}
        codes: Tensor = gemm(a, b, *rest, out_format=FP8_RESULTS[dtype], out_scale=scale, **options).data
    else:
        sums = gemm(a, b, *rest, bias=None if bias is None else bias.float(), out_dtype=torch.float32, **options)
        codes = quantize(sums, FP8_RESULTS[dtype], scale=scale).data
    return codes if out is None else out.copy_(codes)


def _infer_formats(input: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor) -> tuple[Format, Format]:
    """With K up to 128, or a single row, several recipes fit. They then mean the same, and the first is taken."""
    check_dtype("scale_a", scale_a, torch.float32, E8M0, E4M3)
    check_dtype("scale_b", scale_b, scale_a.dtype)

    def candidates(name: str, tensor: Tensor) -> list[Format]:
        fitting = [format for format in FORMATS.values() if format.scale == scale_a.dtype]
        dtype = E2M1_PAIR if tensor.dtype == torch.uint8 else tensor.dtype
        if all(format.element != dtype for format in fitting):
            check_dtype(name, tensor, *dict.fromkeys(format.element for format in fitting))
        return [format for format in fitting if format.element == dtype]

    a_formats, b_formats = candidates("input", input), candidates("mat2", mat2)
    if scale_a.dtype != torch.float32:
        return a_formats[0], b_formats[0]

    def shaped(name: str, scale: Tensor, formats: list[Format], rows: int, order: int) -> list[Format]:
        shapes = {format: format.scale_shape(rows, input.size(1))[::order] for format in formats}
        fitting = [format for format in formats if scale.shape == shapes[format]]
        if scale.numel() == 1 and scale.dim() != 2:
            return formats[:1]
        if not fitting:
            wanted = ", ".join(f"{list(shape)} for {format.name}" for format, shape in shapes.items())
            raise ValueError(f"{name} has the shape {list(scale.shape)}; it must be one of {wanted}")
        return fitting

    a_formats = shaped("scale_a", scale_a, a_formats, input.size(0), 1)
    b_formats = shaped("scale_b", scale_b, b_formats, mat2.size(1), -1)
    pairs = [(a, b) for a in a_formats for b in b_formats if a.block_columns == b.block_columns]
    if not pairs:
        raise ValueError(f"scale_a is for {a_formats[0].name}, which does not mix with scale_b's {b_formats[0].name}")
    return min(pairs, key=lambda pair: (pair[0].block_rows == WHOLE) != (pair[1].block_rows == WHOLE))


def _plan_scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
    out_dtype: torch.dtype | None,
    use_fast_accum: bool,
    out: Tensor | None,
) -> Run:
    for name, tensor in ("input", input), ("mat2", mat2):
        check_dimensions(name, tensor, 2)
        check_dtype(name, tensor, E4M3, E5M2, E2M1_PAIR, torch.uint8)
    if input.dtype == mat2.dtype:
        check_factors(matrix("input", input), matrix("mat2", mat2).t())
    a_format, b_format = _infer_formats(input, mat2, scale_a, scale_b)
    if a_format.block_rows > 1:  # the kernels take a scale for each row of A
        height, rows = a_format.block_rows, input.size(0)
        return lambda input, mat2, scale_a, *rest: scaled_mm_op.run(
            input, mat2, scale_a.repeat_interleave(height, 0)[:rows], *rest
        )
    a, b = elements("input", input, a_format), elements("mat2", mat2, b_format, transposed=True)
    check_factors(a, b)
    check_microscaled(a, b, b_format)
    layout = "row" if scale_a.dtype == torch.float32 else "128x4"
    views = {
        "a": a,
        "b": b,
        "a_scales": scales("scale_a", scale_a, a_format, a, layout),
        "b_scales": scales("scale_b", scale_b, b_format, b, layout, transposed=True),
    }
    format = dtype_name(a_format, b_format)
    fast_accum = bool(use_fast_accum) and b_format.block_columns == WHOLE  # it is a permission, not a demand
    dtype = out.dtype if out_dtype is None and out is not None else result_type(input, out_dtype)
    if out is not None:
        check_dtype("out", out, dtype if dtype in FP8_RESULTS else result_type(input, out_dtype, out))
        check_shape("out", out, (a.rows, b.rows))
    if dtype in FP8_RESULTS:
        one_scale("scale_result", scale_result)
        return _run_to_fp8(format, layout, dtype, fast_accum)
    views_with_bias = views | {"c": bias_view(bias, b, dtype)}
    options: dict[str, Any] = {"bias": "" if bias is None else "vector", "fast_accum": int(fast_accum)}
    product = Product("scaled_mm", format, views_with_bias, out, dtype, input.device, **options)
    return lambda input, mat2, scale_a, scale_b, bias, *rest: product(input, mat2, rest[-1], scale_a, scale_b, bias)


def _run_to_fp8(format: str, layout: str, dtype: torch.dtype, fast_accum: bool) -> Run:
    options: dict[str, Any] = {"a_scale_layout": layout, "b_scale_layout": layout, "fast_accum": fast_accum}

    def run(input: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Any, factor: Any, *rest: Any) -> Any:
        operands = input, mat2.t(), scale_a, scale_b.t() if layout == "row" else scale_b, format
        return gemm_to_fp8(*operands, bias=bias, factor=factor, dtype=dtype, out=rest[-1], **options)

    return run


def _fake_scaled_mm(input: Tensor, mat2: Tensor, *rest: object) -> Tensor:
    dtype = result_type(input, cast("torch.dtype | None", rest[4]))
    return input.new_empty((input.size(0), mat2.size(1)), dtype=dtype)


scaled_mm_op: Op = Op(
    "scaled_mm",
    "Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias, Tensor? scale_result, "
    "ScalarType? out_dtype, bool use_fast_accum",
    _plan_scaled_mm,
    _fake_scaled_mm,
)
