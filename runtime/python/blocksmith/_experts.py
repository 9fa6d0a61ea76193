"""A mixture of experts as one layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import _cache
from ._formats import FLOAT_NAMES, HALF_TYPES, gains_by_packing, operand_formats
from ._kernel import NO_CLAMP, Clamp
from ._layer import rounding_for
from ._layer_ops import LayerOptions, moe
from ._packed_module import PackedModule, QuantizedModule
from ._quantize import quantize
from ._views import check_dimensions, check_dtype, check_shape, check_stored_as


class ExpertWeights(QuantizedModule):
    """One projection of all the experts: a weight [E, N, K] in any format, 16 bits included.

    Args:
        weight, scales, zero_points: A stack of what `quantize` gives, with the scales in rows. 4-bit weights are packed
            on a GPU, as those of Linear are.
        global_scale: NVFP4's, which multiplies: [E], or [E, N].
        input_scale: The one static scale of inputs in fp8-tensor or nvfp4.
        bias: [E, N].
    """

    def __init__(
        self,
        weight: Tensor,
        scales: Tensor | None,
        format: str,
        *,
        global_scale: Tensor | None = None,
        input_scale: Tensor | None = None,
        bias: Tensor | None = None,
        zero_points: Tensor | None = None,
    ) -> None:
        super().__init__()
        weight_format = operand_formats(format)[1]
        check_dimensions("weight", weight, 3)
        check_stored_as("weight", weight, weight_format.element)
        self.format, self.experts, self.out_features = format, weight.size(0), weight.size(1)
        self.in_features, self.has_zero_points = weight.size(2) * weight_format.per_item, zero_points is not None
        if (scales is None) != (weight_format.scale is None):
            raise ValueError(f"{weight_format.name} {'needs' if scales is None else 'has no'} scales")
        if scales is not None and weight_format.scale is not None:
            if weight_format.is_int4:
                check_dtype("scales", scales, *HALF_TYPES)
            else:
                check_stored_as("scales", scales, weight_format.scale)
                scales = scales.view(weight_format.scale)
            shape = self.experts, *weight_format.scale_shape(self.out_features, self.in_features)
            check_shape("scales", scales, shape, *(shape[:size] for size in (2, 1) if set(shape[size:]) == {1}))
            scales = scales.reshape(shape)
        if zero_points is not None and not weight_format.is_int4:
            raise ValueError(f"zero_points are for INT4, not {weight_format.name}")
        if bias is not None:
            check_shape("bias", bias, (self.experts, self.out_features))
        buffers = {"weight": weight.view(weight_format.stored_as), "scales": scales, "global_scale": global_scale}
        buffers |= {"input_scale": input_scale, "bias": bias} | (
            {"zero_points": zero_points} if weight_format.is_int4 else {}
        )
        for name, tensor in buffers.items():
            self.register_buffer(name, None if tensor is None else tensor.detach().contiguous())
        self._wants_packing = gains_by_packing(format)
        self._pack()

    @classmethod
    def from_tensor(
        cls, weight: Tensor, format: str | None = None, *, bias: Tensor | None = None, input_scale: Tensor | None = None
    ) -> ExpertWeights:
        """Quantizes a 16-bit weight that is on a GPU, one expert at a time."""
        check_dimensions("weight", weight, 3)
        check_dtype("weight", weight, *HALF_TYPES)
        format = format or FLOAT_NAMES[weight.dtype]
        own = operand_formats(format)[1]
        if own.scale is None:
            return cls(weight, None, format, bias=bias)
        with _cache.dry_run(False):  # the weight outlives any dry run
            experts = [quantize(expert, own.name, rounding=rounding_for(own.name)) for expert in weight.detach()]
        data, scales, factors = (stacked(each) for each in zip(*experts, strict=True))
        assert data is not None
        return cls(
            data,
            scales,
            format,
            global_scale=None if factors is None else factors.flatten(),
            bias=bias,
            input_scale=input_scale,
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        if self.format not in FLOAT_NAMES.values():
            return super()._apply(fn, recurse)
        PackedModule._apply(self, fn, recurse)  # 16-bit weights are cast like any module's
        self.format = FLOAT_NAMES.get(self.weight.dtype, self.format)
        return self

    def extra_repr(self) -> str:
        shape = f"{self.experts}, {self.in_features}, {self.out_features}"
        return f"{shape}, format={self.format}, bias={self.bias is not None}"


def stacked(tensors: tuple[Any, ...]) -> Tensor | None:
    if tensors[0] is None:
        return None
    return torch.stack([x.view(torch.uint8) if x.itemsize == 1 else x for x in tensors]).view(tensors[0].dtype)


class Experts(nn.Module):
    """The weighted sum of each token's experts, for inference. The host never reads the routing.

    Args:
        activation, gate, clamp, batch_invariant, constant_weight: As in MLP.
        expert_map: int32: for each of all ranks' experts, its index here or -1. Without one, ids are those indices.
        routed_scale: Multiplies the weights.
        shared_expert: The last expert has no id, and every token takes it with a weight of 1.
        weigh_input: A weight multiplies its expert's input, not its output.
        uncombined: Give [tokens, choices, hidden], with a weighted row for each choice.
        load: How the tokens spread over the experts, as in `gemm`. By default that is "random".

    Attributes:
        pow2_scales: As in Linear. The weights' block scales must be powers of two as well.
    """

    expert_map: Tensor | None
    pow2_scales = False

    def __init__(
        self,
        gate_up: ExpertWeights,
        down: ExpertWeights,
        *,
        activation: str = "silu",
        gate: str | None = "halves",
        clamp: Clamp | None = None,
        expert_map: Tensor | None = None,
        routed_scale: float = 1.0,
        shared_expert: bool = False,
        weigh_input: bool = False,
        uncombined: bool = False,
        load: str | None = None,
        batch_invariant: bool = False,
        constant_weight: bool = False,
    ) -> None:
        super().__init__()
        ups = gate_up.format, gate_up.has_zero_points, gate_up.experts, gate_up.out_features, gate_up.in_features
        downs = (
            down.format,
            down.has_zero_points,
            down.experts,
            down.in_features * (2 if gate else 1),
            down.out_features,
        )
        if ups != downs:
            raise ValueError(f"gate_up, {gate_up.extra_repr()}, does not feed down, {down.extra_repr()}")
        if not routed_scale:
            raise ValueError("routed_scale must not be 0")
        self.gate_up, self.down, self._gate = gate_up, down, gate or None
        self.register_buffer("expert_map", expert_map)
        flags = down.has_zero_points, constant_weight, batch_invariant, shared_expert, weigh_input, uncombined
        self._options = LayerOptions(activation, gate or "", "", *flags, load or "").text
        self._constants = float(routed_scale), *map(float, clamp or NO_CLAMP)

    def forward(self, input: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """Of tokens [..., hidden], with ids and weights [..., top_k]. An id that names no expert here adds nothing."""
        down, leading = self.down, input.shape[:-1]
        if input.dim() == 0 or input.size(-1) != down.out_features:
            raise ValueError(f"input has the shape {list(input.shape)}; its last size must be {down.out_features}")
        if input.dim() != 2:
            check_shape("ids", ids, (*leading, *ids.shape[-1:]))
            input, ids, weights = (torch.atleast_2d(x).flatten(0, -2) for x in (input, ids, weights))
        options = f"{self._options} pow2_scales=1" if self.pow2_scales else self._options
        values = down.format, options, down.in_features if down._packing else None, *self._constants, 0
        out: Tensor = moe(
            input, ids, weights, self.expert_map, *self.gate_up.projection(), *down.projection(), *values, None
        )
        return out if len(leading) == 1 else out.view(*leading, *out.shape[1:])

    def extra_repr(self) -> str:
        return self._options
