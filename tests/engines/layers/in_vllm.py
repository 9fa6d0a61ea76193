"""Loads a checkpoint as one of vLLM's workers does, for any rank, with no GPU."""

import functools
import gc
import importlib
import sys
import tempfile
import types
from unittest import mock

import low_latency
import without_gpu

without_gpu.pretend()
# FlashAttention needs a real driver to load, and vLLM refuses to import without it.
sys.modules["vllm.vllm_flash_attn._vllm_fa2_C"] = types.ModuleType("_vllm_fa2_C")

import vllm.platforms

vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"
vllm.platforms._current_platform = None

from vllm import distributed, envs
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.fused_moe import all2all_utils, modular_kernel
from vllm.model_executor.layers.fused_moe.config import FusedMoEParallelConfig
from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod as Fp8LinearMethod
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.model_loader import reload as reloading
from vllm.plugins import load_general_plugins
from vllm.v1.worker.workspace import WorkspaceManager

load_general_plugins()
gc.freeze()  # vLLM 0.35 collects twice for each model, and would walk all of its modules each time

LOGGER, PLUGIN_GROUP = "vllm.blocksmith", "vllm.general_plugins"
FUSED_FAMILY = "Mistral"  # 0.35 runs Llama on transformers' code, whose blocks we leave whole
FAMILY = "Llama"  # its Qwen3 has no bias on a layer that is cut along K
# Only its MiniMax models know the names of the first one's tensors.
UNKNOWN_KINDS = "mxfp8", "gptq-asymmetric", "gptq-v2", "w4afp8"
UNKNOWN_EXPERTS = "ct-row-static", "modelopt-row", "modelopt-block", "ct-row-a16", "ct-block-a16"
UNKNOWN_BEHIND_DEEPEP = ()
GPT_OSS_OPTIONS, RELOADS_PACKED_EXPERTS = {}, True


@functools.cache
def group():
    distributed.init_distributed_environment(1, 0, f"file://{tempfile.mkdtemp()}/store", 0, backend="gloo")
    distributed.initialize_model_parallel(backend="gloo")
    group = distributed.get_tp_group()
    group.all_reduce = lambda tensor: tensor  # the tests add up the ranks
    return group


def become_rank(rank, tp):
    ranks = group()
    ranks.world_size, ranks.rank_in_group = tp, rank


def configure(folder, *, max_tokens=8, attention_backend="TRITON_ATTN", **options):
    return EngineArgs(
        str(folder),
        skip_tokenizer_init=True,
        max_model_len=max_tokens,
        max_num_seqs=max_tokens,
        max_num_batched_tokens=max_tokens,
        enforce_eager=True,
        attention_backend=attention_backend,
        **options,
    ).create_engine_config()


def load(folder, *, tp=1, rank=0, ep=False, **options):
    config = configure(folder, **options)
    config.parallel_config.enable_expert_parallel = ep
    config.load_config.device = "cpu"
    with set_current_vllm_config(config):
        become_rank(rank, tp)
        model = get_model(vllm_config=config)
    model.test_config = config
    return model


def load_batch_invariant(folder, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    return load(folder)


def load_behind_deepep(folder, rank, monkeypatch):
    monkeypatch.setitem(sys.modules, "deep_ep", mock.MagicMock())
    module = importlib.import_module("vllm.model_executor.layers.fused_moe.prepare_finalize.deepep_ll")
    monkeypatch.setattr(module.DeepEPLLPrepareAndFinalize, "SUPPORTED_HIDDEN_SIZES", [256])
    for name in "DeepEPLLPrepareAndFinalize", "DEEPEP_QUANT_BLOCK_SHAPE":
        monkeypatch.setattr(all2all_utils, name, getattr(module, name), raising=False)
    manager = types.SimpleNamespace(world_size=low_latency.RANKS, get_handle=lambda _: low_latency.Buffer(rank))
    monkeypatch.setattr(all2all_utils, "get_ep_all2all_manager", lambda *_: manager)
    monkeypatch.setattr(FusedMoEParallelConfig, "use_all2all_kernels", True)
    monkeypatch.setattr(modular_kernel, "current_workspace_manager", lambda: WorkspaceManager("cpu"))
    options = {"all2all_backend": "deepep_low_latency", "max_tokens": low_latency.TOKENS_MAX}
    return load(folder, tp=low_latency.RANKS, rank=rank, ep=True, **options)


def reload(model, tensors):
    with set_current_vllm_config(model.test_config):
        reloading.initialize_layerwise_reload(model)
        model.load_weights(tensors)
        reloading.finalize_layerwise_reload(model, model.test_config.model_config)


def run_block(block, x, residual):
    return block(None, x, residual)


def mix(model, x, ids, weights):
    return model.model.layers[0].mlp.experts.routed_experts.forward_modular(x, weights, ids)


def logits(model, states):
    return model.compute_logits(states)


def compile_cache_key():
    return envs.compile_factors()["BLOCKSMITH_PLUGIN"]
