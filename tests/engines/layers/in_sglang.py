"""Loads a checkpoint as one of SGLang's schedulers does, for any rank, with no GPU."""

import copy
import functools
import sys
import tempfile
from types import SimpleNamespace

import torch

import low_latency
import without_gpu

without_gpu.pretend()
# This one needs SGLang's own kernels, and its compiler refuses to import without it.
sys.modules["sglang.srt.compilation.weak_ref_tensor"] = SimpleNamespace(weak_ref_tensors=None)

from sglang.srt import distributed
from sglang.srt.compilation.backend import CompilerManager
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.moe import utils as moe_utils
from sglang.srt.layers.moe.ep_moe import layer as deepep_layer
from sglang.srt.layers.moe.token_dispatcher import deepep, standard
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.quantization import QUANTIZATION_METHODS, marlin_utils, modelopt_quant, mxfp4
from sglang.srt.layers.quantization.awq import awq
from sglang.srt.layers.quantization.fp8 import Fp8LinearMethod as Fp8LinearMethod
from sglang.srt.layers.quantization.gptq import gptq
from sglang.srt.model_loader import get_model
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.models import gpt_oss, qwen3, qwen3_moe
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs, set_global_server_args_for_scheduler

LOGGER, PLUGIN_GROUP = "sglang.blocksmith", "sglang.srt.plugins"
FUSED_FAMILY = "Qwen3"
FAMILY = "Qwen3"  # its Llama passes over block scales
# It refuses these configs with or without us.
UNKNOWN_KINDS = {"ct-mxfp8", "ct-mxfp4", "ct-nvfp4-a16", "ct-int4-fp8", "ct-row-a16", "ct-block-a16"}
UNKNOWN_KINDS |= {f"modelopt-{name}" for name in ("row", "block", "mxfp8", "nvfp4-a16")}
UNKNOWN_EXPERTS = "ct-row-static", "ct-int4-zero-points", "gptq-asymmetric", "gptq-v2"
UNKNOWN_BEHIND_DEEPEP = ("ct-int4",)
GPT_OSS_OPTIONS, RELOADS_PACKED_EXPERTS = {"moe_runner_backend": "triton"}, False

gpt_oss.get_rope = qwen3_moe.get_rope = qwen3.get_rope = lambda *args, **kwargs: (
    None
)  # which needs SGLang's own kernels
awq._is_cuda, marlin_utils.get_device_capability = True, torch.cuda.get_device_capability  # so that it chooses Marlin
modelopt_quant.is_cuda, modelopt_quant.get_device_capability = lambda: True, torch.cuda.get_device_capability
modelopt_quant.swizzle_blockscale = torch.clone  # which would move them to the GPU
QUANTIZATION_METHODS["mxfp4"], standard.get_device = mxfp4.Mxfp4Config, lambda: "cpu"
gptq.GPTQConfig.get_supported_act_dtypes = lambda self: [torch.bfloat16]  # it wants fp16 for GPTQ's zero points


@functools.cache
def group():
    distributed.init_distributed_environment(1, 0, f"file://{tempfile.mkdtemp()}/store", 0, backend="gloo")
    distributed.initialize_model_parallel(backend="gloo")
    group = distributed.get_tp_group()
    group.all_reduce = lambda tensor: tensor  # the tests add up the ranks
    return group


def load(folder, *, tp=1, rank=0, ep=False, max_tokens=8, **options):
    load_plugins()
    arguments = ServerArgs(
        str(folder),
        device="cuda",
        skip_tokenizer_init=True,
        chunked_prefill_size=max_tokens,
        attention_backend="triton",
        **options,
    )
    set_global_server_args_for_scheduler(arguments)
    ranks = group()
    model_config = ModelConfig.from_server_args(arguments)
    ranks.world_size, ranks.rank_in_group = 1, 0
    initialize_dp_attention(arguments, model_config)
    ranks.world_size, ranks.rank_in_group = tp, rank
    alone = copy.copy(ranks)
    alone.world_size, alone.rank_in_group = 1, 0
    parallel_state._MOE_EP, parallel_state._MOE_TP = (ranks, alone) if ep else (alone, ranks)
    return get_model(model_config=model_config, load_config=LoadConfig(), device_config=DeviceConfig("cpu"))


def load_batch_invariant(folder, monkeypatch):
    return load(folder, enable_deterministic_inference=True)


def load_behind_deepep(folder, rank, monkeypatch):
    monkeypatch.setenv("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", str(low_latency.TOKENS_MAX))
    monkeypatch.setattr(deepep, "use_deepep", True)
    flags = moe_utils.get_flags().moe
    monkeypatch.setattr(flags, "a2a_backend", moe_utils.MoeA2ABackend.DEEPEP)
    monkeypatch.setattr(flags, "deepep_mode", moe_utils.DeepEPMode.LOW_LATENCY)
    monkeypatch.setattr(
        deepep_layer.deep_gemm_wrapper, "ENABLE_JIT_DEEPGEMM", True
    )  # which it demands, but never calls
    model = load(folder, tp=low_latency.RANKS, rank=rank, ep=True)
    [dispatcher] = model.model.layers[0].mlp.experts.dispatcher._inners
    dispatcher._low_latency_dispatcher._get_buffer = lambda: low_latency.Buffer(rank)
    return model


def reload(model, tensors):
    DefaultModelLoader.load_weights_and_postprocess(model, tensors, torch.device("cpu"))


def run_block(block, x, residual):
    return block(None, x, None, residual)


def mix(model, x, ids, weights):
    return model.model.layers[0].mlp.experts(x, StandardTopKOutput(weights, ids, None))


def logits(model, states):
    return model.logits_processor._compute_lm_head(states, model.lm_head)


def compile_cache_key():
    return CompilerManager.compute_hash(SimpleNamespace(compiler=SimpleNamespace(compute_hash=lambda: "theirs")))
