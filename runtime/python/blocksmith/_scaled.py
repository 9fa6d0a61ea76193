"""scaled_mm, which infers its formats as PyTorch does, and gemm, which is told them."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

from ._formats import E2M1_PAIR, E4M3, E5M2, E8M0, FORMATS, WHOLE, Format, dtype_name, needs_packing, operand_formats
from ._kernel import Product, check_factors
from ._op import Op, Run
from ._views import View, check_dimensions, check_dtype, elements, matrix, scales, vectors
from ._weights import Packed, packed_view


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


def gemm(
    a: Tensor,
    b: Tensor | Packed,
    a_scales: Tensor | None,
    b_scales: Tensor | None,
    format: str,
    *,
    a_scale_layout: str = "row",
    b_scale_layout: str = "row",
    global_scale: Tensor | None = None,
    bias: Tensor | None = None,
    indices: Tensor | None = None,
    counts: Tensor | None = None,
    offsets: Tensor | None = None,
    expected_m: int | None = None,
    load: str | None = None,
    shuffled_b: bool = False,
    constant_b: bool = False,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """a[M, K] times the transpose of b[N, K], in any quantized format, for one b or for a stack of experts.

    Args:
        b: A tensor, or what `pack` gave. Scales that were packed with it are None here.
        format: Such as "fp8-block", "nvfp4" or "bf16:mxfp4". A 16-bit operand's scales are None.
        a_scale_layout, b_scale_layout: The scale_layout that `quantize` was given. Float32 scales need none, as their
            strides tell.
        global_scale: NVFP4's float32 factor of the product: one, one for each expert, or one for each row of b.
        bias: [N] in the result's type, or [G, N] for experts.
        indices: int32 [M]: each row's expert, or -1. An expert's rows start on a multiple of 128.
        counts: int32 [G]: how many rows count in each matrix of a[G, M, K].
        offsets: int32 [G]: where each expert's rows end.
        expected_m: With counts, their usual size. It guides the choice of kernel.
        load: How the rows spread over the experts, which guides it too: "even" (the default), "ramp", "skewed",
            or proportions such as "60/4/1/0".
        shuffled_b: b and its scales lie in TensorRT-LLM's order.
        constant_b: A promise that no kernel that may still be running writes b, which may then load early.
        batch_invariant: A row's bits depend on neither M nor the other rows.
        out_dtype: By default that of out, else float16 for a float16 a, else bfloat16.
        activation: "relu", "relu2", "silu", "gelu" or "gelu_tanh", applied in fp32 after the bias.
    """
    packing: tuple[int | None, bool] = None, False
    if isinstance(b, Packed):
        _check_packed(a, b, format, _result_type(a, out_dtype, out))
        packing = b.n, b.has_zero_points
        b = b.data
    tensors = a, b, a_scales, b_scales, bias, global_scale, indices, counts, offsets
    options = format, a_scale_layout, b_scale_layout, expected_m, load, shuffled_b, constant_b, fast_accum
    return cast(Tensor, _gemm(*tensors, *options, batch_invariant, activation, *packing, out_dtype, out))


def _check_packed(a: Tensor, b: Packed, format: str, out_dtype: torch.dtype) -> None:
    """The op sees only the size of the packed bytes."""
    (a_format, b_format), (packed_a, packed_b) = operand_formats(format), operand_formats(b.format)
    if b_format is not packed_b or a_format.element.itemsize != packed_a.element.itemsize:
        raise ValueError(f"b was packed for {b.format}, not for {format}")
    if a.dim() and a.size(-1) != b.k:
        raise ValueError(f"a has {a.size(-1)} elements along K, but b has {b.k}")
    wanted = (
        a_format.element if a_format.scale is None else torch.float16 if out_dtype == torch.float16 else torch.bfloat16
    )
    if b_format.is_int4 and b.scale_dtype != wanted:
        raise TypeError(f"b was packed with {b.scale_dtype} scales, but this product needs {wanted} ones")


def check_no_scale_result(scale_result: Tensor | None) -> None:
    if scale_result is not None:
        raise NotImplementedError("scale_result is for an FP8 result, which blocksmith does not write")


def _result_type(a: Tensor, out_dtype: torch.dtype | None, out: Tensor | None = None) -> torch.dtype:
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
    dtype = _result_type(input, out_dtype, out)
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
    dtype = _result_type(input, cast("torch.dtype | None", rest[3]))
    return input.new_empty((input.size(0), mat2.size(1)), dtype=dtype)


# ---- gemm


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


def _plan_gemm(
    a_data: Tensor,
    b_data: Tensor,
    a_scales: Tensor | None,
    b_scales: Tensor | None,
    bias: Tensor | None,
    global_scale: Tensor | None,
    indices: Tensor | None,
    counts: Tensor | None,
    offsets: Tensor | None,
    format: str,
    a_scale_layout: str,
    b_scale_layout: str,
    expected_m: int | None,
    load: str | None,
    shuffled_b: bool,
    constant_b: bool,
    fast_accum: bool,
    batch_invariant: bool,
    activation: str | None,
    packed_rows: int | None,
    has_zero_points: bool,
    out_dtype: torch.dtype | None,
    out: Tensor | None,
) -> Run:
    routings = [
        (op, name, tensor)
        for op, name, tensor in (
            ("grouped_contiguous", "indices", indices),
            ("grouped_masked", "counts", counts),
            ("grouped_offsets", "offsets", offsets),
        )
        if tensor is not None
    ]
    if len(routings) > 1:
        raise ValueError("give only one of indices, counts and offsets")
    if expected_m is not None and (counts is None or expected_m < 0):
        raise ValueError(f"expected_m is {expected_m}; it goes with counts, and must not be negative")
    check_dimensions("a", a_data, 2 if counts is None else 3)
    check_dimensions("b", b_data, 3 if routings else 2)
    a_format, b_format = operand_formats(format)
    if shuffled_b and packed_rows is not None:
        raise ValueError("a packed b is not shuffled; give that option to pack")
    a = elements("a", a_data, a_format)
    b = weight_view("b", b_data, format, a.columns, packed_rows, has_zero_points)
    check_factors(a, b)
    check_microscaled(a, b, b_format)
    dtype = _result_type(a_data, out_dtype, out)
    views = {
        "a": a,
        "b": b,
        "a_scales": scales("a_scales", a_scales, a_format, a, a_scale_layout),
        "b_scales": weight_scales_view("b_scales", b_scales, b_format, b, b_scale_layout),
        "c": bias_view(bias, b, dtype),
        "global_scale": global_scale_view(global_scale, b, b_format),
    }
    op = "scaled_mm" if b_format.scale or packed_rows is None else "mm" if bias is None else "addmm"
    if routings:
        op, name, routing = routings[0]
        views["routing"] = routing_view(name, routing, a.rows if routing is indices else b.groups or 0)
    product = Product(
        op,
        dtype_name(a_format, b_format),
        views,
        out,
        dtype,
        a_data.device,
        expected_m=None if counts is None else max(1, min(a.rows, a.rows if expected_m is None else expected_m)),
        capacity=0 if counts is None else a.rows,
        bias="" if bias is None else "vector",
        b_layout="shuffled" if shuffled_b else b.layout or "",
        zero_points=int(has_zero_points),
        constant_b=int(constant_b),
        fast_accum=int(fast_accum),
        batch_invariant=int(batch_invariant),
        activation=activation or "",
        load=load if load and load.isalpha() else "",
        histogram=load if load and not load.isalpha() else "",
    )
    routing_at = 6 if indices is not None else 7 if counts is not None else 8
    return lambda *args: product(args[0], args[1], args[-1], *args[2:6], args[routing_at])


def routing_view(name: str, routing: Tensor, length: int) -> View:
    check_dtype(name, routing, torch.int32)
    check_dimensions(name, routing, 1)
    return vectors(name, routing, None, length)


def _fake_gemm(a: Tensor, b: Tensor, *rest: object) -> Tensor:
    n = b.size(-2) if rest[-3] is None else cast(int, rest[-3])
    return a.new_empty((*a.shape[:-1], n), dtype=_result_type(a, cast("torch.dtype | None", rest[-1])))


_scaled_mm: Op = Op(
    "scaled_mm",
    "Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType? out_dtype, "
    "bool use_fast_accum",
    _plan_scaled_mm,
    _fake_scaled_mm,
)
_gemm = Op(
    "gemm",
    "Tensor a, Tensor b, Tensor? a_scales, Tensor? b_scales, Tensor? bias, Tensor? global_scale, Tensor? indices, "
    "Tensor? counts, Tensor? offsets, str format, str a_scale_layout, str b_scale_layout, SymInt? expected_m, "
    "str? load, bool shuffled_b, bool constant_b, bool fast_accum, bool batch_invariant, str? activation, "
    "SymInt? packed_rows, bool has_zero_points, ScalarType? out_dtype",
    _plan_gemm,
    _fake_gemm,
)
