"""A module that holds its weight packed while it is on a GPU, and shows it in rows to all who ask."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _cache, _cuda
from ._formats import operand_formats
from ._layer_ops import Projection
from ._weights import Packed, pack, pack_op, unpack

PARTS = "weight", "scales", "zero_points"  # in the order of Weights

_is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]


class Packing(NamedTuple):
    """The fields of Packed that follow its format."""

    n: int
    k: int
    scale_dtype: torch.dtype | None
    has_zero_points: bool


class _WrittenThrough(Tensor):
    """An unpacked copy of a part, or a view of one. A write to it is packed into its module."""

    write_back: Callable[[], None]

    @classmethod
    def of(cls, tensor: Tensor, write_back: Callable[[], None]) -> Tensor:
        with torch.inference_mode(False):
            wrapped = tensor.as_subclass(cls)
        wrapped.write_back = write_back
        return wrapped

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        self.copy_(value)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        has_grad = torch.is_grad_enabled()
        # Versions tell a write, and a view that inference mode made would have none.
        with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(False), torch.set_grad_enabled(has_grad):
            copies = [(x, x._version) for x in tree_leaves((args, kwargs)) if isinstance(x, cls)]
            result = func(*args, **(kwargs or {}))

            def keeping_track(tensor: Tensor) -> Tensor:
                bases = [x for x, _ in copies if type(tensor) is Tensor and _is_alias(x, tensor)]
                return cls.of(tensor, bases[0].write_back) if bases else tensor

            for copy, version in copies:
                if copy._version != version:
                    copy.write_back()
            return tree_map_only(Tensor, keeping_track, result)


class PackedModule(nn.Module):
    """The PARTS are buffers until they are packed. Then they are made anew when they are read, and not kept.

    A subclass sets `format`, registers its buffers and calls `_pack`.
    """

    format: str
    packed: Tensor
    weight: Tensor
    _wants_packing = False
    _packing: Packing | None = None  # while the buffer `packed` stands for the parts

    def _packed_parts(self) -> tuple[str, ...]:
        format = operand_formats(self.format)[1]
        return PARTS if format.is_int4 else PARTS[: 1 + format.packs_scales]

    def _pack(self) -> None:
        if not self._wants_packing or self._packing or self.weight.device.type != _cuda.DEVICE_TYPE:
            return
        parts = {name: self._buffers[name] for name in self._packed_parts()}
        data, scales, zero_points = map(parts.get, PARTS)
        assert data is not None
        with _cache.dry_run(False), torch.inference_mode(False):  # the weight outlives both
            packed = pack(data, scales, self.format, zero_points=zero_points)
        for name in parts:
            del self._buffers[name]
        self.register_buffer("packed", packed.data, persistent=False)
        self._packing = Packing(packed.n, packed.k, packed.scale_dtype, packed.has_zero_points)

    def _unpacked(self) -> dict[str, Tensor | None]:
        assert self._packing
        packed = Packed(self.packed, self.format, *self._packing)
        if torch.compiler.is_compiling():
            return dict(zip(self._packed_parts(), unpack(packed), strict=False))
        with _cache.dry_run(False), torch.inference_mode(False):
            return dict(zip(self._packed_parts(), unpack(packed), strict=False))

    def _unpack(self) -> None:
        if self._packing:
            self._buffers = self._unpacked() | {name: x for name, x in self._buffers.items() if name != "packed"}
            self._packing = None

    def _store(self, parts: dict[str, Tensor | None]) -> None:
        """In place, since a graph may hold the address."""
        with _cache.dry_run(False):
            pack_op.run(*map(parts.get, PARTS), self.format, "row", False, self.packed)

    def _lend(self, name: str, part: Tensor) -> Tensor:
        module = weakref.ref(self)

        def write_back() -> None:
            if (own := module()) and own._packing:
                own._store(own._unpacked() | {name: part})
            elif own:
                getattr(own, name).copy_(part)

        return _WrittenThrough.of(part, write_back)

    def __getattr__(self, name: str) -> Any:
        if name not in PARTS or not self._packing or name not in self._packed_parts():
            return super().__getattr__(name)
        part = self._unpacked()[name]
        return part if part is None or torch.compiler.is_compiling() else self._lend(name, part)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in PARTS or not self._packing or name not in self._packed_parts():
            return super().__setattr__(name, value)
        self._unpack()
        self._buffers[name] = None if value is None else value.detach().as_subclass(Tensor)
        self._pack()

    def _as_rows(self) -> PackedModule:
        """A shallow copy whose parts are buffers."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._unpack()
        return copy

    def _save_to_state_dict(self, *args: Any) -> None:
        nn.Module._save_to_state_dict(self._as_rows(), *args)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if not self._packing:
            super()._load_from_state_dict(*args, **kwargs)
            return self._pack()
        rows = self._as_rows()
        nn.Module._load_from_state_dict(rows, *args, **kwargs)
        parts = {name: rows._buffers.pop(name) for name in self._packed_parts()}
        self._buffers |= rows._buffers  # which are new ones under assign=True
        self._store({name: None if x is None else x.to(self.packed.device).contiguous() for name, x in parts.items()})

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = nn.Module.__getstate__(self._as_rows())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)
        self._pack()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Only a GPU can unpack, so the weight leaves one in rows."""
        if self._packing and fn(self.packed[:0]).device.type != _cuda.DEVICE_TYPE:
            self._unpack()
        nn.Module._apply(self, fn, recurse)
        self._pack()
        return self


class QuantizedModule(PackedModule):
    """Keeps codes with their scales, and both in their types, whatever is loaded into it or done to it."""

    bias: Tensor | None

    def projection(self) -> Projection:
        """Its tensors as a layer's op takes them."""
        weight = self.packed if self._packing else self.weight
        scales = self._buffers.get("scales") if self._packing else self.scales
        return Projection(weight, scales, self.bias, self.global_scale, self.input_scale)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Codes go only with their scales, though load_state_dict would take either alone, and convert it."""
        state, prefix = args[:2]
        names = "weight", "scales", "global_scale", "zero_points"
        if any(prefix + name in state for name in names):
            rows = self._as_rows()
            for name, tensor in ((prefix + name, getattr(rows, name, None)) for name in names):
                if _layout_of(state.get(name)) != _layout_of(tensor):
                    raise RuntimeError(
                        f"{name} is {_layout_of(state.get(name))} in the state, but {_layout_of(tensor)} in this "
                        f"{self.format} layer; load a checkpoint with swap_linears or Linear.from_checkpoint"
                    )
        super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Module.to and half() cast every float, but must only move the codes and scales."""

        def keeping_bits(tensor: Tensor) -> Tensor:
            if tensor is self.bias:
                return fn(tensor)
            return fn(tensor.view({4: torch.int32, 2: torch.int16, 1: torch.uint8}[tensor.itemsize])).view(tensor.dtype)

        return super()._apply(keeping_bits, recurse)


def _layout_of(tensor: Tensor | None) -> str:
    if tensor is None:
        return "absent"
    return f"{tensor.dtype} {list(tensor.shape) if tensor.numel() > 1 else [1]}"
