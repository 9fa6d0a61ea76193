"""The plug-in for SGLang. All that depends on SGLang's private API lies here."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from sglang.srt.layers import linear
from sglang.srt.layers.parameter import ChannelQuantScaleParameter
from sglang.srt.layers.quantization import fp8, modelopt_quant, unquant
from sglang.srt.layers.quantization.awq import awq
from sglang.srt.layers.quantization.base_config import LinearMethodBase
from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors, schemes
from sglang.srt.layers.quantization.gptq import gptq
from sglang.srt.model_loader import loader as loaders
from sglang.srt.runtime_context import get_exec, get_schedule
from torch import Tensor, nn

from .hooks import Hook, check_version, installed
from .methods import QuantizedMethod
from .parameters import Unservable
from .takeover import Loader, Takeover, fingerprint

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
_HOOKED_LOADERS = loaders.DefaultModelLoader, loaders.DummyModelLoader, loaders.RunaiModelStreamerLoader
# The others quantize, or restore tensors that were already repacked for SGLang's kernels.
_CHECKPOINT_LOADERS = *_HOOKED_LOADERS, loaders.ModelOptModelLoader
_HOPPER = 90


class BlocksmithLinearMethod(QuantizedMethod, LinearMethodBase):  # type: ignore[misc]
    pass


class _Takeover(Takeover):
    log = logging.getLogger("sglang.blocksmith")
    linear_module = linear.__name__
    quantized_method = BlocksmithLinearMethod
    unquantized_methods = unquant.UnquantizedLinearMethod, unquant.UnquantizedEmbeddingMethod

    def __init__(self, force: bool) -> None:
        schedule = get_schedule()
        chunk = schedule.chunked_prefill_size or -1
        max_rows = chunk if chunk > 0 else schedule.max_prefill_tokens
        batch_invariant = bool(get_exec().deterministic.enable_deterministic_inference)
        super().__init__(max_rows=max_rows, batch_invariant=batch_invariant, force=force)

    def finish(self, model: nn.Module) -> None:
        flags = "use_fp32_lm_head", "use_fp32_lm_head_output"  # of the logits processor
        self.has_wider_head = any(getattr(module, flag, False) for module in model.modules() for flag in flags)
        super().finish(model)

    def is_linear(self, layer: nn.Module) -> bool:
        return isinstance(layer, linear.LinearBase)

    def knows_scheme(self, scheme: object) -> bool:
        return type(scheme).__name__ in _SCHEMES

    def adds_bias(self, layer: nn.Module) -> bool:
        return self.is_linear(layer) and bool(layer.with_bias and not layer.skip_bias_add)

    def rank_of(self, layer: Any) -> int:
        return int(layer.tp_group.rank_in_group if hasattr(layer, "tp_group") else layer.tp_rank)

    def parameter(self, data: Tensor, loader: Loader) -> nn.Parameter:
        parameter: nn.Parameter = ChannelQuantScaleParameter(data=data, output_dim=0, weight_loader=loader)
        return parameter


def install(*, force: bool) -> None:
    if not force:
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
        takeover = _Takeover(force)
        hooks = [takeover.hook(method) for method in _METHODS]
        # SGLang's own kernels for MXFP8, and for the NVFP4 of compressed-tensors, need Blackwell.
        for owner in fp8.Fp8Config, schemes.CompressedTensorsW4A4Fp4:
            hooks.append(Hook(owner, "get_min_capability", lambda original, self: min(original(self), _HOPPER)))
    except Exception as error:
        _Takeover.log.warning("blocksmith is off, so sglang keeps its kernels: %s", error)
        return original(loader, *args, **kwargs)
    with installed(hooks):
        model = original(loader, *args, **kwargs)
    takeover.finish(model)
    return model
