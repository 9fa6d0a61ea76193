"""Loads a checkpoint as one of SGLang's schedulers does, for any rank, with no GPU."""

import functools
import sys
import tempfile
from types import SimpleNamespace

import torch

import without_gpu

without_gpu.pretend()
# This one needs SGLang's own kernels, and its compiler refuses to import without it.
sys.modules["sglang.srt.compilation.weak_ref_tensor"] = SimpleNamespace(weak_ref_tensors=None)

from sglang.srt import distributed
from sglang.srt.compilation.backend import CompilerManager
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.quantization import marlin_utils
from sglang.srt.layers.quantization.awq import awq
from sglang.srt.layers.quantization.fp8 import Fp8LinearMethod as Fp8LinearMethod
from sglang.srt.layers.quantization.gptq import gptq
from sglang.srt.model_loader import get_model
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.models import qwen3
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs, set_global_server_args_for_scheduler

LOGGER, PLUGIN_GROUP = "sglang.blocksmith", "sglang.srt.plugins"
FUSED_FAMILY = None  # we leave its norms and gates alone
FAMILY = "Qwen3"  # its Llama passes over block scales
# It refuses these configs with or without us.
UNKNOWN_KINDS = {"ct-mxfp8", "ct-mxfp4", "ct-nvfp4-a16", "ct-int4-fp8", "ct-row-a16", "ct-block-a16"}
UNKNOWN_KINDS |= {f"modelopt-{name}" for name in ("row", "block", "mxfp8", "nvfp4-a16")}

qwen3.get_rope = lambda *args, **kwargs: None  # which needs SGLang's own kernels
awq._is_cuda, marlin_utils.get_device_capability = True, torch.cuda.get_device_capability  # so that it chooses Marlin
gptq.GPTQConfig.get_supported_act_dtypes = lambda self: [torch.bfloat16]  # it wants fp16 for GPTQ's zero points


@functools.cache
def _start_group():
    distributed.init_distributed_environment(1, 0, f"file://{tempfile.mkdtemp()}/store", 0, backend="gloo")
    distributed.initialize_model_parallel(backend="gloo")
    group = distributed.get_tp_group()
    group.all_reduce = lambda tensor: tensor  # the tests add up the ranks
    return group


def load(folder, *, tp=1, rank=0, max_tokens=8, **options):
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
    group = _start_group()
    model_config = ModelConfig.from_server_args(arguments)
    group.world_size, group.rank_in_group = 1, 0
    initialize_dp_attention(arguments, model_config)
    group.world_size, group.rank_in_group = tp, rank
    return get_model(model_config=model_config, load_config=LoadConfig(), device_config=DeviceConfig("cpu"))


def load_batch_invariant(folder, monkeypatch):
    return load(folder, enable_deterministic_inference=True)


def reload(model, tensors):
    DefaultModelLoader.load_weights_and_postprocess(model, tensors, torch.device("cpu"))


def logits(model, states):
    return model.logits_processor._compute_lm_head(states, model.lm_head)


def compile_cache_key():
    return CompilerManager.compute_hash(SimpleNamespace(compiler=SimpleNamespace(compute_hash=lambda: "theirs")))
