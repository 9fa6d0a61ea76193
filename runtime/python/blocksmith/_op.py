"""Custom ops whose eager calls are short: arguments are checked once for each signature, and skip the dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._dynamo import guards
from torch.autograd import forward_ad

from . import _cache, _cuda, _native
from ._cache import plans

Run = Callable[..., Any]
Shortcut = Callable[..., Any]  # takes a call's tensors, and gives None if the call must go the usual way

_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_VALUES = frozenset({type(None), bool, int, float, str, torch.dtype})
_SCHEMA_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (Tensor,),
    "ScalarType": (torch.dtype,),
    "str": (str,),
    "bool": (bool, int),
    "float": (float, int),
    "SymInt": (int, torch.SymInt),
}

_library = torch.library.Library("blocksmith", "DEF")
_has_function_mode = torch._C._is_torch_function_mode_enabled


def _is_watched() -> bool:
    """Whether a mode, a transform or a tracer expects to see every op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or _has_function_mode()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _has_tangent(args: tuple[Any, ...]) -> bool:
    """PyTorch takes a custom op's forward-mode derivative to be zero."""
    if forward_ad._current_level < 0:
        return False
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    # The wrapper of a transform, such as vmap within jvp, may hide a tangent.
    if not torch.compiler.is_compiling() and any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        return True
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class Op:
    """Defines blocksmith::NAME, and blocksmith::NAME_into, which writes into the caller's tensors.

    Every call passes all the parameters and then the outputs, which are None unless the caller gave them. An op with
    several outputs returns a list of those that it wrote.

    Args:
        parameters: As in a schema.
        plan: Checks a call, and returns the function that runs any call with the same signature.
        fake: Makes the outputs from the parameters without looking at sizes, so that they may stay symbolic.
        any_rows: A plan serves any number of rows in this many of the first arguments.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        plan: Callable[..., Run],
        fake: Callable[..., Any],
        *,
        outputs: tuple[str, ...] = ("out",),
        any_rows: int = 0,
        save: Callable[..., None] | None = None,
        backward: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.plan, self.output_count, self.any_rows = name, plan, len(outputs), any_rows
        self.parameters = [parameter.split() for parameter in parameters.split(",")]
        self.parameters += [["Tensor?", output] for output in outputs]
        no_outputs = (None,) * len(outputs)

        def run_into(*args: Any) -> None:
            self.run(*args)

        def checked_fake(*args: Any) -> Any:
            self._check_one_device(args)  # PyTorch comes here if any one tensor is on the meta device
            return fake(*args)

        tags = (torch.Tag.pt2_compliant_tag,)
        written = ", ".join([f"Tensor(a!) {outputs[0]}", *(f"Tensor({other}!)? {other}" for other in outputs[1:])])
        _library.define(f"{name}({parameters}) -> {'Tensor[]' if outputs[1:] else 'Tensor'}", tags=tags)
        _library.define(f"{name}_into({parameters}, {written}) -> ()", tags=tags)
        # For every device, so that a CPU tensor is refused by its name.
        _library.impl(name, lambda *args: self.run(*args, *no_outputs), "CompositeExplicitAutograd")
        _library.impl(f"{name}_into", run_into, "CompositeExplicitAutograd")
        self.functional = getattr(torch.ops.blocksmith, name).default
        self.into = getattr(torch.ops.blocksmith, f"{name}_into").default
        torch.library.register_fake(self.functional, checked_fake, lib=_library)
        torch.library.register_fake(self.into, lambda *args: self._check_one_device(args), lib=_library)
        torch.library.register_autograd(self.functional, backward or self._refuse, setup_context=save, lib=_library)

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling() or _is_watched():
            return self._dispatch(args)
        key = self._signature(args, _PLAIN_TENSORS, torch.is_grad_enabled())
        run = plans.get(key)
        if run is None:
            if key is None or any(isinstance(arg, Tensor) and arg.is_meta for arg in args):
                return self._dispatch(args)
            run = self._make_plan(key, args)
        if args[-self.output_count] is not None:
            torch.autograd.graph.increment_version(self._given_outputs(args))
        return run(*args)

    def run(self, *args: Any) -> Any:
        """Runs on real tensors, below autograd."""
        key = self._signature(args, None, False)
        return (plans.get(key) or self._make_plan(key, args))(*args)

    def shortcut(self, tensors: tuple[Tensor | None, ...], values: tuple[Any, ...]) -> Shortcut | None:
        """For a call that has just run eagerly. Dynamo's guards recognise its like much faster than a signature."""
        args = *tensors, *values
        run = plans.get(self._signature(args, _PLAIN_TENSORS, True))
        if run is None or _is_watched():
            return None
        places = [i for i, tensor in enumerate(tensors) if tensor is not None]
        given = itemgetter(*places)
        sizes: list[Any] = [[*tensor.shape] for tensor in given(tensors)]
        if self.any_rows:
            sizes[0][0] = None
        strides: list[Any] = [[*tensor.stride()] for tensor in given(tensors)]
        # They also see every dispatch mode, transform and tracer, and autocast.
        is_alike = guards.TensorGuards(*given(tensors), dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
        absent = [i for i in range(len(tensors)) if i not in places]

        def repeat(*tensors: Any) -> Any:
            for i in absent:
                if tensors[i] is not None:
                    return None
            if not is_alike(*given(tensors)) or _has_function_mode() or forward_ad._current_level >= 0:
                return None
            try:
                return run(*tensors, *values)
            except ValueError:  # an address is not as the plan expects
                return None

        return repeat

    def _signature(self, args: tuple[Any, ...], types: frozenset[type] | None, has_grad: bool) -> Hashable | None:
        return _native.signature((self, _cuda.carve_out()), args, _PLAIN_VALUES, types, has_grad, self.any_rows)

    def _make_plan(self, key: Hashable | None, args: tuple[Any, ...]) -> Run:
        self._check_types(args)
        self._check_memory(args)
        run = self.plan(*args)
        # A recording must see each M.
        if key is not None and not _cache.is_dry_run() and not (self.any_rows and _cache.is_recording()):
            _cache.keep_plan(key, run)
        return run

    def _dispatch(self, args: tuple[Any, ...]) -> Any:
        if not torch.compiler.is_compiling():
            self._check_types(args)
        if _has_tangent(args):
            raise NotImplementedError(f"blocksmith.{self.name} does not support forward-mode derivatives")
        if args[-self.output_count] is None:
            return self.functional(*args[: -self.output_count])
        if torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            raise RuntimeError(f"blocksmith.{self.name} does not support autograd when it is given its output")
        outputs = self._given_outputs(args)
        if not torch.compiler.is_compiling() and any(output.is_neg() for output in outputs):
            raise ValueError("out is a lazily negated view; call resolve_neg() on it")
        self.into(*args)
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(outputs)
        return outputs if self.output_count > 1 else outputs[0]

    def _given_outputs(self, args: tuple[Any, ...]) -> list[Tensor]:
        return [output for output in args[-self.output_count :] if output is not None]

    def _check_types(self, args: tuple[Any, ...]) -> None:
        for (kind, name), arg in zip(self.parameters, args, strict=True):
            wanted = _SCHEMA_TYPES[kind.rstrip("?")]
            if not isinstance(arg, wanted) and not (arg is None and kind.endswith("?")):
                raise TypeError(f"{name} must be of type {wanted[0].__name__}, not {type(arg).__name__}")
            if isinstance(arg, Tensor) and (arg.layout != torch.strided or arg.is_nested):
                raise TypeError(f"{name} must be a dense tensor")

    def _named_tensors(self, args: tuple[Any, ...]) -> list[tuple[str, Tensor]]:
        return [(name, arg) for (_, name), arg in zip(self.parameters, args, strict=False) if isinstance(arg, Tensor)]

    def _check_one_device(self, args: tuple[Any, ...]) -> None:
        (first_name, first), *others = self._named_tensors(args)
        for name, other in others:
            if other.device != first.device:
                raise ValueError(f"{name} is on {other.device}, but {first_name} is on {first.device}")

    def _check_memory(self, args: tuple[Any, ...]) -> None:
        for name, tensor in self._named_tensors(args):
            if tensor.device.type != _cuda.DEVICE_TYPE:
                raise ValueError(f"{name} is on {tensor.device}; blocksmith takes CUDA tensors")
            if tensor.numel() and not tensor.untyped_storage().nbytes():
                raise ValueError(f"{name} has no memory: its storage was freed")
        self._check_one_device(args)

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(f"blocksmith.{self.name} does not support autograd; only the 16-bit products do")
