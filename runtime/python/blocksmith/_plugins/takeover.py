"""Taking over a model's layers while an engine builds it, and reporting which we took."""

from __future__ import annotations

import functools
import hashlib
import logging
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .. import __version__, _cache
from .._formats import FLOAT_NAMES, HALF_TYPES
from .._layer import Layer, Prologue
from . import fusion, kernels, masked_experts, packing
from .expert_parameters import read_stacks
from .experts import ExpertsCall, ExpertsMethod, Mixture
from .hooks import Hook, recast
from .methods import Call, Method, QuantizedMethod
from .parameters import Layout, Scheme, Unservable, is_128x128, read_layout
from .shards import Shard

Loader = Callable[..., Any]

_fingerprint = hashlib.sha256(__version__.encode())


def fingerprint() -> str:
    """Stands for all that we have changed in this process's models. It goes into the engine's compile cache key."""
    return _fingerprint.hexdigest()[:16]


class Takeover(ABC):
    """Of one model. Each engine's file has a subclass, which answers what only that engine can.

    Args:
        max_rows: The most tokens in one of the engine's batches.
        hf_config: The model's config, as transformers reads it.
    """

    log: ClassVar[logging.Logger]
    linear_class: ClassVar[type]  # whose module defines the engine's ordinary linear layers
    scale_class: ClassVar[type]  # of a parameter that the engine's loaders shard and fuse along its output_dim
    schemes: ClassVar[set[str]]  # those that we know, where a method leaves its work to one, as compressed-tensors does
    quantized_method: ClassVar[type[QuantizedMethod]]
    unquantized_methods: ClassVar[tuple[type, ...]]
    experts_method: ClassVar[type[ExpertsMethod]]

    def __init__(self, *, max_rows: int, batch_invariant: bool, force: bool, hf_config: object) -> None:
        self.max_rows, self.batch_invariant, self.force = max_rows, batch_invariant, force
        self.has_wider_head = False
        self._is_ue8m0 = (getattr(hf_config, "quantization_config", None) or {}).get("scale_fmt") == "ue8m0"
        self._refusals: dict[nn.Module, str] = {}
        self._untuned: set[nn.Module] = set()
        self._loaded: dict[nn.Module, Layer] = {}

    def is_linear(self, layer: nn.Module) -> bool:
        return isinstance(layer, self.linear_class)

    @abstractmethod
    def adds_bias(self, layer: nn.Module) -> bool:
        """It is asked before the layer has made its bias."""

    @abstractmethod
    def rank_of(self, layer: nn.Module) -> int:
        """Among those that share the K of a row-parallel layer."""

    @abstractmethod
    def mixture_of(self, layer: nn.Module) -> Mixture:
        """Raises Unservable if the engine needs more of these experts' method than their weighted sum."""

    def withdraw_promises(self, layer: nn.Module) -> None:  # noqa: B027
        """Removes what the engine's method has noted on a layer about its own kernel."""

    @abstractmethod
    def fusible_parts(self, block: nn.Module) -> int:
        """How many of a block's attention and MLP are known to follow a plain RMSNorm, and to run as Llama's do."""

    def hook(self, method: type) -> Hook:
        """The hook by which we may take the layers of one of the engine's quantized methods."""
        geometry = "input_size_per_partition", "output_partition_sizes", "input_size", "output_size"
        around = functools.partial(self._create_weights, method)
        owner = next(each for each in method.__mro__ if "create_weights" in vars(each))
        return Hook(owner, "create_weights", around, "layer", *geometry, "params_dtype")

    def finish(self, model: nn.Module) -> None:
        """Takes the 16-bit layers, whose weights need no care, and logs the outcome."""
        taken, reasons = 0, Counter[str]()
        for name, layer in self._layers_of(model):
            if type(layer.quant_method) in self.unquantized_methods:
                with self._leaving_on_failure(layer):
                    self._take_unquantized(layer)
            if isinstance(method := layer.quant_method, Method):
                taken += 1
                _fingerprint.update(f"{name} {replace(method.call.layout, replacements={})}".encode())
                _fingerprint.update(f"{method.call.options}".encode())
            elif isinstance(method, ExpertsMethod):
                taken += 1
            else:
                reasons[self._refusals.get(layer, f"no kernel of ours does the work of {type(method).__name__}")] += 1
        self._fuse(model)
        why = "; ".join(f"{count}: {reason}" for reason, count in reasons.most_common())
        self.log.log(
            logging.INFO if taken else logging.WARNING,
            "blocksmith %s took %d layers, of which %d are untuned, and left %d%s",
            *(__version__, taken, len(self._untuned), reasons.total(), why and f" ({why})"),
        )

    def _layers_of(self, model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        """Those that multiply by a weight: linear layers, heads and experts. A tied head is also an embedding."""
        seen = set()
        for name, layer in model.named_modules(remove_duplicate=False):
            if getattr(layer, "quant_method", None) is None or layer in seen:
                continue
            has_experts = any(weight.dim() == 3 for weight in layer.parameters(recurse=False))
            if self.is_linear(layer) or has_experts or name.rpartition(".")[2] == "lm_head":
                seen.add(layer)
                yield name, layer

    @contextmanager
    def _leaving_on_failure(self, layer: nn.Module) -> Iterator[None]:
        try:
            yield
        except Unservable as reason:
            self._refusals[layer] = str(reason)
        except Exception as error:  # from an engine that has changed
            self._refusals[layer] = f"{type(error).__name__}: {error}"

    def _check(self, layer: nn.Module) -> None:
        """Raises Unservable if the engine needs more of this layer's method than a product."""
        scheme = getattr(layer, "scheme", None)
        if scheme is not None and type(scheme).__name__ not in self.schemes:
            raise Unservable(f"no kernel of ours does the work of {type(scheme).__name__}")
        if self.is_linear(layer) and type(layer).forward.__module__ != self.linear_class.__module__:
            raise Unservable(f"{type(layer).__name__} chooses its own kernels")
        if not self.is_linear(layer) and self.has_wider_head:
            raise Unservable("the head has a type of its own")

    def _has_pow2_scales(self, format: str) -> bool:
        return self._is_ue8m0 and format in ("fp8-block", "fp8-1x128")

    def _load_kernels(self, layer: nn.Module, layout: Layout, n: int, k: int, dtype: torch.dtype) -> Call:
        device = getattr(layer, layout.weight).device
        if not self.force:
            kernels.check_card(device)
        batch_limit = self.max_rows if self.is_linear(layer) else min(self.max_rows, kernels.HEAD_ROWS_MAX)
        max_rows = kernels.rows_to_load(layout.format, batch_limit, self.batch_invariant)
        tensors, pow2_scales = Call.tensors_of(layout), self._has_pow2_scales(layout.format)
        call = Call(layout, self.adds_bias(layer), self.batch_invariant, max_rows, n, tensors, pow2_scales)
        self._loaded[layer] = Layer(
            *(layout.format, n, k, dtype, dtype, call.has_bias),
            has_input_scale=layout.input_scale is not None,
            constant_weight=True,
            batch_invariant=call.batch_invariant,
            prefers_column_scales=True,
            is_packed=layout.is_packed,
            has_zero_points=layout.zero_points is not None,
            pow2_scales=pow2_scales,
        )
        if not kernels.load(self._loaded[layer], max_rows, device):
            self._untuned.add(layer)
        return call

    # ---- Norms and gates

    def _fuse(self, model: nn.Module) -> None:
        first_norm = [fusion.FIRST_NORM]  # the first block has no residual yet
        block: Any
        for name, block in list(model.named_modules()):
            try:
                parts = self.fusible_parts(block)
            except AttributeError:  # it is no such block
                continue
            if parts and self._load_prologues(block.self_attn.qkv_proj, fusion.NORM, *first_norm):
                fusion.defer_norms(block, both=parts > 1 and self._fuse_mlp(block))
                _fingerprint.update(f"{name} {parts}".encode())
            first_norm = [] if parts else first_norm

    def _fuse_mlp(self, block: Any) -> bool:
        """Says whether the MLP now does the norm before it."""
        gate_up, down = block.mlp.gate_up_proj, block.mlp.down_proj
        if self._may_fuse(gate_up) and self._may_fuse(down):
            whole = fusion.WholeMLP.of(self._loaded[gate_up], self._loaded[down])
            if whole and self._load_fused(down, functools.partial(whole.problem, self._loaded[down])):
                fusion.join_mlp(block, whole)
                _fingerprint.update(b"whole")
                return True
        has_norm, has_gate = self._load_prologues(gate_up, fusion.NORM), self._load_prologues(down, fusion.GATE)
        if has_gate:
            fusion.defer_gate(block)
        _fingerprint.update(f"{has_norm} {has_gate}".encode())
        return has_norm

    def _may_fuse(self, layer: Any) -> bool:
        return isinstance(layer.quant_method, QuantizedMethod) and layer.quant_method.call.layout.padding == (0, 0)

    def _load_prologues(self, layer: Any, *prologues: Prologue) -> bool:
        """Says whether the layer can do them in its quantizer."""
        return self._may_fuse(layer) and all(
            self._load_fused(layer, replace(self._loaded[layer], prologue=each).quantizer) for each in prologues
        )

    def _load_fused(self, layer: Any, problem_at: Callable[[int], _cache.Problem | None]) -> bool:
        call = layer.quant_method.call
        problems = [problem for m in kernels.batch_sizes(call.max_rows) if (problem := problem_at(m))]
        try:
            if not kernels.load_all(problems, getattr(layer, call.layout.weight).device):
                self._untuned.add(layer)
        except (
            ValueError,
            RuntimeError,
        ) as error:  # such as a kernel that the cache lacks and that may not be compiled
            self.log.debug("blocksmith leaves a norm or a gate unfused: %s", error)
            return False
        return bool(problems)

    # ---- Experts

    def take_experts(self, layer: Any) -> bool:
        """Of a layer that has made its parameters, and has loaded nothing yet."""
        with self._leaving_on_failure(layer):
            method, mixture = layer.quant_method, self.mixture_of(layer)
            stacks = read_stacks(layer, mixture.hidden, bool(mixture.gate), mixture.dtype, _scheme_of(method, layer))
            max_rows = _cache.range_of(min(self.max_rows, kernels.ROWS_MAX))[1]
            call = ExpertsCall(
                mixture, *stacks, self.batch_invariant, max_rows, self._has_pow2_scales(stacks[0].format)
            )
            device = getattr(layer, call.up.names["weight"]).device
            if not self.force:
                kernels.check_card(device)
            problems = masked_experts.problems_of(call) if mixture.capacity else call.problems()
            if not kernels.load_all(problems + call.packing_problems(), device):
                self._untuned.add(layer)
            layer.quant_method = recast(self.experts_method, method, call=call)
            _fingerprint.update(f"{mixture} {call.up.format} {call.options} {max_rows}".encode())
        return isinstance(layer.quant_method, ExpertsMethod)

    # ---- 16-bit layers

    def _take_unquantized(self, layer: nn.Module) -> None:
        self._check(layer)
        weight, engine_method = layer.weight, layer.quant_method
        if not (isinstance(weight, Tensor) and weight.dtype in HALF_TYPES and weight.dim() == 2):
            raise Unservable("its weight is no 16-bit matrix")
        layout = Layout(FLOAT_NAMES[weight.dtype], "weight")
        call = self._load_kernels(layer, layout, weight.size(0), weight.size(1), weight.dtype)
        # Models read the weight of a layer whose method is an unquantized one, so ours must pass for that.
        layer.quant_method = recast(Method, engine_method, call=call)

    # ---- Quantized layers

    def _create_weights(
        self,
        hooked: type,
        original: Callable[..., None],
        method: Any,
        layer: nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        def create(shard: Shard) -> None:
            original(
                method, layer, shard.k, list(shard.parts), shard.whole_k, shard.whole_n, params_dtype, *args, **kwargs
            )

        shard = Shard(tuple(output_partition_sizes), input_size_per_partition, output_size, input_size)
        # Another method may be built on this one, as a subclass or a wrapper.
        if type(method) is not hooked or getattr(layer, "quant_method", None) is not method:
            return create(shard)

        # The engines refuse to cut a block, so they are shown such a shard as a whole matrix.
        is_cut = is_128x128(_block_of(method, layer)) and (shard.cuts_rows or shard.cuts_columns)
        create(Shard((shard.n,), shard.k, shard.n, shard.k) if is_cut else shard)
        with self._leaving_on_failure(layer):
            self._take_quantized(layer, shard, params_dtype, kwargs["weight_loader"])
        if is_cut and layer.quant_method is method:
            create(shard)

    def _take_quantized(self, layer: Any, shard: Shard, dtype: torch.dtype, loader: Loader) -> None:
        self._check(layer)
        if shard.k != shard.whole_k:
            shard = replace(shard, rank=self.rank_of(layer))
        parameters = dict(layer.named_parameters(recurse=False))
        layout = read_layout(parameters, shard, dtype, _scheme_of(layer.quant_method, layer))
        if layout.replacements and getattr(layer, "use_presharded_weights", False):
            raise Unservable("its checkpoint is already sharded")
        call = self._load_kernels(layer, layout, shard.n, shard.k + sum(layout.padding), dtype)
        replaced = {
            name: self.scale_class(
                data=parameters[name].data.new_zeros(new.shape, dtype=new.dtype),
                output_dim=0,
                weight_loader=_loader_of(name, layout, layer, loader),
            )
            for name, new in layout.replacements.items()
        }
        layer.quant_method = self.quantized_method(call, layer.quant_method)  # nothing can fail from here on
        for name, parameter in replaced.items():
            layer.register_parameter(name, parameter)
        self.withdraw_promises(layer)


def _block_of(method: Any, layer: nn.Module) -> object:
    """compressed-tensors keeps it in the layer's scheme, and some methods put it on the layer with the weights."""
    blocks = (getattr(owner, "weight_block_size", None) for owner in (method, getattr(layer, "scheme", None), layer))
    return next((block for block in blocks if block is not None), None)


def _scheme_of(method: Any, layer: nn.Module) -> Scheme:
    """Both engines use these names. vLLM's experts have in their method what other layers have in a scheme."""
    config, scheme = getattr(method, "quant_config", None), getattr(layer, "scheme", None)
    has_row_scales = getattr(scheme or config or method, "group_size", None) == -1
    is_ordered = getattr(config, "desc_act", False) or getattr(scheme or method, "actorder", None) in (
        "group",
        "dynamic",
    )
    return Scheme(
        _block_of(method, layer),
        {"CompressedTensorsW8A16Fp8": "16-bit", "CompressedTensorsW4A8Fp8": "fp8"}.get(
            type(scheme or method).__name__.removesuffix("MoEMethod"), ""
        ),
        has_row_scales,
        is_symmetric=getattr(config, "is_sym", False),
        is_gptq_v2=getattr(config, "checkpoint_format", "") == "gptq_v2",
        has_activation_order=is_ordered and not has_row_scales,
    )


def _loader_of(name: str, layout: Layout, layer: nn.Module, engine_loader: Loader) -> Loader:
    # vLLM keeps loaders in a table that must not keep their layers.
    replacement, weak_layer, weak_loader = (
        layout.replacements[name],
        weakref.ref(layer),
        weakref.WeakMethod(engine_loader),
    )

    def weight_loader(param: Tensor, loaded_weight: Tensor, *args: Any, **kwargs: Any) -> None:
        layer, load = weak_layer(), weak_loader()
        assert layer and load
        is_part = name in layout.packed_parts
        converted = replacement.convert(loaded_weight.to(param.device) if is_part else loaded_weight)
        with packing.unpacked(layer, layout) if is_part and param.numel() == 0 else nullcontext():
            if replacement.by_rows:
                load(param, converted, *args, **kwargs)
            elif converted.shape == param.shape:
                param.data.copy_(converted)
            else:
                raise ValueError(f"a tensor of the shape {list(loaded_weight.shape)} does not fit {list(param.shape)}")

    return weight_loader
