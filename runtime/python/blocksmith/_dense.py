"""mm, addmm and bmm in 16 bits, with their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from ._formats import FLOAT_NAMES, check_choice
from ._kernel import Product, check_factors
from ._op import Op, Run
from ._views import View, check_dimensions, check_dtype, matrix


def mm(input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """torch.mm in bfloat16 or float16."""
    return cast(Tensor, mm_op(input, mat2, out_dtype, out))


def bmm(input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """torch.bmm in bfloat16 or float16."""
    return cast(Tensor, bmm_op(input, mat2, out_dtype, out))


def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """torch.addmm in bfloat16 or float16."""
    return cast(Tensor, addmm_op(input, mat1, mat2, out_dtype, beta, alpha, out))


def factors(name: str, left: Tensor, mat2: Tensor, *dimensions: int) -> tuple[View, View]:
    """A and B of left @ mat2. Either may have no layout, and must then be copied."""
    check_dtype(name, left, torch.bfloat16, torch.float16)
    check_dtype("mat2", mat2, left.dtype)
    check_dimensions(name, left, *dimensions)
    check_dimensions("mat2", mat2, *dimensions)
    a, b = matrix(name, left), matrix("mat2", mat2).t()
    check_factors(a, b)
    return a, b


def with_layout(tensor: Tensor, view: View) -> Tensor:
    return tensor if view.layout else tensor.contiguous()


def _plan_product(op: Op, input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None, out: Tensor | None) -> Run:
    a, b = factors("input", input, mat2, 3 if op is bmm_op else 2)
    if not (a.layout and b.layout):
        return lambda input, mat2, *rest: op.run(with_layout(input, a), with_layout(mat2, b), *rest)
    product = Product(op.name, FLOAT_NAMES[input.dtype], {"a": a, "b": b}, out, out_dtype or input.dtype, input.device)
    return lambda input, mat2, _, out: product(input, mat2, out)


def _plan_addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | None,
    beta: float,
    alpha: float,
    out: Tensor | None,
) -> Run:
    a, b = factors("mat1", mat1, mat2, 2)
    dtype, shape = out_dtype or mat1.dtype, (a.rows, b.rows)
    check_choice("out_dtype", dtype, FLOAT_NAMES)
    check_dtype("input", input, *{dtype, mat1.dtype})
    if input.dim() > 2 or any(
        size not in (1, full) for size, full in zip(input.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"input has the shape {list(input.shape)}, which does not broadcast to {list(shape)}")
    if not (a.layout and b.layout):
        return lambda input, mat1, mat2, *rest: addmm_op.run(input, with_layout(mat1, a), with_layout(mat2, b), *rest)

    if input.dim() == 2 and input.size(0) > 1 and input.stride(0) == 0:  # an expanded vector
        return lambda input, *rest: addmm_op.run(input[:1], *rest)
    is_vector = input.dim() < 2 or input.size(0) == 1
    wanted = (1, b.rows) if is_vector else shape
    c = matrix("input", input.expand(wanted))
    if c.layout != "row" or input.dtype != dtype:
        return lambda input, *rest: addmm_op.run(input.expand(wanted).contiguous().to(dtype), *rest)
    product = Product(
        "addmm",
        FLOAT_NAMES[mat1.dtype],
        {"a": a, "b": b, "c": c},
        out,
        dtype,
        mat1.device,
        alpha=alpha,
        beta=beta,
        bias="vector" if is_vector else "matrix",
    )
    return lambda input, mat1, mat2, *rest: product(mat1, mat2, rest[-1], None, None, input)


def _fake_product(input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None, *_: float) -> Tensor:
    return input.new_empty((*input.shape[:-1], mat2.shape[-1]), dtype=out_dtype)


# ---- Gradients


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _save_addmm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, mat1, mat2, _, ctx.beta, ctx.alpha = inputs
    ctx.input_shape, ctx.input_dtype = input.shape, input.dtype
    ctx.save_for_backward(mat1, mat2)


def factor_gradients(
    multiply: Callable[[Tensor, Tensor], Tensor], left: Tensor, right: Tensor, grad: Tensor, needs: Sequence[bool]
) -> list[Tensor | None]:
    grad = grad.to(left.dtype)

    def laid_out_like(factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """A weight arrives transposed, and a gradient that lay the other way would be copied."""
        return multiply(y.mT, x.mT).mT if factor.stride(-1) != 1 else multiply(x, y)

    return [
        laid_out_like(left, grad, right.mT) if needs[0] else None,
        laid_out_like(right, left.mT, grad) if needs[1] else None,
    ]


def _product_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    left, right = ctx.saved_tensors
    return *factor_gradients(bmm if left.dim() == 3 else mm, left, right, grad, ctx.needs_input_grad), None


def _addmm_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    def times(tensor: Tensor | None, factor: float) -> Tensor | None:
        return tensor if tensor is None or factor == 1 else tensor * factor

    grad_input = grad.sum_to_size(ctx.input_shape).to(ctx.input_dtype) if ctx.needs_input_grad[0] else None
    mat1, mat2 = ctx.saved_tensors
    grad_mat1, grad_mat2 = factor_gradients(mm, mat1, mat2, grad, ctx.needs_input_grad[1:])
    return times(grad_input, ctx.beta), times(grad_mat1, ctx.alpha), times(grad_mat2, ctx.alpha), None, None, None


def _product_op(name: str) -> Op:
    op: Op = Op(
        name,
        "Tensor input, Tensor mat2, ScalarType? out_dtype",
        lambda *args: _plan_product(op, *args),
        _fake_product,
        save=_save_product,
        backward=_product_backward,
    )
    return op


mm_op, bmm_op = _product_op("mm"), _product_op("bmm")
addmm_op: Op = Op(
    "addmm",
    "Tensor input, Tensor mat1, Tensor mat2, ScalarType? out_dtype, float beta, float alpha",
    _plan_addmm,
    lambda input, *rest: _fake_product(*rest),
    save=_save_addmm,
    backward=_addmm_backward,
)
