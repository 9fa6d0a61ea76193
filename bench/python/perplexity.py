"""A real model's perplexity on our kernels, beside that of its dequantized weights on PyTorch's.

The compressed-tensors library quantizes the model, and from_pretrained loads what it wrote.
"""

import argparse
import copy
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import blocksmith.transformers

PRESETS = {"FP8_DYNAMIC": "float-quantized", "W4A16": "pack-quantized", "NVFP4A16": "nvfp4-pack-quantized"}
INT4_GROUP = 64  # SmolLM2's width is no multiple of 128


def quantize(model: Any, preset: str, folder: Path) -> Any:
    """Writes the checkpoint, by rounding to the nearest, and gives a model with the weights that it stands for."""
    scheme, dequantized = preset_name_to_scheme(preset, ["Linear"]), copy.deepcopy(model)
    scheme.format, compressor = PRESETS[preset], BaseCompressor.get_value_from_registry(PRESETS[preset])
    if scheme.weights.type == "int":
        scheme.weights.group_size = INT4_GROUP
    tensors = {name: x.detach().clone() for name, x in model.named_parameters()}
    for name, layer in dequantized.model.named_modules(prefix="model"):
        if not isinstance(layer, torch.nn.Linear):
            continue
        weight = tensors.pop(f"{name}.weight")
        groups = weight.view(len(weight), -1, scheme.weights.group_size or weight.size(1))
        overall = generate_gparam(weight.amin(), weight.amax()) if scheme.weights.strategy == "tensor_group" else None
        scales, zero_points = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights, overall)
        state = {"weight": weight, "weight_scale": scales, "weight_zero_point": zero_points}
        stored = compressor.compress(state | ({} if overall is None else {"weight_global_scale": overall}), scheme)
        tensors |= {f"{name}.{leaf}": x.contiguous() for leaf, x in stored.items()}
        layer.weight.copy_(compressor.decompress(dict(stored), scheme)["weight"])
    settings = {"format": PRESETS[preset], "ignore": ["lm_head"], "quantization_status": "compressed"}
    config = copy.deepcopy(model.config)
    config.quantization_config = QuantizationConfig(config_groups={"0": scheme}, **settings).model_dump(mode="json")
    config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors")
    return dequantized


def round_input(_: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """To FP8 and back, with a scale for each token."""
    scale = inputs[0].float().abs().amax(-1, keepdim=True).clamp_min(1e-30) / 448
    return ((inputs[0] / scale).to(torch.float8_e4m3fn).float() * scale).to(inputs[0].dtype)


def perplexity(model: Any, sequences: Tensor) -> float:
    return float(torch.stack([model(row[None], labels=row[None]).loss for row in sequences]).mean().exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sequences", type=int, default=32)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    text = "\n".join(topics[name] for name in sorted(topics))  # Python's language reference, which every Python has
    tokens = AutoTokenizer.from_pretrained(arguments.model)(text, return_tensors="pt", verbose=False).input_ids[0]
    sequences = tokens[: arguments.sequences * arguments.length].view(-1, arguments.length).to(arguments.device)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(arguments.device)
    print(f"preset,format,dequantized,blocksmith\nnone,bf16,{perplexity(model, sequences):.3f},", flush=True)
    for preset in PRESETS:
        with tempfile.TemporaryDirectory() as folder:
            dequantized = quantize(model, preset, Path(folder))
            ours: Any = AutoModelForCausalLM.from_pretrained(folder).to(arguments.device)
        [format] = {layer.format for layer in ours.modules() if isinstance(layer, blocksmith.Linear)}
        print(f"{preset},{format},{perplexity(dequantized, sequences):.3f},{perplexity(ours, sequences):.3f}")
        if format.startswith("fp8"):
            for layer in dequantized.model.modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.register_forward_pre_hook(round_input)
            print(f"{preset} with its inputs rounded too,{format},{perplexity(dequantized, sequences):.3f},")


if __name__ == "__main__":
    with torch.no_grad():
        main()
