"""The stacked parameters that an engine has loaded for its experts: their format, and what the moe op takes of them.

Both engines name them alike, behind the prefixes w13_ and w2_. Their own loaders have already sharded them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from .. import _int4_layouts as int4
from .._formats import E4M3, FLOAT_NAMES, FORMATS, HALF_TYPES, gains_by_packing, operand_formats
from .._layer_ops import Projection
from .._weights import pack_op
from .parameters import Scheme, Unservable

PREFIXES = "w13_", "w2_"
_NAMES = {
    "weight": ("weight", "weight_packed", "qweight"),
    "scales": ("weight_scale", "weight_scale_inv", "scales"),
    "zero_points": ("weight_zero_point", "qzeros"),
    "bias": ("bias", "weight_bias"),
    "global_scale": ("weight_scale_2", "weight_global_scale"),
    "input_scale": ("input_scale", "input_global_scale"),
}
_UNUSED = {"weight_shape", "g_idx", "g_idx_sort_indices", "weight_g_idx", "blockscale_swizzled", "weight_chan_scale"}
_Convert = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Stack:
    """One projection of all the experts."""

    prefix: str
    format: str
    n: int
    k: int
    names: Mapping[str, str]  # of the engine's parameters, by the keys of _NAMES
    packed: Mapping[str, _Convert]  # those that are packed, each with what puts one expert's in rows

    def derive(self, layer: nn.Module, dtype: torch.dtype) -> None:
        """Makes what the op takes in another form than the engine's. After a reload it fills the same memory."""
        given = {role: getattr(layer, name).data for role, name in self.names.items()}
        derived = {}
        if self.packed and given["weight"].numel():
            derived["weight"] = self._pack(given)
        if "scales" in given and given["scales"].dim() < 3 and "scales" not in self.packed:
            derived["scales"] = self._of_rows(given["scales"])[..., None]
        if "global_scale" in given:
            factors = self._of_rows(given["global_scale"])
            derived["global_scale"] = 1 / factors if self.names["global_scale"].endswith("global_scale") else factors
        if "input_scale" in given:  # a token is quantized once, so the largest scale serves all experts
            derived["input_scale"] = given["input_scale"].max().float().reshape(1)
        if "bias" in given and given["bias"].dtype != dtype:
            derived["bias"] = given["bias"].to(dtype)
        for role, tensor in derived.items():
            if (held := getattr(layer, self._own_name(role), None)) is None:
                layer.register_parameter(self._own_name(role), nn.Parameter(tensor, requires_grad=False))
            else:
                held.data.copy_(tensor)
        self._free(layer)

    def projection(self, layer: nn.Module) -> Projection:
        def tensor(role: str) -> Tensor | None:
            derived: Tensor | None = getattr(layer, self._own_name(role), None)
            is_given = derived is None and role in self.names and role not in self.packed
            return getattr(layer, self.names[role]) if is_given else derived

        return Projection._make(map(tensor, Projection._fields))

    def _own_name(self, role: str) -> str:
        return f"{self.prefix}blocksmith_{role}"

    def _of_rows(self, scales: Tensor) -> Tensor:
        """From a scale for each expert, or for its gates and its ups. That is exact, where requantizing is not."""
        parts = scales.float().view(len(scales), -1)
        return parts.repeat_interleave(self.n // parts.size(1), 1)

    def _pack(self, given: Mapping[str, Tensor]) -> Tensor:
        """One expert at a time, so that converting takes little memory."""
        packed: Tensor | None = None
        for expert in range(len(given["weight"])):
            rows = {role: convert(given[role][expert]).contiguous() for role, convert in self.packed.items()}
            parts = rows["weight"], rows.get("scales"), rows.get("zero_points")
            own = pack_op.run(*parts, self.format, "row", False, None)
            packed = own.new_empty((len(given["weight"]), *own.shape)) if packed is None else packed
            packed[expert] = own
        assert packed is not None
        return packed

    def _free(self, layer: nn.Module) -> None:
        loaders = {self.names[role]: _refuse_to_load for role in self.packed}
        for name, loader in (loaders | dict.fromkeys((self.prefix + name for name in _UNUSED), _skip_loading)).items():
            if (spent := getattr(layer, name, None)) is not None:
                empty = nn.Parameter(spent.data.new_empty(0), requires_grad=False)
                vars(empty)["weight_loader"] = loader
                setattr(layer, name, empty)


def _skip_loading(*_: object, **__: object) -> bool:
    return True


def _refuse_to_load(*_: object, **__: object) -> bool:
    raise ValueError("these experts' weights are packed, so they cannot be loaded into; start the engine again")


def read_stacks(
    layer: nn.Module, hidden: int, is_gated: bool, dtype: torch.dtype, scheme: Scheme
) -> tuple[Stack, Stack]:
    parameters = dict(layer.named_parameters(recurse=False))
    up = _read_stack(parameters, PREFIXES[0], hidden, dtype, scheme)
    inner = up.n // (2 if is_gated else 1)
    down = _read_stack(parameters, PREFIXES[1], inner, dtype, scheme)
    if (down.n, down.format, down.names.keys()) != (hidden, up.format, up.names.keys()):
        raise Unservable("its two projections differ in format")
    if up.format == "fp8-block" and inner % FORMATS["fp8-block"].block_columns:
        raise Unservable("a rank's share of its experts cuts a scale block")
    return up, down


def _read_stack(parameters: Mapping[str, Tensor], prefix: str, k: int, dtype: torch.dtype, scheme: Scheme) -> Stack:
    if scheme.has_activation_order:
        raise Unservable("its groups are in activation order")
    own = {name.removeprefix(prefix): x for name, x in parameters.items() if name.startswith(prefix) and x.numel()}
    found = {role: name for role, names in _NAMES.items() for name in names if name in own}
    if unknown := own.keys() - found.values() - _UNUSED:
        raise Unservable(f"no kernel takes its {', '.join(sorted(unknown))}")
    tensors = {role: own[name] for role, name in found.items()}
    if tensors["weight"].dtype in (torch.int32, torch.int8):
        format, n, packed = _int4_format(tensors, found["weight"], k, dtype, scheme)
    else:
        format, n = _float_format(tensors, k, dtype), tensors["weight"].size(1)
        packed = dict.fromkeys(["weight", "scales"] if gains_by_packing(format) else [], Tensor.detach)
    unused = {"zero_points"} - packed.keys() | (
        {"input_scale"} if operand_formats(format)[0].name != "fp8-tensor" else set()
    )
    return Stack(
        prefix, format, n, k, {role: prefix + name for role, name in found.items() if role not in unused}, packed
    )


def _float_format(tensors: Mapping[str, Tensor], k: int, dtype: torch.dtype) -> str:
    weight, scales = tensors["weight"], tensors.get("scales")
    n, width = weight.shape[1:]
    if scales is None:
        if (weight.dtype, width) == (dtype, k) and dtype in HALF_TYPES:
            return FLOAT_NAMES[dtype]
        raise Unservable("the engine quantizes it while loading")
    form, has_global_scale = (scales.dtype, *scales.shape[1:]), "global_scale" in tensors
    if (weight.dtype, 2 * width) == (torch.uint8, k):  # On Hopper, 16-bit inputs are both faster and closer.
        if form == ((E4M3, n, k // 16) if has_global_scale else (torch.uint8, n, k // 32)):
            return f"{FLOAT_NAMES[dtype]}:{'nvfp4' if has_global_scale else 'mxfp4'}"
    elif (weight.dtype, width) == (E4M3, k) and not has_global_scale:
        if form == (torch.uint8, n, k // 32):
            return "mxfp8"
        if form == (torch.float32, *FORMATS["fp8-block"].scale_shape(n, k)):
            return "fp8-block"
        if form in ((torch.float32, n, 1), (torch.float32, 2), (torch.float32, 1), (torch.float32,)):
            return "fp8-tensor:fp8-row" if "input_scale" in tensors else "fp8-row"
    raise Unservable(f"no kernel takes {weight.dtype} experts with such {scales.dtype} scales")


def _int4_format(
    tensors: Mapping[str, Tensor], name: str, k: int, dtype: torch.dtype, scheme: Scheme
) -> tuple[str, int, dict[str, _Convert]]:
    weight, inputs = tensors["weight"], "fp8-row" if scheme.inputs == "fp8" else FLOAT_NAMES[dtype]
    converts: dict[str, _Convert]
    if weight.dtype == torch.int8:
        inputs, converts = "fp8-row", {"weight": int4.signed_codes, "scales": lambda x: x.to(dtype)}
    elif name == "qweight" and weight.size(1) == k:
        converts = {"weight": int4.awq_codes, "scales": lambda x: x.t().to(dtype), "zero_points": int4.awq_zero_points}
    elif name == "qweight" or getattr(weight, "is_transposed", False):  # which gives compressed-tensors GPTQ's layout
        converts = {"weight": int4.gptq_codes, "scales": lambda x: x.t().to(dtype)}
        if "zero_points" in tensors and not scheme.is_symmetric:
            converts["zero_points"] = partial(int4.gptq_zero_points, is_v2=scheme.is_gptq_v2 or name != "qweight")
    else:
        converts = {"weight": int4.compressed_codes, "scales": lambda x: x.to(dtype)}
        converts |= {"zero_points": int4.compressed_zero_points} if "zero_points" in tensors else {}
    (n, width), *others = (convert(tensors[role].data[0].to("meta")).shape for role, convert in converts.items())
    format = "int4-row" if scheme.has_row_scales else int4.format_of(k, others[0][1])
    if 2 * width != k or k % 32 or format is None or set(others) != {(n, others[0][1])}:
        raise Unservable("its integers do not have 4 bits, in groups of 32, 64, 128 or a row")
    return f"{inputs}:{format}", n, converts
