"""Compares `blocksmith shapes --tp 8` with the weights that one of vLLM's ranks builds, on the meta device.

Usage: python against_vllm.py PATH/TO/blocksmith
It is no pytest test because vLLM sets up its groups once, and they must be those of a model with experts.
"""

import collections
import json
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import transformers

import in_vllm

# isort: split
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import ModelRegistry
from vllm.utils.torch_utils import set_default_torch_dtype

TP = 8

# Changes to transformers' default config of each. The first has experts.
FAMILIES = {
    "MixtralForCausalLM": {},
    "DeepseekV3ForCausalLM": {},
    "DeepseekV32ForCausalLM": {},
    "Gemma3ForCausalLM": {},
    "Glm4MoeLiteForCausalLM": {"num_attention_heads": 16, "num_key_value_heads": 16, "first_k_dense_replace": 1},
    "GlmMoeDsaForCausalLM": {},
    "Glm4MoeForCausalLM": {"head_dim": 128},
    "GptOssForCausalLM": {},
    "Llama4ForCausalLM": {"interleave_moe_layer_step": 2},
    "MiniMaxM2ForCausalLM": {"rotary_dim": 64, "scoring_func": "sigmoid"},
    "NemotronHForCausalLM": {},
    "Qwen2MoeForCausalLM": {},
    "Qwen3MoeForCausalLM": {},
    "Qwen3NextForCausalLM": {},
}


class AllOnMeta(torch.overrides.TorchFunctionMode):
    """Some models name the GPU for their buffers."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return function(*args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs))


def built_by_vllm(family, folder):
    """Counts each (groups, n, k)."""
    # vLLM would otherwise start a process to inspect the class.
    ModelRegistry.register_model(family, ModelRegistry.models[family].load_model_cls())
    config = in_vllm.configure(folder, attention_backend=None)
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        in_vllm.become_rank(0, TP)
        config.parallel_config.tensor_parallel_size = TP
        with torch.device("meta"), AllOnMeta():
            model = initialize_model(config)
    shapes = collections.Counter()
    for layer in model.modules():
        if isinstance(layer, LinearBase | ParallelLMHead | torch.nn.Linear) and layer.weight.dim() == 2:
            shapes[(1, *layer.weight.shape)] += 1
        weights = dict(layer.named_parameters(recurse=False))
        shapes.update(tuple(weights[name].shape) for name in ("w13_weight", "w2_weight") if name in weights)
    return shapes


def listed_by_blocksmith(cli, folder):
    shapes = collections.Counter()
    command = cli, "shapes", "--model", folder, f"--tp={TP}", "--tokens=1", "--format=json"
    for row in json.loads(subprocess.check_output(command)):
        if row["op"] != "moe":  # which has two of the other rows' weights
            shapes[row["groups"] or 1, row["n"], row["k"]] += row["count"]
    return shapes


def main(cli):
    failures = 0
    for family, changes in FAMILIES.items():
        with tempfile.TemporaryDirectory() as folder:
            fields = {"num_hidden_layers": 4, "architectures": [family], "dtype": "bfloat16"} | changes
            getattr(transformers, family).config_class(**fields).save_pretrained(folder)
            theirs, ours = built_by_vllm(family, folder), listed_by_blocksmith(cli, folder)
        print(
            family, "agrees" if theirs == ours else f"differs: only theirs {theirs - ours}, only ours {ours - theirs}"
        )
        failures += theirs != ours
    return failures > 0


if __name__ == "__main__":
    sys.modules["vllm.model_executor.layers.minimax_rms_norm.lamport_workspace"] = mock.Mock()  # it maps GPU memory
    with mock.patch("torch.cuda.Stream"), mock.patch("torch.cuda.Event"):
        sys.exit(main(sys.argv[1]))
