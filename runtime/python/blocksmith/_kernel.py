"""From checked views to the problem that they pose, and to its launches."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import _cache, _cuda, _native
from ._cache import Problem
from ._formats import FLOAT_NAMES, check_choice
from ._views import View, check_dtype, check_shape, matrix, wrong_strides

ROLES = _native.role_names()


class Clamp(NamedTuple):
    """With g = min(gate, limit) and u = clamp(up, -limit, limit), a gate gives g * sigmoid(alpha * g) * (u + beta).

    DeepSeek-V4 has Clamp(10), and gpt-oss has Clamp(7, 1.702, 1).
    """

    limit: float
    alpha: float = 1.0
    beta: float = 0.0


NO_CLAMP = Clamp(0.0, 0.0, 0.0)


class Kernel:
    """A loaded problem with the strides of its operands, so that a launch needs only M and their addresses.

    Args:
        tensors: For kernels that share one launch: the names of its tensors, among which each view has its own.
    """

    def __init__(
        self,
        problem: Problem,
        device: torch.device,
        views: Mapping[str, View | None],
        alpha: float = 1,
        beta: float = 1,
        tensors: Sequence[str] | None = None,
        epsilon: float = 0,
        clamp: Clamp = NO_CLAMP,
        routed_scale: float = 0,
    ) -> None:
        gemm, self.workspace_bytes = _cache.load(problem, device) or (None, 0)
        self.m, self.device_index = problem.m, device.index
        self.names = {role: view.name for role, view in views.items() if view}
        places = []
        for index, role in enumerate(ROLES):
            view = views.get(role)
            if tensors:
                index = tensors.index(view.name) if view else -1
            places.append((index, view.offset, view.stride, view.group_stride) if view else (index, 0, 0, 0))
        self.call = (
            None if gemm is None else _native.bind(gemm, tuple(places), alpha, beta, epsilon, clamp, routed_scale)
        )

    def launch(
        self,
        a: Tensor,
        b: Tensor | None,
        d: Tensor,
        a_scales: Tensor | None = None,
        b_scales: Tensor | None = None,
        c: Tensor | None = None,
        global_scale: Tensor | None = None,
        routing: Tensor | None = None,
        d_scales: Tensor | None = None,
        **later: Tensor | None,
    ) -> None:
        """`later` are the tensors of the roles that follow the workspace."""
        if self.call is None:  # a dry run
            (d.view(torch.uint8) if d.itemsize == 1 else d).zero_()
            return
        # PyTorch hands a freed block only to later work on the same stream.
        size = self.workspace_bytes
        workspace = _cuda.empty((size,), (1,), torch.uint8, self.device_index) if size else None
        try:
            tensors: tuple[Tensor | None, ...] = (
                a,
                b,
                d,
                a_scales,
                b_scales,
                c,
                global_scale,
                routing,
                d_scales,
                workspace,
            )
            if later:
                tensors += tuple(map(later.get, ROLES[len(tensors) :]))
            _cuda.launch((self.call,), self.m, tensors, self.device_index)
        except ValueError as error:
            raise renamed(error, self.names) from None


def renamed(error: ValueError, names: Mapping[str, str]) -> ValueError:
    """The library's message names roles, as in "b.stride is ..." or "d overlaps a", and ours names arguments."""
    return ValueError(re.sub(r"^\w+|(?<=overlaps )\w+", lambda role: names.get(role[0], role[0]), str(error)))


class Product:
    """The launch of D = A x B^T. It allocates D unless the caller has one.

    Args:
        views: Of the inputs, by role. A and B are [rows, K].
        options: Those of the problem's that do not follow from the views.
        output: The view of a D that is quantized, and that the caller passes to `kernel` itself.
    """

    def __init__(
        self,
        op: str,
        dtype: str,
        views: Mapping[str, View | None],
        out: Tensor | None,
        out_dtype: torch.dtype,
        device: torch.device,
        *,
        expected_m: int | None = None,
        alpha: float = 1,
        beta: float = 1,
        clamp: Clamp = NO_CLAMP,
        output: View | None = None,
        **options: str | int,
    ) -> None:
        a, b = views["a"], views["b"]
        assert a and b
        check_factors(a, b)
        check_choice("out_dtype", out_dtype, FLOAT_NAMES)
        groups = next((view.groups for view in (a, b, views.get("routing")) if view and view.groups is not None), None)
        is_stacked = (a.groups is not None and b.groups is not None) or options.get("cut") == "k"
        columns = b.rows // 2 if options.get("gate") else b.rows
        self.shape = (groups or 0, a.rows, columns) if is_stacked else (a.rows, columns)
        self.strides = torch.empty(self.shape, device="meta").stride()
        self.dtype, self.device_index = out_dtype, device.index
        d = output or self._output(out)
        self.kernel = None
        if math.prod(self.shape) == 0 or groups == 0:
            return

        options = {
            "out": FLOAT_NAMES[out_dtype],
            "groups": groups or 0,
            "a_layout": a.layout or "",
            "b_layout": b.layout or "",
            **{role: view.layout or "" for role in ("a_scales", "b_scales") if (view := views.get(role))},
            "unaligned_ab": int(not (a.is_aligned and b.is_aligned)),
            "unaligned_d": int(not d.is_aligned),
            "clamp": int(clamp != NO_CLAMP),
            **options,
        }
        problem = Problem(op, dtype, a.rows if expected_m is None else expected_m, b.rows, a.columns, options)
        self.kernel = Kernel(problem, device, {**views, "d": d}, alpha, beta, clamp=clamp)

    def _output(self, out: Tensor | None) -> View:
        if out is None:
            m, n = self.shape[-2:]
            groups = self.shape[0] if len(self.shape) == 3 else None
            return View("out", groups, m, n, m * n, n, bits=8 * self.dtype.itemsize)
        check_dtype("out", out, self.dtype)
        check_shape("out", out, self.shape)
        view = matrix("out", out)
        if view.layout != "row":
            raise wrong_strides("out", out, "row-major")
        return view

    def __call__(self, a: Tensor, b: Tensor, out: Tensor | None, *others: Tensor | None) -> Tensor:
        """`others` are the remaining roles, in order."""
        if out is None:
            out = _cuda.empty(self.shape, self.strides, self.dtype, self.device_index)
        if self.kernel:
            self.kernel.launch(a, b, out, *others)
        return out


def check_factors(a: View, b: View) -> None:
    if a.columns != b.columns:
        raise ValueError(f"{a.name} has {a.columns} elements along K, but {b.name} has {b.columns}")
    if a.groups is not None and b.groups is not None and a.groups != b.groups:
        raise ValueError(f"{a.name} has {a.groups} matrices, but {b.name} has {b.groups}")
