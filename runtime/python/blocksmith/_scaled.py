"""scaled_mm, which infers its formats as PyTorch does, and the views of a quantized weight."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

from ._formats import E2M1_PAIR, E4M3, E5M2, E8M0, FORMATS, WHOLE, Format, dtype_name, needs_packing, operand_formats
from ._kernel import Product, check_factors
from ._op import Op, Run
from ._views import View, check_dimensions, check_dtype, elements, matrix, scales, vectors
from ._weights import packed_view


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
    """torch._scaled_mm. The result has 16 or 32 bits, and is bfloat16 by default."""
    check_no_scale_result(scale_result)
    return cast(Tensor, _scaled_mm(input, mat2, scale_a, scale_b, bias, out_dtype, use_fast_accum, out))


def check_no_scale_result(scale_result: Tensor | None) -> None:
    if scale_result is not None:
        raise NotImplementedError("scale_result is for an FP8 result, which blocksmith does not write")


def result_type(a: Tensor, out_dtype: torch.dtype | None, out: Tensor | None = None) -> torch.dtype:
    if out_dtype is None and out is not None:
        check_dtype("out", out, torch.bfloat16, torch.float16, torch.float32)
        return out.dtype
    return out_dtype or (torch.float16 if a.dtype == torch.float16 else torch.bfloat16)


def bias_view(bias: Tensor | None, b: View, dtype: torch.dtype) -> View | None:
    if bias is None:
        return None
    check_dtype("bias", bias, dtype)
    return vectors("bias", bias, b.groups, b.rows)


def weight_view(name: str, data: Tensor, format: str, k: int, packed_rows: int | None, has_zero_points: bool) -> View:
    """`k` is that of A, by which packed bytes are read."""
    if packed_rows is not None:
        return packed_view(name, data, format, packed_rows, k, has_zero_points)
    if needs_packing(format):
        raise ValueError(f"{format} needs packed weights, which blocksmith.pack makes")
    return elements(name, data, operand_formats(format)[1])


def weight_scales_view(name: str, tensor: Tensor | None, format: Format, b: View, layout: str) -> View | None:
    if b.layout != "packed" or not format.packs_scales:
        return scales(name, tensor, format, b, layout)
    if tensor is not None:
        raise ValueError(f"{name} must be None, as they are packed into {b.name}")
    return None


def check_microscaled(a: View, b: View, format: Format) -> None:
    """These formats have no slow path for what is unaligned."""
    if format.scale not in (E8M0, E4M3) and b.layout != "packed":
        return
    for view in (a, b):
        if view.columns % 32:
            raise ValueError(f"{view.name} has {view.columns} elements along K; {format.name} needs a multiple of 32")
        if view.layout not in ("row", "packed") or not view.is_aligned:
            raise ValueError(f"{view.name} must be contiguous along K, in lines that start on multiples of 16 bytes")


# ---- scaled_mm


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
        return lambda input, mat2, scale_a, *rest: _scaled_mm.run(
            input, mat2, scale_a.repeat_interleave(height, 0)[:rows], *rest
        )
    a, b = elements("input", input, a_format), elements("mat2", mat2, b_format, transposed=True)
    check_factors(a, b)
    check_microscaled(a, b, b_format)
    layout = "row" if scale_a.dtype == torch.float32 else "128x4"
    dtype = result_type(input, out_dtype, out)
    product = Product(
        "scaled_mm",
        dtype_name(a_format, b_format),
        {
            "a": a,
            "b": b,
            "a_scales": scales("scale_a", scale_a, a_format, a, layout),
            "b_scales": scales("scale_b", scale_b, b_format, b, layout, transposed=True),
            "c": bias_view(bias, b, dtype),
        },
        out,
        dtype,
        input.device,
        bias="" if bias is None else "vector",
        fast_accum=int(use_fast_accum and b_format.block_columns == WHOLE),  # it is a permission, not a demand
    )
    return lambda input, mat2, scale_a, scale_b, bias, *rest: product(input, mat2, rest[-1], scale_a, scale_b, bias)


def _fake_scaled_mm(input: Tensor, mat2: Tensor, *rest: object) -> Tensor:
    dtype = result_type(input, cast("torch.dtype | None", rest[3]))
    return input.new_empty((input.size(0), mat2.size(1)), dtype=dtype)


def global_scale_view(global_scale: Tensor | None, b: View, format: Format) -> View | None:
    if global_scale is None:
        return None
    if not format.has_global_scale:
        raise ValueError(f"global_scale is for nvfp4, but b is {format.name}")
    check_dtype("global_scale", global_scale, torch.float32)
    groups, count = b.groups or 1, global_scale.numel()
    if count not in (1, groups, groups * b.rows) or not global_scale.is_contiguous():
        sizes = " or ".join(map(str, sorted({1, groups, groups * b.rows})))
        raise ValueError(f"global_scale has the shape {list(global_scale.shape)}; it must be {sizes} contiguous values")
    return View("global_scale", b.groups, b.rows, 1, group_stride=count // groups, row_stride=int(count > groups))


def routing_view(name: str, routing: Tensor, length: int) -> View:
    check_dtype(name, routing, torch.int32)
    check_dimensions(name, routing, 1)
    return vectors(name, routing, None, length)


_scaled_mm: Op = Op(
    "scaled_mm",
    "Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType? out_dtype, "
    "bool use_fast_accum",
    _plan_scaled_mm,
    _fake_scaled_mm,
)
