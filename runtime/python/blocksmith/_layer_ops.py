"""The ops behind MLP, Experts and the engines' layers of both kinds. Each is one call into the library for any M."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _cuda
from ._cache import Problem, load_options
from ._formats import FLOAT_NAMES, HALF_TYPES, WHOLE, dtype_name, operand_formats
from ._kernel import NO_CLAMP, Clamp, Kernel, renamed
from ._layer import Launches, Views, rounding_for
from ._linear_op import ByDoubling, any_rows, needs_copy, norm_views, row_major, rows_from, run_behind_norm
from ._op import Op, Run
from ._scaled import bias_view, check_microscaled, global_scale_view, weight_scales_view, weight_view
from ._views import View, check_dimensions, check_dtype, check_shape, one_scale, vectors, wrong_strides


class Projection(NamedTuple):
    """The tensors of one of a layer's two GEMMs. The weight is a matrix, or a stack of them, and may be packed."""

    weight: Tensor
    scales: Tensor | None = None
    bias: Tensor | None = None
    global_scale: Tensor | None = None
    input_scale: Tensor | None = None


_UP_ROLES = "b", "b_scales", "c", "global_scale", "input_scale"
_DOWN_ROLES = "down", "down_scales", "down_bias", "down_global_scale", "down_input_scale"
_UP_NAMES, _DOWN_NAMES = (tuple(f"{side}_{name}" for name in Projection._fields) for side in ("up", "down"))
_WEIGHT_PARAMETERS = ", ".join(
    f"Tensor{'' if name.endswith('weight') else '?'} {name}" for name in _UP_NAMES + _DOWN_NAMES
)


@dataclass(frozen=True)
class LayerOptions:
    """What a layer's tensors do not tell. An op takes it as text, since a traced graph can hold no other object."""

    activation: str = "silu"
    gate: str = "halves"
    norm: str = ""
    zero_points: bool = False
    constant_b: bool = False
    batch_invariant: bool = False
    shared_expert: bool = False
    weigh_input: bool = False
    uncombined: bool = False
    load: str = ""
    pow2_scales: bool = False

    @property
    def text(self) -> str:
        options = vars(self) | load_options(self.load)
        return " ".join(f"{name}={1 if value is True else value}" for name, value in options.items() if value)


def layer_problem(format: str, m: int, n: int, k: int, dtype: torch.dtype, options: str, **more: str | int) -> Problem:
    """It is an MLP unless `more` has a top_k."""
    a, b = operand_formats(format)
    common: dict[str, str | int] = {"out": FLOAT_NAMES[dtype], "rounding": rounding_for(a.name) or ""}
    given = dict(word.partition("=")[::2] for word in options.split())
    if "activation" not in given:
        raise ValueError("a layer needs an activation")
    return Problem(
        "moe" if more.get("top_k") else "mlp",
        dtype_name(a, b),
        m,
        n,
        k,
        {**common, **given, **dict(sorted(more.items()))},
    )


def _projection_views(
    names: tuple[str, ...], tensors: Projection, format: str, dtype: torch.dtype, k: int, *packing: Any
) -> list[View | None]:
    a_format, b_format = operand_formats(format)
    b = weight_view(names[0], tensors.weight, format, k, *packing)
    if b.columns != k:
        raise ValueError(f"{names[0]} has {b.columns} elements along K, but its input has {k}")
    if b.layout == "column":
        raise wrong_strides(names[0], tensors.weight, "row-major")
    check_microscaled(b, b, b_format)
    scales = weight_scales_view(names[1], tensors.scales, b_format, b, "row")
    if scales and scales.layout == "column":
        assert tensors.scales is not None
        raise wrong_strides(names[1], tensors.scales, "row-major")
    if (a_format.block_rows == WHOLE or a_format.has_global_scale) != (tensors.input_scale is not None):
        raise ValueError(
            f"{names[4]} is for inputs in fp8-tensor and nvfp4, which need it; these are in {a_format.name}"
        )
    input_scale = one_scale(names[4], tensors.input_scale)
    factor = global_scale_view(tensors.global_scale, b, b_format)
    if a_format.has_global_scale:  # the input's goes into it
        factor = factor or View(names[3])
    views = b, scales, bias_view(tensors.bias, b, dtype), factor, input_scale
    return [view and replace(view, name=name) for name, view in zip(names, views, strict=True)]


class _Layer:
    """A layer's checked weights, and its launches on any number of tokens."""

    def __init__(
        self,
        input: Tensor,
        weights: tuple[Any, ...],
        format: str,
        options: str,
        packed_inner: int | None,
        dimensions: int,
    ) -> None:
        a_format = operand_formats(format)[0]
        check_dtype("input", input, *(HALF_TYPES if a_format.scale else [a_format.element]))
        up, down = Projection(*weights[:5]), Projection(*weights[5:])
        check_dimensions(_UP_NAMES[0], up.weight, dimensions)
        check_dimensions(_DOWN_NAMES[0], down.weight, dimensions)
        if (up.bias is None) != (down.bias is None):
            raise ValueError("give both projections a bias, or neither")
        self.format, self.options, self.dtype, self.device = format, options, input.dtype, input.device
        self.k, self._scales_factors = input.size(1), a_format.has_global_scale
        sums = 2 if "gate=" in options else 1
        self.n = up.weight.size(-2) // sums if packed_inner is None else packed_inner
        rows = (None, None) if packed_inner is None else (sums * self.n, self.k)
        has_zero_points = "zero_points=" in options
        of_up = _projection_views(_UP_NAMES, up, format, self.dtype, self.k, rows[0], has_zero_points)
        of_down = _projection_views(_DOWN_NAMES, down, format, self.dtype, self.n, rows[1], has_zero_points)
        first, second = of_up[0], of_down[0]
        assert first and second
        if (first.groups, first.rows, second.rows) != (second.groups, sums * self.n, self.k):
            shapes = f"{list(up.weight.shape)} and {list(down.weight.shape)}"
            raise ValueError(f"weights of the shapes {shapes} do not take tokens of {self.k} there and back")
        self.groups = first.groups or 0
        self.views: Views = dict(zip(_UP_ROLES + _DOWN_ROLES, of_up + of_down, strict=True))
        self.more: dict[str, str | int] = {"bias": "" if up.bias is None else "vector", "b_layout": first.layout or ""}

    def launches(
        self, names: tuple[str, ...], views: Views, more: dict[str, str | int], **scalars: Any
    ) -> Callable[..., None]:
        """The result takes M, the tensors that `names` names, and the weights."""
        views = self.views | views | {"workspace": View("workspace")}
        more = self.more | more | {"clamp": int(scalars["clamp"] != NO_CLAMP)}
        index, arguments = self.device.index, {role: view.name for role, view in views.items() if view}

        def load(m: int) -> Launches:
            problem = layer_problem(self.format, m, self.n, self.k, self.dtype, self.options, **more)
            kernel = Kernel(
                problem, self.device, views, tensors=("workspace", *names, *_UP_NAMES, *_DOWN_NAMES), **scalars
            )
            if kernel.call is None:  # a dry run
                return lambda m, out, *_: out.zero_()
            calls, size = (kernel.call,), (kernel.workspace_bytes,)
            return lambda m, *tensors: _cuda.launch_here(
                calls, m, (_cuda.empty_here(size, (1,), torch.uint8), *tensors), index
            )

        by_doubling = ByDoubling(load)

        def launch(m: int, *tensors: Any) -> None:
            if self._scales_factors:
                tensors = *tensors[:-10], *_with_whole_factor(*tensors[-10:-5]), *_with_whole_factor(*tensors[-5:])
            try:
                (by_doubling.get((m - 1).bit_length()) or by_doubling.load(m))(m, *tensors)
            except ValueError as error:
                raise renamed(error, arguments) from None

        return launch


def _with_whole_factor(*tensors: Any) -> tuple[Any, ...]:
    """NVFP4's factor of the product is the input's global scale times the weight's."""
    *others, factor, input_scale = tensors
    return *others, input_scale if factor is None else factor * input_scale, input_scale


# ---- mlp


def _plan_mlp(input: Tensor, residual: Tensor | None, norm_weight: Tensor | None, *rest: Any) -> Run:
    *weights, format, options, packed_inner, epsilon, limit, alpha, beta, max_rows, given_out, given_residual = rest
    if given_out is not None or given_residual is not None:
        raise ValueError("an MLP takes no out")
    a = any_rows("input", input)
    layer = _Layer(input, tuple(weights), format, options, packed_inner, 2)
    if needs_copy(a):
        return lambda input, *rest: mlp.run(row_major(input), *rest)
    k = layer.k
    views: Views = {"a": a, "d": View("out", rows=2, columns=k, row_stride=k)}
    views |= norm_views(norm_weight, residual, k, input.dtype)
    if residual is not None and needs_copy(views["residual"]):
        return lambda input, residual, *rest: mlp.run(input, row_major(residual), *rest)
    names = "out", "input", "residual", "new_residual", "norm_weight"
    launch = layer.launches(
        names, views, {"residual": int(residual is not None)}, epsilon=epsilon, clamp=Clamp(limit, alpha, beta)
    )
    tensors = len(names) + len(weights)
    return run_behind_norm(lambda m, *arguments: launch(m, *arguments[:tensors]), input, k, k, max_rows)


mlp: Op = Op(
    "mlp",
    f"Tensor input, Tensor? residual, Tensor? norm_weight, {_WEIGHT_PARAMETERS}, str format, str options, "
    "SymInt? packed_inner, float epsilon, float gate_limit, float gate_alpha, float gate_beta, SymInt max_rows",
    _plan_mlp,
    lambda input, residual, *_: [input.new_empty(input.shape) for _ in range(1 if residual is None else 2)],
    outputs=("out", "new_residual"),
    any_rows=2,
)


# ---- moe


def _output_shape(input: Tensor, ids: Tensor, options: str) -> tuple[int, ...]:
    if "uncombined=" in options:
        return input.size(0), ids.size(1) + ("shared_expert=" in options), input.size(1)
    return tuple(input.shape)


def _plan_moe(input: Tensor, ids: Tensor, expert_weights: Tensor, expert_map: Tensor | None, *rest: Any) -> Run:
    *weights, format, options, packed_inner, routed_scale, limit, alpha, beta, max_rows, given_out = rest
    if given_out is not None:
        raise ValueError("a layer of experts takes no out")
    views: Views = {
        "a": any_rows("input", input),
        "expert_ids": any_rows("ids", ids),
        "expert_weights": any_rows("weights", expert_weights),
    }
    check_dtype("ids", ids, torch.int32, torch.int64)
    check_dtype("weights", expert_weights, *FLOAT_NAMES)
    if ids.size(1) == 0:
        raise ValueError("ids has no columns; a token needs at least one expert")
    if needs_copy(views["a"]):
        return lambda input, *rest: moe.run(row_major(input), *rest)
    if expert_weights.dtype != torch.float32 or any(view and view.layout != "row" for view in views.values()):
        return lambda input, ids, weights, *rest: moe.run(input, row_major(ids), row_major(weights.float()), *rest)
    layer = _Layer(input, tuple(weights), format, options, packed_inner, 3)
    k, top_k, dtype, index = layer.k, ids.size(1), input.dtype, input.device.index
    views["d"] = View("out", rows=2, columns=k, row_stride=k)
    more: dict[str, str | int] = {"groups": layer.groups, "top_k": top_k, "wide_ids": int(ids.dtype == torch.int64)}
    if expert_map is not None:
        check_dtype("expert_map", expert_map, torch.int32)
        views["expert_map"] = vectors("expert_map", expert_map, None, expert_map.numel())
        more["experts"] = expert_map.numel()
    names = "out", "input", "ids", "weights", "expert_map"
    launch = layer.launches(names, views, more, routed_scale=routed_scale, clamp=Clamp(limit, alpha, beta))
    row = torch.empty(_output_shape(input, ids, options), device="meta")[:0]
    row_shape, strides = row.shape[1:], row.stride()

    def run(input: Tensor, ids: Tensor, weights: Tensor, expert_map: Tensor | None, *rest: Any) -> Tensor:
        if _cuda.current_device() != index:
            with torch.cuda.device(index):
                return run(input, ids, weights, expert_map, *rest)
        m = input.shape[0]
        check_shape("ids", ids, (m, top_k))
        check_shape("weights", weights, (m, top_k))
        out = _cuda.empty_here((m, *row_shape), strides, dtype)
        for first in range(0, m, piece := max_rows or m or 1):
            launch(min(m - first, piece), *rows_from(first, out, input, ids, weights), expert_map, *rest[:10])
        return out

    return run


moe: Op = Op(
    "moe",
    f"Tensor input, Tensor ids, Tensor weights, Tensor? expert_map, {_WEIGHT_PARAMETERS}, str format, str options, "
    "SymInt? packed_inner, float routed_scale, float gate_limit, float gate_alpha, float gate_beta, SymInt max_rows",
    _plan_moe,
    lambda input, ids, *rest: input.new_empty(_output_shape(input, ids, rest[13])),
    any_rows=3,
)
