"""Makes Experts of transformers' modules for stacked experts, from their own weights or from a checkpoint's."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._checkpoints import is_quantized
from ._experts import Experts, ExpertWeights, stacked
from ._formats import FLOAT_NAMES, STRIP_ROWS, WHOLE, operand_formats
from ._kernel import Clamp
from ._linear import Linear
from ._reading import Reading

Tensors = dict[str, Tensor]

_ACTIVATIONS: dict[str, Any] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda x: x.relu() ** 2,
}
_GATE_UP, _DOWN = (("gate_proj", "w1"), ("up_proj", "w3")), (("down_proj", "w2"),)  # each part's names in checkpoints
_MX_BLOCK = 32


def is_stacked_experts(module: nn.Module) -> bool:
    down = getattr(module, "down_proj", None)
    return hasattr(module, "has_gate") and isinstance(down, nn.Parameter) and down.dim() == 3


def projection_names(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def weights_of(module: Any) -> list[tuple[Tensor, Tensor | None]]:
    """Both projections as [E, N, K], with their biases."""
    weights = [getattr(module, name) for name in projection_names(module)]
    biases = [getattr(module, f"{name}_bias") if module.has_bias else None for name in projection_names(module)]
    return [(x.mT if module.is_transposed else x, bias) for x, bias in zip(weights, biases, strict=True)]


def _gated(x: Tensor, activation: str, gate: str | None, clamp: Clamp | None) -> Tensor:
    if gate is None:
        result: Tensor = _ACTIVATIONS[activation](x)
        return result
    gates, ups = x.chunk(2, -1) if gate == "halves" else (x[..., ::2], x[..., 1::2])
    if clamp is None:
        return _gated(gates, activation, None, None) * ups
    gates = gates.clamp(max=clamp.limit)
    return gates * torch.sigmoid(clamp.alpha * gates) * (ups.clamp(-clamp.limit, clamp.limit) + clamp.beta)


def epilogue_of(module: Any) -> dict[str, Any]:
    """Models spell their gates in many ways, so the module's own is tried on some values, beside each of ours."""
    limit = next((x for name in ("limit", "swiglu_limit") if (x := getattr(module, name, None))), None)
    alpha = next((x for name in ("alpha", "swiglu_alpha") if (x := getattr(module, name, None))), 1)
    steps: list[tuple[str, Clamp | None]] = [(name, None) for name in _ACTIVATIONS]
    steps += [("silu", Clamp(limit, alpha, beta)) for beta in (0, 1) if limit]
    values = torch.linspace(-1, 1, 64, dtype=torch.float64, device="cpu") ** 3 * 4 * (limit or 4)
    probe = torch.cartesian_prod(values, values, values[::16], values[::16])
    theirs = (module._apply_gate if module.has_gate else module.act_fn)(probe.clone())
    for gate, (activation, clamp) in itertools.product(["halves", "interleaved"] if module.has_gate else [None], steps):
        if torch.allclose(_gated(probe, activation, gate, clamp), theirs, rtol=1e-6, atol=1e-6):
            return {"activation": activation, "gate": gate, "clamp": clamp}
    raise NotImplementedError(f"no kernel has the activation of {type(module).__name__}")


def quantize_experts(module: Any, format: str) -> Experts:
    """Raises NotImplementedError where a layer in this format cannot stand in for the module."""
    inputs, own = operand_formats(format)
    epilogue, (hidden, inner) = epilogue_of(module), weights_of(module)[1][0].shape[1:]
    if inputs.block_rows == WHOLE or inputs.has_global_scale:
        raise NotImplementedError(f"experts' inputs in {inputs.name} need a static scale")
    has_strips = epilogue["gate"] == "halves" and (own.scale != torch.float32 or inputs.scale is None)
    unit = STRIP_ROWS if has_strips else _MX_BLOCK
    if hidden % _MX_BLOCK or inner % unit:
        raise NotImplementedError(
            f"{format} needs a hidden width in multiples of {_MX_BLOCK}, and an inner one of {unit}"
        )
    gate_up, down = (
        ExpertWeights.from_tensor(x.detach().contiguous(), format, bias=bias) for x, bias in weights_of(module)
    )
    return Experts(gate_up, down, **epilogue)


def has_own_layout(module: nn.Module, name: str, tensors: Mapping[str, Tensor]) -> bool:
    """Whether these tensors under the module's name are simply its parameters."""
    return tensors.keys() <= {f"{name}.{leaf}" for leaf in module.state_dict()}


def load_experts(module: Any, name: str, tensors: Mapping[str, Tensor], reading: Reading) -> Experts:
    """From all the tensors under the module's name."""
    weights = weights_of(module)
    count, dtype, device = len(weights[0][0]), weights[0][0].dtype, weights[0][0].device
    layers = _layers_in({key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items()}, count, name)
    epilogue, stacks = epilogue_of(module), []
    if module.has_gate and "0.gate_up" not in layers:  # separate gates and ups are joined end to end
        epilogue["gate"] = "halves"
    for (weight, bias), stem, parts in zip(
        weights, ("gate_up", "down"), (_GATE_UP[not module.has_gate :], _DOWN), strict=True
    ):
        of_each = [_take_parts(layers, expert, stem, parts, name) for expert in range(count)]
        stack = _stack_of(of_each, reading, dtype)
        if (shape := [count, stack.out_features, stack.in_features]) != list(weight.shape):
            raise ValueError(f"the checkpoint's {stem} stands for {shape}, but the module's is {list(weight.shape)}")
        if (bias is None) != (stack.bias is None):
            raise ValueError(f"only one of the module and the checkpoint has a bias for {stem}")
        stacks.append(stack.to(None if device.type == "meta" else device))
    if layers:
        raise ValueError(f"{name}.{min(layers)} is in the checkpoint, but the module has no such projection")
    experts = Experts(stacks[0], stacks[1], **epilogue)
    experts.pow2_scales = reading.pow2_scales and experts.down.format == "fp8-block"
    return experts


def _layers_in(tensors: Tensors, count: int, name: str) -> dict[str, Tensors]:
    """The tensors of each expert's projections, by names such as "3.down_proj". Stacked ones are taken apart."""
    layers: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in tensors.items():
        stem, _, leaf = key.rpartition(".")
        if not stem:  # gpt-oss's
            stem, _, leaf = key.rpartition("_proj_")
            leaf, tensor = ("weight", tensor.flatten(2)) if leaf == "blocks" else (leaf, tensor)
        if stem not in ("gate_up", "down"):
            layers[stem or key][leaf] = tensor
        elif leaf != "input_scale" and tensor.shape[:1] != (count,):
            raise ValueError(f"{name}.{key} has the shape {list(tensor.shape)}, but there are {count} experts")
        else:
            for expert in range(count):
                layers[f"{expert}.{stem}"][leaf] = tensor if leaf == "input_scale" else tensor[expert]
    return layers


def _take_parts(
    layers: dict[str, Tensors], expert: int, stem: str, parts: tuple[tuple[str, ...], ...], name: str
) -> dict[str, Tensors]:
    """Removes one expert's parts of a projection, and gives each one's tensors under their whole names."""
    taken = {}
    for names in [(stem,)] if f"{expert}.{stem}" in layers else parts:
        key = next((key for part in names if (key := f"{expert}.{part}") in layers), None)
        if key is None:
            raise KeyError(f"the checkpoint has no {name}.{expert}.{names[0]}")
        taken[f"{name}.{key}"] = {f"{name}.{key}.{leaf}": tensor for leaf, tensor in layers.pop(key).items()}
    return taken


def _stack_of(experts: list[dict[str, Tensors]], reading: Reading, dtype: torch.dtype) -> ExpertWeights:
    tensors = [(key, x) for parts in experts for own in parts.values() for key, x in own.items()]
    if not any(is_quantized(*each) for each in tensors):
        return _plain_stack_of(experts, dtype)
    layers: list[Any] = []
    for parts in experts:
        own = [reading.linear(x, name, dtype) for name, x in parts.items()]
        layers.append(Linear.concatenate(own)._as_rows())
        if layers[-1].format != layers[0].format:
            raise ValueError(f"{min(parts)} is {layers[-1].format}, but the first expert is {layers[0].format}")

    def joined(name: str) -> Any:
        each = [getattr(layer, name, None) for layer in layers]
        if len({None if x is None else x.shape for x in each}) > 1:
            raise ValueError(f"the experts differ in their {name}")
        return stacked(tuple(each))

    input_scales, scales = joined("input_scale"), joined("scales")
    return ExpertWeights(
        joined("weight"),
        scales[..., None] if scales.dim() == 2 else scales,
        layers[0].format,
        global_scale=joined("global_scale"),
        input_scale=None if input_scales is None else input_scales.amax(0),  # since a token is quantized once
        bias=joined("bias"),
        zero_points=joined("zero_points"),
    )


def _plain_stack_of(experts: list[dict[str, Tensors]], dtype: torch.dtype) -> ExpertWeights:
    leaves = (
        ["weight", "bias"] if any(key.endswith(".bias") for own in experts[0].values() for key in own) else ["weight"]
    )
    for name, own in (each for parts in experts for each in parts.items()):
        if differing := own.keys() ^ {f"{name}.{leaf}" for leaf in leaves}:
            raise ValueError(f"{min(differing)} is either missing, or unknown to experts that are not quantized")
    weight, *bias = (
        torch.stack([torch.cat([own[f"{name}.{leaf}"] for name, own in parts.items()]) for parts in experts]).to(dtype)
        for leaf in leaves
    )
    return ExpertWeights(weight, None, FLOAT_NAMES[dtype], bias=bias[0] if bias else None)
