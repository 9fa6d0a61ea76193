"""Our methods for a layer. Both engines give each layer a `quant_method`, which multiplies by its weight."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor, nn

from .._kernel import NO_CLAMP
from .._layer_ops import mlp
from .._linear_op import fused_linear, linear
from . import kernels, packing
from .fusion import Deferred, WholeMLP
from .parameters import Layout


@dataclass(frozen=True)
class Call:
    """What is fixed about a layer's calls, and so which kernels it has loaded."""

    layout: Layout
    has_bias: bool
    batch_invariant: bool
    max_rows: int
    rows: int
    tensors: tuple[str | None, ...]  # the names of the op's weight, scales, global scale and input scale
    pow2_scales: bool

    @staticmethod
    def tensors_of(layout: Layout) -> tuple[str | None, ...]:
        if not layout.is_packed:
            return layout.weight, layout.scales, layout.global_scale, layout.input_scale
        return packing.NAME, None if layout.packed_parts[1] else layout.scales, layout.global_scale, layout.input_scale

    @property
    def options(self) -> tuple[bool, int, bool, int | None, bool]:
        """The last arguments of both ops."""
        packed_rows = self.rows if self.layout.is_packed else None
        return self.batch_invariant, self.max_rows, self.pow2_scales, packed_rows, self.layout.zero_points is not None


class Method:
    """Comes first among the bases of a class that derives from one of the engine's methods."""

    call: Call
    whole_mlp: WholeMLP | None = None

    def apply(self, layer: nn.Module, x: Tensor | Deferred, bias: Tensor | None = None) -> Tensor | Deferred:
        input = x.input if isinstance(x, Deferred) else x
        if not isinstance(input, Tensor):
            raise TypeError(f"this model gives a linear layer a {type(x).__name__}; serve it without BLOCKSMITH_PLUGIN")
        call, layout = self.call, self.call.layout
        weight, scales, global_scale, input_scale = [
            None if name is None else getattr(layer, name) for name in call.tensors
        ]
        assert weight is not None
        if scales is not None and scales.dim() == 4:  # ModelOpt's blocks
            scales = scales.flatten(1)
        if input_scale is not None:
            input_scale = input_scale[:1]
        if call.has_bias and bias is None:  # under row parallelism, on all ranks but the first
            bias = input.new_zeros(call.rows)
        weights = weight, scales, bias if call.has_bias else None, global_scale, input_scale
        if isinstance(x, Deferred) and self.whole_mlp is not None and x.gate_up is None:
            x.gate_up = weights
            return x
        rows = input.reshape(-1, input.size(-1))
        if isinstance(x, Deferred):
            output = self._apply_fused(x, rows, weights)
        else:
            if layout.scales is None:  # SGLang leaves this cast to the head
                rows = rows.to(weight.dtype)
            if layout.padding != (0, 0):
                rows = nn.functional.pad(rows, layout.padding)
            output = self._multiply(rows, weights)
        if bias is not None and not call.has_bias:
            output = output + bias
        return output.view(*input.shape[:-1], call.rows)

    def _multiply(self, rows: Tensor, weights: tuple[Tensor | None, ...]) -> Tensor:
        call, format, (weight, _, bias, *_) = self.call, self.call.layout.format, weights
        if kernels.leaves_many_rows(format, call.batch_invariant):
            return cast(Tensor, kernels.linear_for_few_rows(rows, weight, bias, call.max_rows, None))
        values = format, rows.dtype, True, call.batch_invariant, True, *call.options[1:]
        return cast(Tensor, linear(rows, *weights, *values, None))

    def _apply_fused(self, x: Deferred, rows: Tensor, weights: tuple[Tensor | None, ...]) -> Tensor:
        residual = None if x.residual is None else x.residual.reshape(rows.shape)
        call, inputs = self.call, (rows, residual, x.norm_weight)
        outputs: Any
        if self.whole_mlp is not None and x.gate_up is not None:
            options, packed_inner = self.whole_mlp.options, self.whole_mlp.inner if call.layout.is_packed else None
            values = call.layout.format, options, packed_inner, x.epsilon, *NO_CLAMP, call.max_rows
            outputs = mlp(*inputs, *x.gate_up, *weights, *values, None, None)
        else:
            outputs = fused_linear(
                *inputs, *weights, call.layout.format, x.epsilon, x.activation, *call.options, None, None
            )
        if residual is not None:
            x.new_residual = outputs[1].view(x.input.shape)
        return cast(Tensor, outputs[0])


class QuantizedMethod(Method):
    """Leaves the weights as the checkpoint has them, or packs them.

    It must not derive from the method that it replaces: the engines take such a method's layer to hold that method's
    repacked weights, and to accept inputs that are already quantized.
    """

    def __init__(self, call: Call, engine_method: Any) -> None:
        self.call, self.engine_method = call, engine_method
        if hasattr(engine_method, "quant_config"):  # loaders look up the block size there
            self.quant_config = engine_method.quant_config

    def create_weights(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("the engine's own method has already created this layer's weights")

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if self.call.layout.input_scale:  # fused parts share one input, so their largest scale serves them all
            scales: Tensor = getattr(layer, self.call.layout.input_scale).data
            scales.copy_(scales.max())
        if self.call.layout.is_packed and not packing.is_packed(layer, self.call.layout):
            packing.pack(layer, self.call.layout)
