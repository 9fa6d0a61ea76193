"""The parameters that an engine made for a quantized layer: their format, and the few that must load differently.

The engine's loaders write every weight and scale in rows, as our kernels read them or as `pack` does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _int4_layouts as int4
from .._formats import E4M3, FLOAT_NAMES, FORMATS, gains_by_packing, operand_formats
from .shards import BLOCK, Shard

_NAMES = {
    "weight": ("weight", "weight_packed"),
    "scales": ("weight_scale", "weight_scale_inv"),
    "global_scale": ("weight_scale_2", "weight_global_scale"),
    "input_scale": ("input_scale", "input_global_scale"),
}


class Unservable(Exception):
    """Why a layer keeps the engine's kernel. Many layers share a reason, so it names none."""


@dataclass(frozen=True)
class Replacement:
    """A parameter that takes the place of the engine's, and is loaded with `convert` of the checkpoint's tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    convert: Callable[[Tensor], Tensor]
    by_rows: bool  # the engine's loader shards and fuses the converted tensor; otherwise it is this rank's already


@dataclass(frozen=True)
class Layout:
    """What a layer multiplies. The tensors go by their names, since an engine may swap or move them."""

    format: str
    weight: str
    scales: str | None = None
    global_scale: str | None = None
    input_scale: str | None = None
    padding: tuple[int, int] = (0, 0)  # of the input, along K
    replacements: Mapping[str, Replacement] = field(default_factory=dict)
    zero_points: str | None = None
    packed_parts: tuple[str | None, ...] = (None, None, None)  # the weight, scales and zero points that are packed

    @property
    def is_packed(self) -> bool:
        return self.packed_parts[0] is not None


@dataclass(frozen=True)
class Scheme:
    """What the engine's config says of a layer, and its parameters do not."""

    block: object = None  # the shape of a scale block
    inputs: str = ""  # "16-bit" or "fp8", where they differ from the usual ones for such weights
    has_row_scales: bool = False  # of INT4, where a short shard's could pass for a group's
    is_symmetric: bool = False  # of GPTQ, as are the next two
    is_gptq_v2: bool = False
    has_activation_order: bool = False


def read_layout(parameters: Mapping[str, Tensor], shard: Shard, dtype: torch.dtype, scheme: Scheme) -> Layout:
    if scheme.has_activation_order or "weight_g_idx" in parameters:
        raise Unservable("its groups are in activation order")
    if any(parameters[name].dtype == torch.int32 for name in parameters.keys() & {"qweight", "weight_packed"}):
        layout = _int4_layout(parameters, shard, dtype, scheme)
    else:
        layout = _float_layout(parameters, shard, dtype, scheme.block)
        if scheme.inputs == "16-bit":
            layout = replace(
                layout, format=f"{FLOAT_NAMES[dtype]}:{operand_formats(layout.format)[1].name}", input_scale=None
            )
    return _packed(layout, parameters, shard) if gains_by_packing(layout.format) else layout


def _own_columns(
    shape: tuple[int, ...], dtype: torch.dtype, convert: Callable[[Tensor], Tensor], shard: Shard
) -> Replacement:
    """For a tensor that `convert` puts in rows. One that has a single column for all of K is not cut."""

    def of_rank(tensor: Tensor) -> Tensor:
        rows = convert(tensor)
        return rows if rows.size(1) == shape[1] else rows.narrow(1, shard.rank * shape[1], shape[1])

    return Replacement(shape, dtype, of_rank, True)


def _packed(layout: Layout, parameters: Mapping[str, Tensor], shard: Shard) -> Layout:
    """Every part that is packed needs a loader of ours."""
    parts = layout.weight, layout.scales if operand_formats(layout.format)[1].packs_scales else None, layout.zero_points
    as_stored = {
        name: _own_columns(parameters[name].shape, parameters[name].dtype, Tensor.detach, shard)
        for name in parts
        if name
    }
    return replace(layout, replacements={**as_stored, **layout.replacements}, packed_parts=parts)


def _int4_layout(parameters: Mapping[str, Tensor], shard: Shard, dtype: torch.dtype, scheme: Scheme) -> Layout:
    n, k = shard.n, shard.k
    converts: dict[str, Callable[[Tensor], Tensor]]
    if "qweight" not in parameters:
        wanted, groups = (n, k // 8), parameters["weight_scale"].size(1)
        converts = {"weight_packed": int4.compressed_codes, "weight_scale": Tensor.detach}
        if "weight_zero_point" in parameters:
            converts["weight_zero_point"] = int4.compressed_zero_points
    elif parameters["qweight"].size(0) == k:
        wanted, groups = (k, n // 8), parameters["scales"].size(0)
        converts = {"qweight": int4.awq_codes, "scales": Tensor.t, "qzeros": int4.awq_zero_points}
    else:
        wanted, groups = (k // 8, n), parameters["scales"].size(0)
        converts = {"qweight": int4.gptq_codes, "scales": Tensor.t}
        if not scheme.is_symmetric:
            converts["qzeros"] = partial(int4.gptq_zero_points, is_v2=scheme.is_gptq_v2)
    filled = {name for name, parameter in parameters.items() if parameter.numel()}  # Marlin has empty ones
    if unknown := filled - {*converts, "weight_shape", "g_idx", "qzeros"}:
        raise Unservable(f"no kernel takes its {', '.join(sorted(unknown))}")
    names, format = (
        [*converts, None],
        "int4-row" if scheme.has_row_scales and groups == 1 else int4.format_of(k, groups),
    )
    if parameters[names[0] or ""].shape != wanted or format is None or k % 32:
        raise Unservable("its integers do not have 4 bits, in groups of 32, 64, 128 or a row")
    forms = ((n, k // 2), torch.uint8), ((n, groups), dtype), ((n, groups), torch.uint8)
    replacements = {
        name: _own_columns(*form, convert, shard)
        for (name, convert), form in zip(converts.items(), forms, strict=False)
    }
    inputs = "fp8-row" if scheme.inputs == "fp8" else FLOAT_NAMES[dtype]
    return Layout(f"{inputs}:{format}", names[0] or "", names[1], replacements=replacements, zero_points=names[2])


def _float_layout(parameters: Mapping[str, Tensor], shard: Shard, dtype: torch.dtype, block: object) -> Layout:
    weight, scales, global_scale, input_scale = found = [
        next((name for name in names if name in parameters), None) for names in _NAMES.values()
    ]
    if unknown := parameters.keys() - set(found):
        raise Unservable(f"no kernel takes its {', '.join(sorted(unknown))}")
    if weight is None or scales is None:
        raise Unservable("the engine quantizes it while loading")

    def holds(name: str, dtype: torch.dtype, *shapes: tuple[int, ...]) -> bool:
        return parameters[name].dtype == dtype and parameters[name].shape in shapes

    n, k = shard.n, shard.k
    if holds(weight, torch.uint8, (n, k // 2)):  # On Hopper, 16-bit inputs are both faster and closer than FP4 ones.
        if global_scale and holds(scales, E4M3, (n, k // 16)):
            replacements = _spread(global_scale, shard, divides=global_scale == "weight_global_scale")
            return Layout(f"{FLOAT_NAMES[dtype]}:nvfp4", weight, scales, global_scale, replacements=replacements)
        if not global_scale and holds(scales, torch.uint8, (n, k // 32)):
            return Layout(f"{FLOAT_NAMES[dtype]}:mxfp4", weight, scales)
    elif holds(weight, E4M3, (n, k)) and not global_scale:
        down, across = FORMATS["fp8-block"].scale_shape(n, k)
        input_format = "fp8-tensor" if input_scale else "fp8-row"
        if holds(scales, torch.uint8, (n, k // 32)) and not input_scale:
            return Layout("mxfp8", weight, scales)
        if is_128x128(block) and holds(scales, torch.float32, (down, across), (down, 1, across, 1)) and not input_scale:
            return _block_layout(weight, scales, shard)
        if block is None and holds(scales, torch.float32, (n,), (n, 1)):
            return Layout(f"{input_format}:fp8-row", weight, scales, input_scale=input_scale)
        if block is None and holds(scales, torch.float32, (len(shard.parts),)):
            replacements = _spread(scales, shard)
            format = f"{input_format}:{'fp8-row' if replacements else 'fp8-tensor'}"
            return Layout(format, weight, scales, input_scale=input_scale, replacements=replacements)
    raise Unservable(f"no kernel takes {parameters[weight].dtype} weights with such {parameters[scales].dtype} scales")


def is_128x128(block: object) -> bool:
    return block in ([BLOCK, BLOCK], (BLOCK, BLOCK))


def _spread(name: str, shard: Shard, *, divides: bool = False) -> dict[str, Replacement]:
    """Each fused part has a scale of its own. Giving it to the part's rows is exact, where requantizing is not."""

    def factor(scale: Tensor) -> Tensor:
        scale = scale.float().reshape(1)
        return scale.reciprocal() if divides else scale

    if len(shard.parts) > 1:
        return {name: Replacement((shard.n,), torch.float32, lambda scale: factor(scale).expand(shard.whole_n), True)}
    return {name: Replacement((1,), torch.float32, factor, False)} if divides else {}


def _block_layout(weight: str, scales: str, shard: Shard) -> Layout:
    if shard.cuts_rows:  # with a scale for each row, a part may start anywhere
        shape = FORMATS["fp8-1x128"].scale_shape(shard.n, shard.k)
        rows = Replacement(shape, torch.float32, lambda blocks: blocks.flatten(1).repeat_interleave(BLOCK, 0), True)
        return Layout("fp8-1x128", weight, scales, replacements={scales: rows})
    if not shard.cuts_columns:
        return Layout("fp8-block", weight, scales)

    first, width = shard.rank * shard.k, shard.k + sum(shard.padding)
    down, across = FORMATS["fp8-block"].scale_shape(shard.n, width)

    def padded_codes(codes: Tensor) -> Tensor:
        return pad(codes.narrow(1, first, shard.k).view(torch.uint8), shard.padding).view(codes.dtype)

    def touched_blocks(blocks: Tensor) -> Tensor:
        return pad(blocks.flatten(1), (0, across)).narrow(1, first // BLOCK, across)  # the last rank may run past them

    replacements = {
        weight: Replacement((shard.n, width), E4M3, padded_codes, False),
        scales: Replacement((down, across), torch.float32, touched_blocks, False),
    }
    return Layout("fp8-block", weight, scales, padding=shard.padding, replacements=replacements)
