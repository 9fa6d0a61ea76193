"""Compares `blocksmith shapes` with the layers that the transformers package builds, on the meta device.

Usage: python against_transformers.py PATH/TO/blocksmith
It needs torch and transformers, so `.ci/test-engines` runs it.
"""

import collections
import json
import pathlib
import re
import subprocess
import sys
import tempfile

import torch
import transformers

# Changes that reach the branches which the published models do not.
VARIANTS = {
    "deepseek-v3": [{"q_lora_rank": None, "n_shared_experts": 2}, {"attention_bias": True}],
    "llama-3-70b": [{"attention_bias": True, "mlp_bias": True, "head_dim": 64}, {"model_type": "mistral"}],
    "qwen1.5-moe": [{"decoder_sparse_step": 2, "qkv_bias": False}],
    "qwen3-30b-a3b": [{"mlp_only_layers": [0, 5], "attention_bias": True}],
}
FUSED_INTO = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj", "kv_a_proj_with_mqa": "q_a_proj"}

# These start from transformers' default configs. Engines fuse their weights in ways of their own, so only sums compare.
FAMILIES = [
    ("deepseek_v32", {}),
    ("deepseek_v4", {}),
    ("gemma2", {}),
    ("gemma3_text", {}),
    ("gemma4_text", {"hidden_size_per_layer_input": 0}),
    ("glm4_moe", {"head_dim": 128}),
    ("glm4_moe_lite", {}),
    ("glm_moe_dsa", {}),
    ("llama4_text", {"interleave_moe_layer_step": 2}),
    ("mimo_v2_flash", {}),
    ("minimax_m2", {}),
    ("minimax_m3_vl_text", {}),
    ("ministral3", {}),
    ("nemotron_h", {}),
    ("nemotron_h", {"moe_latent_size": 1024}),
    ("qwen3_5_moe_text", {}),
    ("qwen3_5_text", {}),
    ("qwen3_next", {}),
]
NO_GEMM = re.compile(r"embed|bias$|conv1d|hc[._]|o_a_proj|sinks")


def parameters_of(config):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    return dict(model.named_parameters(remove_duplicate=False))


def built_by_transformers(config):
    """Counts each (groups, n, k, bias)."""
    parameters = parameters_of(transformers.AutoConfig.for_model(**config))
    weights = {}
    for name, parameter in parameters.items():
        if parameter.dim() < 2 or name.endswith("bias") or "embed_tokens" in name:
            continue
        module = name.removesuffix(".weight")
        groups, n, k = (1, *parameter.shape)[-3:]
        if parameter.dim() == 3 and config["model_type"] == "gpt_oss":  # its experts lie transposed
            n, k = k, n
        parent, _, leaf = module.rpartition(".")
        host = f"{parent}.{FUSED_INTO.get(leaf)}"
        if host in weights:
            weights[host][1] += n
        else:
            weights[module] = [groups, n, k, f"{module}.bias" in parameters or f"{module}_bias" in parameters]
    return collections.Counter(map(tuple, weights.values()))


def listed_by_blocksmith(cli, config):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(config, file)
        file.flush()
        listing = subprocess.check_output([cli, "shapes", "--model", file.name, "--tokens", "1", "--format", "json"])
    layers = collections.Counter()
    for row in (row for row in json.loads(listing) if row["op"] != "moe"):  # which has two of the other rows' weights
        layers[row["groups"] or 1, row["n"], row["k"], row["op"] == "addmm" or row["bias"] == "vector"] += row["count"]
    return layers


def rows_built_by_transformers(config):
    """Adds up N for each (groups, k)."""
    rows = collections.Counter()
    for name, parameter in parameters_of(config).items():
        if parameter.dim() >= 2 and not NO_GEMM.search(name):
            groups, n, k = (1, *parameter.shape)[-3:]
            if groups > 1 and config.model_type == "llama4_text":  # its experts lie transposed
                n, k = k, n
            rows[groups, k] += n
    return rows


def rows_of(layers):
    rows = collections.Counter()
    for (groups, n, k, _), count in layers.items():
        rows[groups, k] += n * count
    return rows


def differ(title, theirs, ours):
    print(title, "agrees" if theirs == ours else f"differs: only theirs {theirs - ours}, only ours {ours - theirs}")
    return theirs != ours


def main(cli):
    failures = 0
    for model_type, fields in FAMILIES:
        config = transformers.AutoConfig.for_model(model_type, **fields)
        ours = rows_of(listed_by_blocksmith(cli, json.loads(config.to_json_string(use_diff=False))))
        failures += differ(f"{model_type} {fields}", rows_built_by_transformers(config), ours)
    for path in sorted((pathlib.Path(__file__).parent / "models").glob("*.json")):
        for variant in [{}, *VARIANTS.get(path.stem, [])]:
            config = json.loads(path.read_text()) | variant
            config.pop("quantization_config", None)
            failures += differ(
                f"{path.stem} {variant}", built_by_transformers(config), listed_by_blocksmith(cli, config)
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
