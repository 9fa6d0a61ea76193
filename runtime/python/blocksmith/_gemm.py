"""gemm, which is told its formats, and has every option of the epilogue."""

from __future__ import annotations

from typing import Any, cast, overload

import torch
from torch import Tensor

from . import _cuda
from ._cache import load_options
from ._formats import dtype_name, operand_formats
from ._kernel import NO_CLAMP, Clamp, Product, check_factors
from ._op import Op, Run
from ._quantize import Quantized, QuantizedOutput
from ._scaled import (
    bias_view,
    check_microscaled,
    global_scale_view,
    result_type,
    routing_view,
    weight_scales_view,
    weight_view,
)
from ._views import View, check_dimensions, check_dtype, check_shape, elements, matrix, scales, wrong_strides
from ._weights import Packed

_GROUPED_OPS = {"indices": "grouped_contiguous", "counts": "grouped_masked", "offsets": "grouped_offsets"}


@overload
def gemm(
    a: Tensor,
    b: Tensor | Packed,
    a_scales: Tensor | None,
    b_scales: Tensor | None,
    format: str,
    *,
    out_format: str,
    **options: Any,
) -> Quantized: ...
@overload
def gemm(
    a: Tensor,
    b: Tensor | Packed,
    a_scales: Tensor | None,
    b_scales: Tensor | None,
    format: str,
    *,
    out_format: None = None,
    **options: Any,
) -> Tensor: ...
def gemm(  # type: ignore[misc]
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
    gate: str | None = None,
    clamp: Clamp | None = None,
    residual: Tensor | None = None,
    out_format: str | None = None,
    out_scale: Tensor | None = None,
    out_scale_layout: str = "row",
    rounding: str | None = None,
) -> Tensor | Quantized:
    """a[M, K] times the transpose of b[N, K], in any format, for one b or for a stack of experts.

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
            "random", or proportions such as "60/4/1/0".
        shuffled_b: b and its scales lie in TensorRT-LLM's order.
        constant_b: A promise that no kernel that is still running writes b or the routing, which may then load early.
        batch_invariant: A row's bits depend on neither M nor the other rows.
        out_dtype: By default that of out, else float16 for a float16 a, else bfloat16.
        activation: "relu", "relu2", "silu", "gelu" or "gelu_tanh", applied in fp32 after the bias.
        gate: "halves" or "interleaved": how gates and ups lie among the rows of b. The result, activation(gate) * up,
            has N / 2 columns.
        clamp: Makes a "silu" gate the clamped one of gpt-oss or DeepSeek-V4.
        residual: Added last. It has the result's shape and out_dtype, and may be out.
        out_format: Quantize the result to "fp8-1x128", "fp8-tensor", "mxfp8", "mxfp4" or "nvfp4".
        out_scale, out_scale_layout, rounding: What `quantize` calls scale, scale_layout and rounding. The formats that
            have a scale for the whole tensor need it given.
    """
    packing: tuple[int | None, bool] = None, False
    if isinstance(b, Packed):
        _check_packed(a, b, format, result_type(a, out_dtype, out))
        packing = b.n, b.has_zero_points
        b = b.data
    tensors = a, b, a_scales, b_scales, bias, global_scale, indices, counts, offsets
    options = format, a_scale_layout, b_scale_layout, expected_m, load, shuffled_b, constant_b, fast_accum
    arguments = *tensors, *options, batch_invariant, activation, *packing, out_dtype, out
    if {gate, clamp, out_format, rounding} == {None} and residual is out_scale is None and out_scale_layout == "row":
        return cast(Tensor, _gemm(*arguments))
    constants = map(float, clamp or NO_CLAMP)
    epilogue = residual, out_scale, gate or "", *constants, out_format or "", out_scale_layout, rounding or ""
    written: list[Tensor] = _fused_gemm(*epilogue, *arguments, None)
    return QuantizedOutput.result(written, out_scale) if out_format else written[0]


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


def _product_of(
    more_views: dict[str, View | None],
    more_options: dict[str, Any],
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
) -> tuple[Product, int]:
    """Also says which of the op's arguments is the routing."""
    given = {"indices": indices, "counts": counts, "offsets": offsets}
    routings = {name: tensor for name, tensor in given.items() if tensor is not None}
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
    dtype = result_type(a_data, out_dtype, out)
    views = {
        "a": a,
        "b": b,
        "a_scales": scales("a_scales", a_scales, a_format, a, a_scale_layout),
        "b_scales": weight_scales_view("b_scales", b_scales, b_format, b, b_scale_layout),
        "c": bias_view(bias, b, dtype),
        "global_scale": global_scale_view(global_scale, b, b_format),
        **more_views,
    }
    op = "scaled_mm" if b_format.scale else "mm" if bias is None else "addmm"
    for name, routing in routings.items():
        op = _GROUPED_OPS[name]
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
        **load_options(load),
        **more_options,
    )
    return product, 6 if indices is not None else 7 if counts is not None else 8


def _plan_gemm(*args: Any) -> Run:
    product, routing_at = _product_of({}, {}, *args)
    return lambda *args: product(args[0], args[1], args[-1], *args[2:6], args[routing_at])


def _fake_gemm(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    n = b.size(-2) if rest[-3] is None else cast(int, rest[-3])
    return a.new_empty((*a.shape[:-1], n), dtype=result_type(a, rest[-1]))


# ---- The same with a gate, a residual or a quantized result


def _plan_fused(
    residual: Tensor | None,
    out_scale: Tensor | None,
    gate: str,
    gate_limit: float,
    gate_alpha: float,
    gate_beta: float,
    out_format: str,
    out_scale_layout: str,
    rounding: str,
    *rest: Any,
) -> Run:
    *of_gemm, out, out_scales = rest
    meta = [torch.empty_like(x, device="meta") if isinstance(x, Tensor) else x for x in of_gemm]
    *shape, n = _fake_gemm(*meta).shape
    shape.append(n // 2 if gate else n)
    if gate and n % 2:
        raise ValueError(f"b has {n} rows; a gate takes them in pairs")
    views: dict[str, View | None] = {}
    options: dict[str, Any] = {
        "gate": gate,
        "clamp": Clamp(gate_limit, gate_alpha, gate_beta),
        "residual": int(residual is not None),
    }
    if residual is not None:
        check_dtype("residual", residual, result_type(of_gemm[0], of_gemm[-1], out))
        check_shape("residual", residual, tuple(shape))
        views["residual"] = view = matrix("residual", residual)
        if view.layout != "row":
            raise wrong_strides("residual", residual, "row-major")
    output = None
    if out_format:
        if out is not None or out_scales is not None:
            raise ValueError("a quantized result takes no out")
        output = QuantizedOutput(
            out_format, tuple(shape), out_scale_layout, out_scale, "out_scale", of_gemm[0].device, is_grouped=True
        )
        views |= {"d_scales": output.scales, "d_global_scale": output.global_scale}
        options |= {"output": output.data, "d_format": out_format, "d_scales": out_scale_layout, "rounding": rounding}
    elif out_scale is not None or rounding or out_scale_layout != "row":
        raise ValueError("out_scale, out_scale_layout and rounding need an out_format")
    product, routing_at = _product_of(views, options, *[*of_gemm, out])

    def run(residual: Tensor | None, out_scale: Tensor | None, *rest: Any) -> list[Tensor]:
        (a, b, *others), d = rest[7:], rest[-2]
        if output:
            written = output.allocate()
        else:
            written = [
                _cuda.empty(product.shape, product.strides, product.dtype, product.device_index) if d is None else d
            ]
        d_scales, d_global_scale = [*written[1:], out_scale, None][:2]
        if product.kernel:
            tensors = *others[:4], others[routing_at - 2], d_scales
            product.kernel.launch(a, b, written[0], *tensors, residual=residual, d_global_scale=d_global_scale)
        return written

    return run


def _fake_fused(_: Tensor | None, scale: Tensor | None, gate: str, *rest: Any) -> list[Tensor]:
    out_format, layout, plain = rest[3], rest[4], _fake_gemm(*rest[6:])
    shape = *plain.shape[:-1], plain.size(-1) // (2 if gate else 1)
    return QuantizedOutput.fake(plain, out_format, shape, layout) if out_format else [plain.new_empty(shape)]


_PARAMETERS = (
    "Tensor a, Tensor b, Tensor? a_scales, Tensor? b_scales, Tensor? bias, Tensor? global_scale, Tensor? indices, "
    "Tensor? counts, Tensor? offsets, str format, str a_scale_layout, str b_scale_layout, SymInt? expected_m, "
    "str? load, bool shuffled_b, bool constant_b, bool fast_accum, bool batch_invariant, str? activation, "
    "SymInt? packed_rows, bool has_zero_points, ScalarType? out_dtype"
)
_gemm = Op("gemm", _PARAMETERS, _plan_gemm, _fake_gemm)
_fused_gemm = Op(
    "fused_gemm",
    "Tensor? residual, Tensor? out_scale, str gate, float gate_limit, float gate_alpha, float gate_beta, "
    f"str out_format, str out_scale_layout, str rounding, {_PARAMETERS}",
    _plan_fused,
    _fake_fused,
    outputs=("out", "out_scales"),
)
