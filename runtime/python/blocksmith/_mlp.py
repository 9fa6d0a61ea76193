"""A transformer's MLP block as one layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ._formats import FLOAT_NAMES, HALF_TYPES, check_choice
from ._kernel import NO_CLAMP, Clamp
from ._layer_ops import LayerOptions, Projection, mlp
from ._linear import Linear


def _projection(layer: Linear | nn.Linear) -> Projection:
    return (
        layer.projection()
        if isinstance(layer, Linear)
        else Projection(layer.weight.detach(), None, None if layer.bias is None else layer.bias.detach())
    )


def _format_of(layer: Linear | nn.Linear) -> str:
    if isinstance(layer, Linear):
        return layer.format
    check_choice("the type of an nn.Linear's weight", layer.weight.dtype, HALF_TYPES)
    return FLOAT_NAMES[layer.weight.dtype]


class MLP(nn.Module):
    """down(activation(gate) * up) for inference, behind a residual add and an RMSNorm if it has a norm_weight.

    That takes three launches or fewer, and one more where the inputs have row scales.

    Args:
        gate_up, down: Two Linears in one format, or two nn.Linears in 16 bits. Inputs in fp8-tensor or nvfp4 need
            their input_scale.
        gate: How gates and ups lie among gate_up's outputs: "halves" or "interleaved". With None there is no gate.
        clamp: Makes a "silu" gate the clamped one of gpt-oss or DeepSeek-V4.
        gemma: The norm multiplies by 1 + norm_weight.
        batch_invariant: A token's bits depend on neither the batch's size nor the other tokens.
        constant_weight: A promise that no running kernel writes the weights, which may then load early.
    """

    norm_weight: Tensor | None

    def __init__(
        self,
        gate_up: Linear | nn.Linear,
        down: Linear | nn.Linear,
        *,
        activation: str = "silu",
        gate: str | None = "halves",
        clamp: Clamp | None = None,
        norm_weight: Tensor | None = None,
        epsilon: float = 1e-6,
        gemma: bool = False,
        batch_invariant: bool = False,
        constant_weight: bool = False,
    ) -> None:
        super().__init__()
        if _format_of(gate_up) != _format_of(down):
            raise ValueError(f"gate_up is {_format_of(gate_up)}, but down is {_format_of(down)}")
        if (gate_up.out_features, gate_up.in_features) != (down.in_features * (2 if gate else 1), down.out_features):
            raise ValueError(f"gate_up, {gate_up.extra_repr()}, does not feed down, {down.extra_repr()}")
        has_zero_points = {getattr(layer, "zero_points", None) is not None for layer in (gate_up, down)}
        if len(has_zero_points) > 1:
            raise ValueError("give both projections zero points, or neither")
        self.gate_up, self.down = gate_up, down
        self.register_buffer("norm_weight", None if norm_weight is None else norm_weight.detach())
        norm = "" if norm_weight is None else "gemma" if gemma else "rms"
        flags = has_zero_points.pop(), constant_weight, batch_invariant
        pow2_scales = getattr(down, "pow2_scales", False)
        self._options = LayerOptions(activation, gate or "", norm, *flags, pow2_scales=pow2_scales).text
        self._constants = float(epsilon if norm else 0), *map(float, clamp or NO_CLAMP)

    @classmethod
    def from_linears(
        cls,
        gate: nn.Linear,
        up: nn.Linear,
        down: nn.Linear,
        format: str | None = None,
        *,
        activation: str = "silu",
        norm: nn.RMSNorm | None = None,
    ) -> MLP:
        """Of a model's three layers, which it quantizes if it is given a format. They must be on a GPU."""
        with torch.device("meta"):
            both = nn.Linear(gate.in_features, gate.out_features + up.out_features, gate.bias is not None)
        for name in ("weight", "bias") if gate.bias is not None else ("weight",):
            setattr(both, name, nn.Parameter(torch.cat([getattr(gate, name), getattr(up, name)]).detach(), False))
        options: dict[str, Any] = {"activation": activation}
        if norm is not None:
            options |= {"norm_weight": norm.weight, "epsilon": norm.eps or torch.finfo(down.weight.dtype).eps}
        if format is None or format in FLOAT_NAMES.values():
            return cls(both, down, **options)
        return cls(Linear.from_linear(both, format), Linear.from_linear(down, format), **options)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        """With a residual it gives two tensors: the output, and input + residual, which is the next residual."""
        if residual is not None and (self.norm_weight is None or residual.shape != input.shape):
            raise ValueError("a residual needs a norm_weight, and the input's shape")
        width = self.down.out_features
        if input.dim() == 0 or input.size(-1) != width:
            raise ValueError(f"input has the shape {list(input.shape)}; its last size must be {width}")
        is_packed = getattr(self.down, "_packing", None) is not None
        tensors = input.reshape(-1, width), None if residual is None else residual.reshape(-1, width), self.norm_weight
        values = _format_of(self.down), self._options, self.down.in_features if is_packed else None, *self._constants, 0
        out, *total = mlp(*tensors, *_projection(self.gate_up), *_projection(self.down), *values, None, None)
        return (out.view(input.shape), total[0].view(input.shape)) if total else out.view(input.shape)

    def extra_repr(self) -> str:
        return self._options
