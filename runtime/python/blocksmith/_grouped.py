"""PyTorch's grouped GEMMs, in which offsets cut whichever side has no matrix for each group."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._dense import factor_gradients, factors
from ._formats import E4M3, E5M2, FLOAT_NAMES, FORMATS, dtype_name
from ._kernel import Product, check_factors
from ._op import Op, Run
from ._scaled import bias_view, routing_view
from ._views import View, check_dimensions, check_dtype, elements, scales


def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """torch._grouped_mm in bfloat16 or float16. Where offs cuts M, there may be a bias of [G, N]."""
    return cast(Tensor, grouped_mm_op(input, mat2, offs, bias, out_dtype, None))


def scaled_grouped_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """torch._scaled_grouped_mm with a scale for each row. `gemm` takes experts in the other formats."""
    if scale_result is not None:
        raise NotImplementedError("scale_result is for an FP8 result, which a grouped product does not write")
    return cast(
        Tensor, scaled_grouped_mm_op(input, mat2, scale_a, scale_b, offs, bias, out_dtype, use_fast_accum, None)
    )


def _cut(a: View, b: View, offs: Tensor | None, bias: Tensor | None) -> tuple[str, View | None]:
    """The side that is cut, if any, and the view of the offsets."""
    cut = ("k" if b.groups is None else "m") if a.groups is None else "n" if b.groups is None else ""
    if bias is not None and cut != "m":
        raise ValueError("bias needs an input of two dimensions and a mat2 of three")
    if (offs is None) != (not cut):
        raise ValueError("offs must be given if input or mat2 has two dimensions, and only then")
    if offs is None:
        return cut, None
    groups = offs.numel() if cut == "k" else a.groups or b.groups or 0
    return cut, replace(routing_view("offs", offs, groups), groups=groups, group_stride=0)


def _is_expanded(view: View) -> bool:
    return view.group_stride == 0 and (view.groups or 0) > 1 and view.rows * view.columns > 0


def _plan_grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    out: Tensor | None,
) -> Run:
    a, b = factors("input", input, mat2, 2, 3)
    cut, routing = _cut(a, b, offs, bias)
    copies_a, copies_b = (not view.layout or (cut and _is_expanded(view)) for view in (a, b))
    if copies_a or copies_b:
        return lambda input, mat2, *rest: grouped_mm_op.run(
            input.contiguous() if copies_a else input, mat2.contiguous() if copies_b else mat2, *rest
        )
    dtype = out_dtype or input.dtype
    product = Product(
        "grouped_offsets" if cut else "bmm",
        FLOAT_NAMES[input.dtype],
        {"a": a, "b": b, "c": bias_view(bias, b, dtype), "routing": routing},
        out,
        dtype,
        input.device,
        cut=cut,
        bias="" if bias is None else "vector",
    )
    return lambda input, mat2, offs, bias, _, out: product(input, mat2, out, None, None, bias, None, offs)


def _plan_scaled_grouped_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    use_fast_accum: bool,
    out: Tensor | None,
) -> Run:
    for name, tensor in ("input", input), ("mat2", mat2):
        check_dimensions(name, tensor, 2, 3)
        check_dtype(name, tensor, E4M3, E5M2)
    a_format, b_format = (FORMATS["fp8-row" if tensor.dtype == E4M3 else "fp8-row-e5m2"] for tensor in (input, mat2))
    a, b = elements("input", input, a_format), elements("mat2", mat2, b_format, transposed=True)
    check_factors(a, b)
    cut, routing = _cut(a, b, offs, bias)
    # Where K is cut, each group has scales of its own for every row.
    a_scaled, b_scaled = (replace(view, groups=routing.groups) if routing and cut == "k" else view for view in (a, b))
    dtype = out_dtype or torch.bfloat16
    product = Product(
        "grouped_offsets" if cut else "grouped_masked",
        dtype_name(a_format, b_format),
        {
            "a": a,
            "b": b,
            "a_scales": scales("scale_a", scale_a, a_format, a_scaled, "row"),
            "b_scales": scales("scale_b", scale_b, b_format, b_scaled, "row"),
            "c": bias_view(bias, b, dtype),
            "routing": routing,
        },
        out,
        dtype,
        input.device,
        cut=cut,
        capacity=0 if cut else a.rows,
        bias="" if bias is None else "vector",
        fast_accum=int(use_fast_accum),
    )

    def run(
        input: Tensor,
        mat2: Tensor,
        scale_a: Tensor,
        scale_b: Tensor,
        offs: Tensor | None,
        bias: Tensor | None,
        *rest: Any,
    ) -> Tensor:
        if offs is None:  # a batch is a masked product in which every row counts
            offs = torch.full((input.size(0),), a.rows, dtype=torch.int32, device=input.device)
        return product(input, mat2, rest[-1], scale_a, scale_b, bias, None, offs)

    return run


def _fake_product(input: Tensor, mat2: Tensor, offs: Tensor | None, dtype: torch.dtype) -> Tensor:
    groups = () if input.dim() != mat2.dim() else (input if offs is None else offs).shape[:1]
    return input.new_empty((*groups, input.size(-2), mat2.size(-1)), dtype=dtype)


# ---- Gradients. Those of each form are two of the others.


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _whole_product(left: Tensor, right: Tensor, offs: Tensor | None) -> Tensor:
    """With zeros past the last group, where grouped_mm writes nothing."""
    product = grouped_mm(left, right, offs)
    if offs is None or left.dim() == right.dim():
        return product
    is_unused = torch.arange(product.size(left.dim() - 2), device=offs.device) >= pad(offs, (1, 0)).amax()
    return product.masked_fill_(is_unused[:, None] if left.dim() == 2 else is_unused, 0)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    input, mat2, offs, bias = ctx.saved_tensors
    grads = factor_gradients(lambda x, y: _whole_product(x, y, offs), input, mat2, grad, ctx.needs_input_grad)
    if not ctx.needs_input_grad[3]:
        return *grads, None, None, None
    sums = grouped_mm(input.new_ones((1, grad.size(0))), grad.to(input.dtype), offs, None, bias.dtype)
    return *grads, None, sums.view(bias.shape), None


grouped_mm_op: Op = Op(
    "grouped_mm",
    "Tensor input, Tensor mat2, Tensor? offs, Tensor? bias, ScalarType? out_dtype",
    _plan_grouped_mm,
    lambda input, mat2, offs, bias, out_dtype: _fake_product(input, mat2, offs, out_dtype or input.dtype),
    save=_save,
    backward=_backward,
)
scaled_grouped_mm_op = Op(
    "scaled_grouped_mm",
    "Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? offs, Tensor? bias, ScalarType? out_dtype, "
    "bool use_fast_accum",
    _plan_scaled_grouped_mm,
    lambda input, mat2, scale_a, scale_b, offs, bias, out_dtype, use_fast_accum: _fake_product(
        input, mat2, offs, out_dtype or torch.bfloat16
    ),
)
