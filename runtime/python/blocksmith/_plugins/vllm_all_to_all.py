"""Our masked GEMMs as the experts of one of vLLM's modular kernels, whose other half is the all-to-all."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from vllm.model_executor.layers.fused_moe import all2all_utils, modular_kernel
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceDelegate

from .._formats import E4M3
from . import masked_experts
from .experts import ExpertsCall
from .parameters import Unservable


def capacity_of(config: Any) -> int:
    """The rows that DeepEP has for each expert."""
    parallel, hidden = config.moe_parallel_config, config.hidden_dim
    if not parallel.use_deepep_ll_kernels:
        raise Unservable(f"{parallel.all2all_backend} brings its own kernels for experts")
    if all2all_utils.maybe_roundup_layer_hidden_size(hidden, config.in_dtype, parallel) != hidden:
        raise Unservable(f"DeepEP needs its {hidden} columns padded")
    return int(config.max_num_tokens * parallel.ep_size)


def _always(*_: Any) -> bool:
    return True


class _Experts(modular_kernel.FusedMoEExpertsModular):  # type: ignore[misc]
    call: ExpertsCall
    layer: Any

    # vLLM asks these only of the kernels among which it chooses.
    _supports_current_device = _supports_no_act_and_mul = _supports_quant_scheme = staticmethod(_always)
    _supports_activation = _supports_parallel_config = staticmethod(_always)

    @staticmethod
    def activation_format() -> Any:
        return modular_kernel.FusedMoEActivationFormat.BatchedExperts

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceDelegate()

    def workspace_shapes(self, *_: Any, **__: Any) -> tuple[tuple[int, ...], ...]:
        mixture = self.call.mixture
        return (0,), (0,), (mixture.local_experts, mixture.capacity, mixture.hidden)

    def apply(self, *, output: Tensor, hidden_states: Tensor, topk_ids: Tensor, **given: Any) -> None:
        expected_rows = math.ceil(topk_ids.numel() / self.call.mixture.local_experts)  # if all ranks send as many
        counts = given["expert_tokens_meta"].expert_num_tokens
        masked_experts.multiply(self.call, self.layer, hidden_states, given["a1q_scale"], counts, expected_rows, output)


def kernel_of(call: ExpertsCall, layer: Any) -> Any:
    is_fp8, config = masked_experts.takes_fp8(call), layer.moe_config
    inputs = FusedMoEQuantConfig.make(E4M3, block_shape=[128, 128]) if is_fp8 else FusedMoEQuantConfig.make()
    all_to_all = all2all_utils.maybe_make_prepare_finalize(config, inputs, layer._expert_routing_tables())
    experts = _Experts(config, inputs, all_to_all.max_num_tokens_per_rank(), all_to_all.num_dispatchers())
    experts.call, experts.layer = call, layer
    return modular_kernel.FusedMoEKernel(all_to_all, experts)
