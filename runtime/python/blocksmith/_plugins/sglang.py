"""The plug-in for SGLang. All that depends on SGLang's private API lies here."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.environ import envs
from sglang.srt.layers import linear
from sglang.srt.layers.activation import SiluAndMul
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.layers.layernorm import RMSNorm
from sglang.srt.layers.moe import get_deepep_mode, get_moe_a2a_backend, get_moe_runner_backend
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.token_dispatcher.deepep import DeepEPLLCombineInput
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput, StandardDispatcher
from sglang.srt.layers.moe.utils import is_sbo_enabled
from sglang.srt.layers.parameter import ChannelQuantScaleParameter
from sglang.srt.layers.quantization import fp8, modelopt_quant, unquant
from sglang.srt.layers.quantization.awq import awq
from sglang.srt.layers.quantization.base_config import LinearMethodBase
from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors, schemes
from sglang.srt.layers.quantization.compressed_tensors.schemes import compressed_tensors_w4a4_nvfp4_moe
from sglang.srt.layers.quantization.gptq import gptq
from sglang.srt.model_loader import loader as loaders
from sglang.srt.runtime_context import get_exec, get_schedule, get_server_args
from torch import nn

from .._kernel import NO_CLAMP, Clamp
from . import masked_experts
from .experts import ExpertsMethod, Mixture
from .hooks import Hook, check_version, installed
from .methods import QuantizedMethod
from .parameters import Unservable
from .takeover import Takeover, fingerprint

_VERSIONS = "0.5.17", "1.0"
_METHODS = (
    fp8.Fp8LinearMethod,
    compressed_tensors.CompressedTensorsLinearMethod,
    modelopt_quant.ModelOptFp8LinearMethod,
    modelopt_quant.ModelOptFp4LinearMethod,
    modelopt_quant.ModelOptNvFp4A16LinearMethod,
    awq.AWQLinearMethod,
    gptq.GPTQLinearMethod,
    gptq.GPTQMarlinLinearMethod,
)
_SCHEMES = {f"CompressedTensors{name}" for name in ("W8A8Fp8", "W4A4Fp4", "W8A16Fp8", "WNA16")}
_SCHEMES |= {f"{name}LinearScheme" for name in ("AWQ", "AWQMarlin", "GPTQ", "GPTQMarlin")}
# A method of experts, or its scheme if it has one.
_EXPERTS_METHODS = {
    f"{name}MoEMethod" for name in ("UnquantizedFused", "Fp8", "ModelOptFp8", "ModelOptNvFp4Fused", "Mxfp4", "W4AFp8")
}
_EXPERTS_METHODS |= {f"CompressedTensors{name}MoE" for name in ("W8A8Fp8", "W4A4Nvfp4", "WNA16", "WNA16Triton")}
_EXPERTS_METHODS |= {"AWQMoEScheme", "GPTQMarlinMoEScheme"}
_PLAIN_RUNNERS = "auto", "triton", "marlin"  # the others change how weights load, or what the router gives
_PLAIN_MODELS = {f"sglang.srt.models.{name}" for name in ("llama", "qwen2", "qwen3")}
_HOOKED_LOADERS = loaders.DefaultModelLoader, loaders.DummyModelLoader, loaders.RunaiModelStreamerLoader
# The others quantize, or restore tensors that were already repacked for SGLang's kernels.
_CHECKPOINT_LOADERS = *_HOOKED_LOADERS, loaders.ModelOptModelLoader
_HOPPER = 90


class BlocksmithLinearMethod(QuantizedMethod, LinearMethodBase):  # type: ignore[misc]
    pass


class _ExpertsMethod(ExpertsMethod):
    @property
    def load_up_proj_weight_first(self) -> bool:
        """A property, since it must win over what the engine's method has noted on itself."""
        return False

    def process_weights_after_loading(self, layer: Any) -> None:
        super().process_weights_after_loading(layer)
        if self.call.mixture.capacity:
            layer.deprecate_flag = True  # without which DeepEPMoE passes over its method
            dtype = "fp8" if masked_experts.takes_fp8(self.call) else "bf16"
            layer.dispatcher.set_quant_config({"dispatcher_output_dtype": dtype})

    def apply(self, layer: Any, dispatch_output: Any) -> Any:
        if self.call.mixture.capacity:
            sent = dispatch_output  # whose fields differ in number between versions
            inputs = sent.hidden_states, sent.hidden_states_scale, sent.masked_m, sent.expected_m
            rows = masked_experts.multiply(self.call, layer, *inputs)
            return DeepEPLLCombineInput(rows, sent.topk_ids, sent.topk_weights)
        weights, ids = dispatch_output.topk_output.topk_weights, dispatch_output.topk_output.topk_ids
        scale = layer.moe_runner_config.routed_scaling_factor or 1
        scale = 1.0 if layer.should_fuse_routed_scaling_factor_in_topk else float(scale)
        x = dispatch_output.hidden_states
        return StandardCombineInput(self.mix(layer, x, ids, weights, getattr(layer, "blocksmith_map", None), scale))


def _gate_of(config: Any) -> tuple[str, str, Clamp]:
    """The activation, the gate and its clamp."""
    name, alpha, limit = config.activation, config.gemm1_alpha, config.gemm1_clamp_limit
    if name == "silu" and config.is_gated and alpha is not None:
        return name, "interleaved" if config.gate_up_interleaved else "halves", Clamp(float(limit), float(alpha), 1.0)
    if name == "silu" and config.is_gated and limit is None and config.swiglu_limit is not None:
        return name, "halves", Clamp(float(config.swiglu_limit))
    if name not in ("silu", "gelu", "relu2") or (alpha, limit, config.swiglu_limit) != (None, None, None):
        raise Unservable(f"no kernel of ours has its activation, {name}")
    return name, "halves" if config.is_gated else "", NO_CLAMP


def _capacity_of(layer: Any) -> int:
    """The rows that DeepEP has for each expert."""
    if not get_moe_a2a_backend().is_deepep() or get_deepep_mode().enable_normal():
        raise Unservable("its all-to-all brings its own kernels for experts; we serve --deepep-mode low_latency")
    if is_sbo_enabled() or get_exec().moe.deepep_dispatcher_output_dtype != "auto":
        raise Unservable("single-batch overlap, or a given type for DeepEP's rows, needs the engine's kernels")
    if layer.moe_runner_config.apply_router_weight_on_input:
        raise Unservable("DeepEP does not weigh its inputs")
    return int(envs.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK.get() * layer.moe_ep_size)


class _Takeover(Takeover):
    log = logging.getLogger("sglang.blocksmith")
    linear_class = linear.LinearBase
    scale_class = ChannelQuantScaleParameter
    schemes = _SCHEMES
    quantized_method = BlocksmithLinearMethod
    unquantized_methods = unquant.UnquantizedLinearMethod, unquant.UnquantizedEmbeddingMethod
    experts_method = _ExpertsMethod

    def __init__(self, force: bool, model_config: Any) -> None:
        schedule = get_schedule()
        chunk = schedule.chunked_prefill_size or -1
        max_rows = chunk if chunk > 0 else schedule.max_prefill_tokens
        batch_invariant = bool(get_exec().deterministic.enable_deterministic_inference)
        super().__init__(
            max_rows=max_rows, batch_invariant=batch_invariant, force=force, hf_config=model_config.hf_config
        )
        self._has_lora = bool(get_server_args().enable_lora)  # which reads a layer's input too

    def finish(self, model: nn.Module) -> None:
        flags = "use_fp32_lm_head", "use_fp32_lm_head_output"  # of the logits processor
        self.has_wider_head = any(getattr(module, flag, False) for module in model.modules() for flag in flags)
        super().finish(model)

    def adds_bias(self, layer: nn.Module) -> bool:
        return self.is_linear(layer) and bool(layer.with_bias and not layer.skip_bias_add)

    def rank_of(self, layer: Any) -> int:
        return int(layer.tp_group.rank_in_group if hasattr(layer, "tp_group") else layer.tp_rank)

    def fusible_parts(self, block: Any) -> int:
        norms, dtype = (block.input_layernorm, block.post_attention_layernorm), block.self_attn.qkv_proj.params_dtype
        if not {type(part).__module__ for part in (block, block.self_attn, block.mlp)} <= _PLAIN_MODELS:
            return 0
        if not all(type(norm) is RMSNorm and norm.has_weight and norm.weight.dtype == dtype for norm in norms):
            return 0
        if self._has_lora or is_dp_attention_enabled() or not _only_all_reduces(block):
            return 0
        return 2 if type(block.mlp.act_fn) is SiluAndMul else 1

    def mixture_of(self, layer: Any) -> Mixture:
        config, name = layer.moe_runner_config, type(getattr(layer, "scheme", layer.quant_method)).__name__
        if name not in _EXPERTS_METHODS:
            raise Unservable(f"no kernel of ours does the work of {name}")
        is_plain = type(layer.dispatcher) is StandardDispatcher and type(layer) is FusedMoE
        capacity = 0 if is_plain else _capacity_of(layer)
        if get_moe_runner_backend().value not in _PLAIN_RUNNERS:
            raise Unservable("its experts need --moe-runner-backend triton")
        if hasattr(layer, "w2_weight_zero_point"):
            raise Unservable("the engine does not load its experts' zero points rightly")
        if self._has_lora or config.no_combine:
            raise Unservable("the engine needs more of its experts than their sum")
        counts = layer.top_k, layer.num_local_experts, layer.num_experts if layer.moe_ep_size > 1 else 0
        return Mixture(
            layer.hidden_size,
            layer.params_dtype,
            *counts,
            *_gate_of(config),
            config.apply_router_weight_on_input,
            capacity,
        )

    def build_experts(self, original: Callable[..., None], layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        if self.take_experts(layer) and layer.moe_ep_size > 1:
            # The ids are already this rank's. The map only tells how few of them to expect.
            ids = torch.arange(layer.num_experts, dtype=torch.int32, device=next(layer.parameters()).device)
            layer.register_buffer("blocksmith_map", ids.where(ids < layer.num_local_experts, -1), persistent=False)


def _only_all_reduces(block: Any) -> bool:
    """Whether nothing else comes between the block's norms and the layers behind them."""
    communicator = getattr(block, "layer_communicator", None)
    if communicator is None:
        return True
    modes = communicator.layer_scatter_modes
    is_whole = {mode.name for mode in vars(modes).values()} <= {"TP_ATTN_FULL", "FULL"}
    return is_whole and communicator._communicate_simple_fn.__name__ == "_trivial"


def install(*, force: bool) -> None:
    check_version("sglang", *_VERSIONS)
    hooks = [Hook(loader, "load_model", functools.partial(_load_model, force)) for loader in _HOOKED_LOADERS]
    for hook in hooks:
        hook.install()


@functools.cache
def _mark_compile_cache() -> None:
    """SGLang finds a compiled graph by its place in the model alone, in a folder that this hash names."""
    from sglang.srt.compilation.backend import CompilerManager  # which loads kernels, so only a worker may

    Hook(CompilerManager, "compute_hash", lambda original, manager: f"{original(manager)}-{fingerprint()}").install()


def _load_model(force: bool, original: Callable[..., nn.Module], loader: Any, *args: Any, **kwargs: Any) -> nn.Module:
    try:
        if type(loader) not in _CHECKPOINT_LOADERS:
            raise Unservable(f"{type(loader).__name__} may load weights that were repacked for other kernels")
        _mark_compile_cache()
        takeover = _Takeover(force, kwargs["model_config"])
        hooks = [takeover.hook(method) for method in _METHODS]
        hooks.append(Hook(FusedMoE, "__init__", takeover.build_experts))
        # SGLang's own kernels for MXFP8, and for the NVFP4 of compressed-tensors, need Blackwell.
        for owner in fp8.Fp8Config, schemes.CompressedTensorsW4A4Fp4:
            hooks.append(Hook(owner, "get_min_capability", lambda original, self: min(original(self), _HOPPER)))
        hooks.append(Hook(compressed_tensors_w4a4_nvfp4_moe, "is_blackwell_supported", lambda original: True))
    except Exception as error:
        _Takeover.log.warning("blocksmith is off, so sglang keeps its kernels: %s", error)
        return original(loader, *args, **kwargs)
    with installed(hooks):
        model = original(loader, *args, **kwargs)
    takeover.finish(model)
    return model
