"""Importing this module makes BLOCKSMITH one of Inductor's `max_autotune_gemm_backends`.

It also adds the setting `blocksmith_level` to Inductor's config. All that depends on Inductor's private API lies here.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config, select_algorithm
from torch._inductor.autotune_process import TensorMeta
from torch._inductor.utils import _use_autotune_backend
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils import _config_module

from . import _cache, _cuda, _native, functional
from ._dense import addmm_op, bmm_op, mm_op
from ._grouped import grouped_mm_op, scaled_grouped_mm_op
from ._plugins.hooks import Hook, require_version
from ._scaled_mm import scaled_mm_op
from ._tune import tune

__all__: list[str] = []

require_version("torch", "2.11", "2.16")

_LEVEL = "blocksmith_level"
_log = logging.getLogger("blocksmith")
_tuned: set[tuple[object, str, str]] = set()  # by cache, level and problem


# ---- What the generated code calls. Each takes the tensors that Inductor's own kernel for the op does.


def mm(a: Tensor, b: Tensor, *, out: Tensor) -> None:
    mm_op.run(a, b, out.dtype, out)


def bmm(a: Tensor, b: Tensor, *, out: Tensor) -> None:
    bmm_op.run(a, b, out.dtype, out)


def addmm(c: Tensor, a: Tensor, b: Tensor, *, out: Tensor, beta: float = 1, alpha: float = 1) -> None:
    addmm_op.run(c, a, b, out.dtype, beta, alpha, out)


def mm_plus_mm(a: Tensor, b: Tensor, c: Tensor, d: Tensor, *, out: Tensor) -> None:
    addmm(mm_op.run(a, b, out.dtype, None), c, d, out=out)


def scaled_mm(a: Tensor, b: Tensor, *rest: Tensor, out: Tensor, use_fast_accum: bool = False) -> None:
    scaled_mm_op.run(a, b, *[*rest, None][:3], None, out.dtype, use_fast_accum, out)


def scaled_mm_v2(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    recipe_a: Sequence[int],
    recipe_b: Sequence[int],
    use_fast_accum: bool = False,
) -> None:
    recipes = [[*map(torch.nn.functional.ScalingType, recipe)] for recipe in (recipe_a, recipe_b)]
    scaling = (scale_a, recipes[0], None), (scale_b, recipes[1], None)
    functional._scaled_mm(a, b, *scaling, bias, out.dtype, use_fast_accum, out)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *, out: Tensor) -> None:
    grouped_mm_op.run(a, b, offs, None, out.dtype, out)


def scaled_grouped_mm(a: Tensor, b: Tensor, *rest: Tensor, out: Tensor, use_fast_accum: bool = False) -> None:
    scaled_grouped_mm_op.run(a, b, *[*rest, None][:3], None, out.dtype, use_fast_accum, out)


# ---- Offering them to the autotuner


class _Kernel(select_algorithm.ExternKernelChoice):
    """
    Args:
        scalars: Those of the ATen op's arguments that the function takes too.
        absent: Those that Inductor does not pass on, so that a call which has them is left to the others.
    """

    def __init__(self, function: Callable[..., None], scalars: Sequence[str] = (), absent: Sequence[str] = ()) -> None:
        super().__init__(function, name=f"blocksmith_{function.__name__}")
        self.scalars, self.absent = scalars, absent

    def hash_key(self) -> str:  # type: ignore[override]
        """Inductor stores our time under it."""
        return f"{self.name}-{_native.version()}-{getattr(config, _LEVEL)}"


_KERNELS = {  # by the autotuner's name for the op
    "mm": _Kernel(mm),
    "bmm": _Kernel(bmm),
    "addmm": _Kernel(addmm, ["beta", "alpha"]),
    "mm_plus_mm": _Kernel(mm_plus_mm),
    "scaled_mm": _Kernel(scaled_mm, ["use_fast_accum"], ["scale_result"]),
    "scaled_mm_v2": _Kernel(scaled_mm_v2, ["recipe_a", "recipe_b", "use_fast_accum"]),
    "grouped_mm": _Kernel(grouped_mm, [], ["bias"]),
    "scaled_grouped_mm": _Kernel(scaled_grouped_mm, ["use_fast_accum"], ["bias", "scale_result"]),
}


def _is_wanted(device: torch.device) -> bool:
    """C++ that Inductor generates cannot call us."""
    is_autotuning = config.max_autotune or config.max_autotune_gemm
    is_possible = device.type == _cuda.DEVICE_TYPE and not V.graph.cpp_wrapper
    return bool(is_autotuning and is_possible and _use_autotune_backend("BLOCKSMITH"))


def _arguments_of(node: torch.fx.Node) -> dict[str, Any]:
    """Of the op that is being lowered, by their names."""
    if not isinstance(node.target, torch._ops.OpOverload):  # one of Inductor's patterns
        return {}
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def _example_of(node: Any) -> Tensor:
    """Zeros, with the sizes of the call that is being compiled."""
    meta: Any = TensorMeta.from_irnodes(node)
    length = torch._prims_common.compute_required_storage_length(meta.sizes, meta.strides, meta.offset)
    storage = torch.zeros(length * meta.dtype.itemsize, dtype=torch.uint8, device=meta.device)
    return storage.view(meta.dtype).as_strided(meta.sizes, meta.strides, meta.offset)


def _tune_once(problems: list[str], device: torch.device) -> None:
    level = str(getattr(config, _LEVEL))
    new = {(_cache.settings().path, level, problem) for problem in problems} - _tuned
    if level and new:
        flags = ["--search=pruned", f"--device={device.index or 0}"]
        tune([problem for *_, problem in new], level=level, flags=flags)
        _tuned.update(new)


def _offer(name: str, nodes: Sequence[Any], layout: Any, has_rivals: bool) -> list[Any]:
    """Our choice, with its kernel tuned and loaded; or none, if we lack the problem."""
    arguments = _arguments_of(V.graph.current_node)
    kernel: Any = _KERNELS.get(f"{name}_v2" if "recipe_a" in arguments else name)
    if kernel is None or any(arguments.get(key) is not None for key in kernel.absent):
        return []
    scalars = {key: arguments[key] for key in kernel.scalars if key in arguments}
    inputs, out = [*map(_example_of, nodes)], _example_of(layout)

    def runs() -> bool:
        try:
            kernel.to_callable()(*inputs, out=out, **scalars)
        except (TypeError, ValueError, RuntimeError) as reason:
            _log.log(logging.INFO if has_rivals else logging.WARNING, "blocksmith lacks this %s: %s", name, reason)
            return False
        return True

    with _cache.record() as problems, _cache.dry_run():
        if not runs():
            return []
    _tune_once(problems, out.device)
    return [kernel.bind(nodes, layout, **scalars)] if runs() else []


def _select(
    original: Any, cache: Any, name: str, choices: Any, nodes: Any, layout: Any, *rest: Any, **more: Any
) -> Any:
    if _is_wanted(layout.device):
        with unset_fake_temporarily():
            choices = [*choices, *_offer(name, nodes, layout, bool(choices))]
    return original(cache, name, choices, nodes, layout, *rest, **more)


def _add_setting(name: str, default: str) -> None:
    """As one of Inductor's own, it is an option of torch.compile, and part of the key of a compiled graph."""
    entry: Any = _config_module._ConfigEntry
    names = [name] if "name" in entry.__init__.__code__.co_varnames else []
    config._config[name] = entry(_config_module._Config(default=default, value_type=str), *names)  # type: ignore[attr-defined]
    setattr(config, name, default)  # which tells the config that it has changed


_add_setting(_LEVEL, os.environ.get("BLOCKSMITH_INDUCTOR_LEVEL", ""))
Hook(select_algorithm.AlgorithmSelectorCache, "__call__", _select, "name", "choices", "input_nodes", "layout").install()
