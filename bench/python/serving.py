"""Times vLLM with and without the plug-in, on a model with random weights. Each set-up has a process of its own."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from blocksmith import _tune
from blocksmith._plugins import packing

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 8192,
}
QUARTER_OF_QWEN3_30B = QWEN3_8B | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 12,
    "hidden_size": 2048,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
ROUTERS = [f"model.layers.{block}.mlp.gate" for block in range(48)]  # as many as the whole model has
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
INT4_WEIGHTS = {"type": "int", "num_bits": 4, "symmetric": True, "strategy": "group", "group_size": 128}
INT4 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "ignore": ["lm_head"],
    "config_groups": {"0": {"targets": ["Linear"], "weights": INT4_WEIGHTS}},
}
MODELS = {
    name: {**model, "quantization_config": config}
    for name, model, config in [
        ("dense-fp8", QWEN3_8B, BLOCK_FP8),
        ("dense-int4", QWEN3_8B, INT4),
        ("experts-fp8", QUARTER_OF_QWEN3_30B, BLOCK_FP8 | {"modules_to_not_convert": ROUTERS}),
    ]
}

BATCHES, PROMPT, SHORT_PROMPT, STEPS, ROUNDS = (1, 16), 4000, 16, 128, 5
STOCK_FP8 = {
    "stock, DeepGEMM": {"VLLM_USE_DEEP_GEMM": "1", "VLLM_DEEP_GEMM_WARMUP": "skip"},
    "stock, no DeepGEMM": {"VLLM_USE_DEEP_GEMM": "0"},
}
STOCK = {
    "dense-fp8": STOCK_FP8,
    "experts-fp8": STOCK_FP8,
    "dense-int4": {"stock, Machete": {}, "stock, Marlin": {"VLLM_DISABLED_KERNELS": "MacheteLinearKernel"}},
}
# vLLM would otherwise report usage, and probe a public address.
COMMON = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
COMMON |= {"BLOCKSMITH_PLUGIN": "0", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}


def randomize_codes(model: torch.nn.Module) -> None:
    """vLLM's dummy weights leave integers as they were, and a card multiplies zeros faster than real codes."""
    for name, parameter in model.named_parameters():
        if name.endswith("weight_packed") and parameter.numel():
            parameter.data.random_(-(1 << 31), 1 << 31)
        elif name.endswith("packed_weight"):  # ours, whose scales must stay
            layer: Any = model.get_submodule(name.rpartition(".")[0])
            with packing.unpacked(layer, layer.quant_method.call.layout):
                layer.get_parameter("weight_packed").data.random_(256)


def spread_routing(model: torch.nn.Module) -> None:
    """With vLLM's tiny dummy weights, every token would choose the same experts."""
    chance = torch.Generator("cuda").manual_seed(0)
    routers = [x for name, x in model.named_parameters() if name.endswith(".mlp.gate.weight")]
    for parameter in [model.get_parameter("model.embed_tokens.weight"), *routers] if routers else []:
        parameter.data.normal_(generator=chance)


def serve(model: str, attention: str | None, environment: dict[str, str], parent: Connection) -> None:
    """Loads the model, and then times one round whenever the parent asks."""
    os.environ.update(COMMON | environment)
    os.dup2(2, 1)  # vLLM logs to standard output
    from vllm import LLM, SamplingParams

    llm = LLM(
        model,
        load_format="dummy",
        skip_tokenizer_init=True,
        max_model_len=PROMPT + 64,
        max_num_seqs=max(BATCHES),
        max_num_batched_tokens=4096,
        kv_cache_memory_bytes=1 << 30,
        gpu_memory_utilization=0.05,
        enable_prefix_caching=False,
        attention_backend=attention,
        compilation_config={"cudagraph_capture_sizes": list(BATCHES)},
    )

    llm.apply_model(randomize_codes)
    llm.apply_model(spread_routing)

    def milliseconds(batch: int, prompt: int, new: int) -> float:
        prompts = [{"prompt_token_ids": list(range(row, row + prompt))} for row in range(batch)]
        sampling = SamplingParams(max_tokens=new, temperature=0, detokenize=False, ignore_eos=True)
        start = time.perf_counter()
        llm.generate(prompts, sampling, use_tqdm=False)
        return 1e3 * (time.perf_counter() - start)

    def step(batch: int) -> float:
        return (milliseconds(batch, SHORT_PROMPT, 1 + STEPS) - milliseconds(batch, SHORT_PROMPT, 1)) / STEPS

    while True:  # the first round is the warm-up
        parent.send([*map(step, BATCHES), milliseconds(1, PROMPT, 1)])
        parent.recv()


def race(folder: Path, attention: str | None, setups: dict[str, dict[str, str]]) -> dict[str, list[float]]:
    spawn = multiprocessing.get_context("spawn")
    children, processes = {}, []
    for index, (name, environment) in enumerate(setups.items()):
        children[name], end = spawn.Pipe()
        own = environment | {"VLLM_CACHE_ROOT": str(folder / f"vllm-{index}")}
        processes.append(spawn.Process(target=serve, args=(str(folder), attention, own, end)))
        processes[-1].start()
        end.close()  # so that a child's death ends the wait for it
    try:
        for child in children.values():
            child.recv()
        rounds: dict[str, list[list[float]]] = {name: [] for name in setups}
        for _ in range(ROUNDS):
            for name, child in children.items():
                child.send(None)
                rounds[name].append(child.recv())
                print(name, *(f"{ms:.3f}" for ms in rounds[name][-1]), file=sys.stderr)  # in case the run is cut short
    finally:
        for process in processes:
            process.kill()
    return {name: [*map(statistics.median, zip(*times, strict=True))] for name, times in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--cache", default="bench.db", help="where the model's winners are kept")
    parser.add_argument("--attention", help="one of vLLM's attention back ends, such as TRITON_ATTN")
    parser.add_argument("--layers", type=int, help="in place of the model's number; Qwen3-30B-A3B has 48")
    parser.add_argument("--untuned", action="store_true", help="also time the plug-in with an empty cache")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch), os.path.abspath(arguments.cache)
        depth = {"num_hidden_layers": arguments.layers} if arguments.layers else {}
        (folder / "config.json").write_text(json.dumps(MODELS[arguments.model] | depth))
        tokens = ",".join(map(str, [*BATCHES, 4096]))
        _tune.run(["tune", f"--model={folder}", f"--tokens={tokens}", f"--cache={cache}"])
        ours = {"blocksmith": cache} | ({"blocksmith, untuned": str(folder / "empty.db")} if arguments.untuned else {})
        setups = STOCK[arguments.model] | {
            name: {"BLOCKSMITH_PLUGIN": "1", "BLOCKSMITH_CACHE": path} for name, path in ours.items()
        }
        times = race(folder, arguments.attention, setups)

    print(f"{arguments.model} on {torch.cuda.get_device_name()}; milliseconds, and the speed-up over the faster stock")
    print(f"{'':22}", *(f"{title:>18}" for title in [*(f"step at batch {b}" for b in BATCHES), f"prompt of {PROMPT}"]))
    best = [*map(min, zip(*(times[name] for name in STOCK[arguments.model]), strict=True))]
    for name, row in times.items():
        print(f"{name:22}", *(f"{ms:10.3f} ({stock / ms:4.2f}x)" for ms, stock in zip(row, best, strict=True)))


if __name__ == "__main__":
    main()
