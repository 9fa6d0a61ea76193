"""The plug-in for vLLM. All that depends on vLLM's private API lies here and in vllm_all_to_all.py."""

from __future__ import annotations

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from vllm import envs
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.parameter import ChannelQuantScaleParameter

from .._formats import round_up
from .._kernel import NO_CLAMP, Clamp
from . import vllm_all_to_all
from .experts import ExpertsMethod, Mixture
from .hooks import Hook, check_version, installed
from .methods import QuantizedMethod
from .parameters import Unservable
from .takeover import Takeover, fingerprint

_VERSIONS = "0.26.0", "0.35"
# By their modules under layers.quantization. The last of ModelOpt's took the place of its others.
_METHODS = {
    "fp8": ["Fp8LinearMethod"],
    "auto_awq": ["AutoAWQLinearMethod", "AutoAWQMarlinLinearMethod"],
    "auto_gptq": ["AutoGPTQLinearMethod"],
    "compressed_tensors.compressed_tensors": ["CompressedTensorsLinearMethod"],
    "modelopt": [
        "ModelOptFp8LinearMethod",
        "ModelOptFp8PcPtLinearMethod",
        "ModelOptFp8PbWoLinearMethod",
        "ModelOptMxFp8LinearMethod",
        "ModelOptNvFp4LinearMethod",
        "ModelOptNvFp4W4A16LinearMethod",
        "ModelOptLinearMethod",
    ],
}
_SCHEMES = {
    f"CompressedTensors{name}"
    for name in ("W8A8Fp8", "W8A8Mxfp8", "W4A4Fp4", "W4A4Mxfp4", "W8A16Fp8", "WNA16", "W4A8Fp8")
}
_EXPERTS_METHODS = {"UnquantizedFusedMoEMethod", "ModelOptNvFp4FusedMoE", "ModelOptMxFp8FusedMoE"}
_EXPERTS_METHODS |= {
    f"{name}MoEMethod" for name in ("Fp8", "ModelOptFp8", "Mxfp4", "GptOssMxfp4", "AutoAWQ", "AutoGPTQ")
}
_EXPERTS_METHODS |= {
    f"CompressedTensors{name}MoEMethod"
    for name in ("W8A8Fp8", "W8A8Mxfp8", "W4A4Nvfp4", "W4A4Mxfp4", "WNA16", "WNA16Marlin", "W4A8Fp8")
}
_ACTIVATIONS = "silu", "gelu", "gelu_tanh", "relu2"
_GPT_OSS_CLAMP = Clamp(7.0, 1.702, 1.0)
_MX_BLOCK = 32
# The models whose blocks run as Llama's, by their modules. Others derive from their classes, even under the same names.
_PLAIN_MODELS = {f"vllm.model_executor.models.{name}" for name in ("llama", "mistral", "qwen2", "qwen3")}
_PLAIN_ATTENTION_MODELS = {"vllm.model_executor.models.qwen3_moe"}
# The others restore tensors that were already repacked for vLLM's kernels.
_CHECKPOINT_LOADERS = {"DefaultModelLoader", "DummyModelLoader", "RunaiModelStreamerLoader"}


class BlocksmithLinearMethod(QuantizedMethod, linear.LinearMethodBase):  # type: ignore[misc]
    def process_weights_after_loading(self, layer: nn.Module) -> None:
        # The model marks a layer so once it is built, and then multiplies by the repacked weight by itself.
        if getattr(layer, "is_bmm", False) and not self.call.layout.replacements:
            layer.quant_method = self.engine_method
            self.engine_method.process_weights_after_loading(layer)
            return
        super().process_weights_after_loading(layer)


class _ExpertsMethod(ExpertsMethod):
    """Except behind DeepEP it has no modular kernel, so vLLM gathers and reduces round it. vLLM always routes."""

    is_monolithic = has_unpadded_output = skip_forward_padding = supports_eplb = False
    moe_kernel: Any

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        return None

    def maybe_make_prepare_finalize(self, *_: Any, **__: Any) -> None:
        return None

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        super().process_weights_after_loading(layer)
        if self.call.mixture.capacity and self.moe_kernel is None:
            self.moe_kernel = vllm_all_to_all.kernel_of(self.call, layer)

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any = None,
        shared_experts_input: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        if not self.call.mixture.capacity:
            return self.mix(layer, x, topk_ids, topk_weights, layer.expert_map)
        result: Tensor = self.moe_kernel.apply(
            hidden_states=x,
            w1=self.call.up.projection(layer).weight,
            w2=self.call.down.projection(layer).weight,
            topk_weights=topk_weights,
            topk_ids=topk_ids,
            activation=layer.activation,
            global_num_experts=layer.global_num_experts,
            expert_map=layer.expert_map,
            apply_router_weight_on_input=layer.apply_router_weight_on_input,
            shared_experts=shared_experts,
            shared_experts_input=shared_experts_input,
        )
        return result


def _gate_of(layer: Any) -> tuple[str, str, Clamp]:
    """The activation, the gate and its clamp."""
    name, limit = layer.activation.value, layer.swiglu_limit
    if name == "swigluoai":
        return "silu", "interleaved", _GPT_OSS_CLAMP
    if name == "swigluoai_uninterleave":
        return "silu", "halves", Clamp(float(limit), float(layer.swiglu_alpha or 1), float(layer.swiglu_beta or 0))
    if name == "silu" and limit and layer.swiglu_alpha in (None, 1) and not layer.swiglu_beta:
        return "silu", "halves", Clamp(float(limit))
    if name.removesuffix("_no_mul") not in _ACTIVATIONS or limit:
        raise Unservable(f"no kernel of ours has its activation, {name}")
    return name.removesuffix("_no_mul"), "halves" if layer.moe_config.is_act_and_mul else "", NO_CLAMP


class _Takeover(Takeover):
    log = logging.getLogger("vllm.blocksmith")
    linear_class = linear.LinearBase
    scale_class = ChannelQuantScaleParameter
    schemes = _SCHEMES
    quantized_method = BlocksmithLinearMethod
    unquantized_methods = linear.UnquantizedLinearMethod, UnquantizedEmbeddingMethod
    experts_method = _ExpertsMethod

    def __init__(self, config: Any, model_config: Any, force: bool) -> None:
        max_rows = config.scheduler_config.max_num_batched_tokens
        super().__init__(
            max_rows=max_rows,
            batch_invariant=bool(envs.VLLM_BATCH_INVARIANT),
            force=force,
            hf_config=model_config.hf_config,
        )
        self._has_lora = config.lora_config is not None  # which reads a layer's input too
        self.has_wider_head = model_config.head_dtype not in (None, model_config.dtype)

    def adds_bias(self, layer: nn.Module) -> bool:
        return self.is_linear(layer) and bool(layer.has_bias and not layer.skip_bias_add)

    def rank_of(self, layer: Any) -> int:
        return int(layer.tp_rank)

    def fusible_parts(self, block: Any) -> int:
        attention, mlp = ({type(part).__module__ for part in (block, own)} for own in (block.self_attn, block.mlp))
        norms, dtype = (block.input_layernorm, block.post_attention_layernorm), block.self_attn.qkv_proj.params_dtype
        are_plain = all(type(norm) is RMSNorm and norm.has_weight and norm.weight.dtype == dtype for norm in norms)
        if self._has_lora or not are_plain or getattr(block, "ada_rms_norm_t_cond", None) is not None:
            return 0
        if attention | mlp <= _PLAIN_MODELS:
            return 2 if type(block.mlp.act_fn) is SiluAndMul else 1
        return int(attention <= _PLAIN_ATTENTION_MODELS)

    def mixture_of(self, layer: Any) -> Mixture:
        config, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
        if (
            type(layer).forward_modular is not RoutedExperts.forward_modular
            or type(layer.quant_method).__name__ not in _EXPERTS_METHODS
        ):
            raise Unservable(f"no kernel of ours does the work of {type(layer.quant_method).__name__}")
        if self._has_lora or parallel.enable_eplb:
            raise Unservable("LoRA or the load balancer changes its experts")
        is_plain = not parallel.use_all2all_kernels or parallel.all2all_backend == "allgather_reducescatter"
        capacity = 0 if is_plain else vllm_all_to_all.capacity_of(config)
        counts = layer.top_k, layer.local_num_experts, 0 if layer.expert_map is None else len(layer.expert_map)
        return Mixture(
            config.hidden_dim,
            layer.params_dtype,
            *counts,
            *_gate_of(layer),
            layer.apply_router_weight_on_input,
            capacity,
        )

    def build_experts(self, original: Callable[..., None], layer: Any, *args: Any, **kwargs: Any) -> None:
        """vLLM pads MXFP4 experts to its kernels' tiles, which ours do not need."""

        def unpadded(_: Any, method: Any, hidden_size: int, intermediate_size_per_partition: int, *rest: Any) -> Any:
            return hidden_size, round_up(intermediate_size_per_partition, _MX_BLOCK)

        mxfp4 = importlib.import_module("vllm.model_executor.layers.quantization.mxfp4")
        with installed([Hook(mxfp4.GptOssMxfp4MoEMethod, "maybe_roundup_sizes", unpadded)]):
            original(layer, *args, **kwargs)
        if not self.take_experts(layer) and isinstance(layer.quant_method, mxfp4.GptOssMxfp4MoEMethod):
            original(layer, *args, **kwargs)

    def withdraw_promises(self, layer: nn.Module) -> None:
        for name in ("input_quant_key", "_input_quant_key"):  # the layer before may then quantize our input
            vars(layer).pop(name, None)


def install(*, force: bool) -> None:
    check_version("vllm", *_VERSIONS)
    hook = Hook(BaseModelLoader, "load_model", functools.partial(_load_model, force), "vllm_config", "model_config")
    # vLLM's compile cache is keyed by the values of all the variables in this table.
    envs.environment_variables["BLOCKSMITH_PLUGIN"] = fingerprint
    hook.install()


def _load_model(
    force: bool,
    original: Callable[..., nn.Module],
    loader: Any,
    vllm_config: Any,
    model_config: Any,
    *args: Any,
    **kwargs: Any,
) -> nn.Module:
    load = functools.partial(original, loader, vllm_config, model_config, *args, **kwargs)
    try:
        if type(loader).__name__ not in _CHECKPOINT_LOADERS:
            raise Unservable(f"{type(loader).__name__} may load weights that were repacked for other kernels")
        takeover = _Takeover(vllm_config, model_config, force)
        hooks = [takeover.hook(method) for method in _quantized_methods()]
        hooks.append(Hook(RoutedExperts, "__init__", takeover.build_experts))
    except Exception as error:
        _Takeover.log.warning("blocksmith is off, so vllm keeps its kernels: %s", error)
        return load()
    with installed(hooks):
        model = load()
    takeover.finish(model)
    return model


def _quantized_methods() -> list[type]:
    modules = {name: importlib.import_module(f"vllm.model_executor.layers.quantization.{name}") for name in _METHODS}
    found = (getattr(modules[module], name, None) for module, names in _METHODS.items() for name in names)
    return list(dict.fromkeys(filter(None, found)))
