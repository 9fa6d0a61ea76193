"""The plug-in for vLLM. All that depends on vLLM's private API lies here."""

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
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.parameter import ChannelQuantScaleParameter

from .hooks import Hook, check_version, installed
from .methods import QuantizedMethod
from .parameters import Unservable
from .takeover import Loader, Takeover, fingerprint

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
# The models whose blocks run as Llama's, by their modules. Others derive from their classes, even under the same names.
_PLAIN_MODELS = {f"vllm.model_executor.models.{name}" for name in ("llama", "mistral", "qwen2", "qwen3")}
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


class _Takeover(Takeover):
    log = logging.getLogger("vllm.blocksmith")
    linear_module = linear.__name__
    quantized_method = BlocksmithLinearMethod
    unquantized_methods = linear.UnquantizedLinearMethod, UnquantizedEmbeddingMethod

    def __init__(self, config: Any, model_config: Any, force: bool) -> None:
        max_rows = config.scheduler_config.max_num_batched_tokens
        super().__init__(max_rows=max_rows, batch_invariant=bool(envs.VLLM_BATCH_INVARIANT), force=force)
        self._has_lora = config.lora_config is not None  # which reads a layer's input too
        self.has_wider_head = model_config.head_dtype not in (None, model_config.dtype)

    def is_linear(self, layer: nn.Module) -> bool:
        return isinstance(layer, linear.LinearBase)

    def knows_scheme(self, scheme: object) -> bool:
        return type(scheme).__name__ in _SCHEMES

    def adds_bias(self, layer: nn.Module) -> bool:
        return self.is_linear(layer) and bool(layer.has_bias and not layer.skip_bias_add)

    def rank_of(self, layer: Any) -> int:
        return int(layer.tp_rank)

    def parameter(self, data: Tensor, loader: Loader) -> nn.Parameter:
        parameter: nn.Parameter = ChannelQuantScaleParameter(data=data, output_dim=0, weight_loader=loader)
        return parameter

    def has_plain_norms(self, block: Any) -> bool:
        if not self._is_plain(block) or getattr(block, "ada_rms_norm_t_cond", None) is not None:
            return False
        norms = block.input_layernorm, block.post_attention_layernorm
        dtype = block.mlp.down_proj.params_dtype
        return all(type(norm) is RMSNorm and norm.has_weight and norm.weight.dtype == dtype for norm in norms)

    def has_plain_gate(self, block: Any) -> bool:
        return self._is_plain(block) and type(block.mlp.act_fn) is SiluAndMul

    def _is_plain(self, block: Any) -> bool:
        parts = block, getattr(block, "self_attn", None), getattr(block, "mlp", None)
        return not self._has_lora and all(type(part).__module__ in _PLAIN_MODELS for part in parts)

    def withdraw_promises(self, layer: nn.Module) -> None:
        for name in ("input_quant_key", "_input_quant_key"):  # the layer before may then quantize our input
            vars(layer).pop(name, None)


def install(*, force: bool) -> None:
    if not force:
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
