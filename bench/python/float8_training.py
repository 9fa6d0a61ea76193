"""torchao's float8 training layer, forward and backward, on Llama-8B's shapes: with PyTorch's GEMMs and with ours."""

import argparse
import copy
from typing import Any

import torch
from race import capture, race_graphs
from torch import Tensor
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import blocksmith
import blocksmith.inductor

LAYERS = {"qkv": (6144, 4096), "o": (4096, 4096), "gate_up": (28672, 4096), "down": (4096, 14336)}  # N and K
CALLS = 2


def step_of(layer: torch.nn.Module, x: Tensor, grad: Tensor, **options: Any) -> tuple[Any, tuple[Tensor, ...]]:
    """A graph of some steps with the tensors that it reads, and a step's two gradients."""
    torch.compiler.reset()
    compiled, x = torch.compile(layer, dynamic=False, options=options), x.clone().requires_grad_()

    def step() -> tuple[Tensor, ...]:
        return torch.autograd.grad(compiled(x), [x, *layer.parameters()], grad)

    gradients = step()
    return (capture([step] * CALLS), x, layer), gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=["tensorwise", "rowwise"], default="tensorwise")
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--level", default="default")
    parser.add_argument("--cache", default="bench.db")
    arguments = parser.parse_args()
    blocksmith.use_cache(arguments.cache, writable=True)
    ours = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "BLOCKSMITH", "blocksmith_level": arguments.level}
    print("layer,pytorch_us,blocksmith_us,speedup,input_gradient_error,weight_gradient_error")
    for name, (n, k) in LAYERS.items():
        layer = torch.nn.Sequential(torch.nn.Linear(k, n, bias=False, device="cuda", dtype=torch.bfloat16))
        layer = convert_to_float8_training(layer, config=Float8LinearConfig.from_recipe_name(arguments.recipe))
        x, grad = (torch.randn(arguments.tokens, size, device="cuda", dtype=torch.bfloat16) for size in (k, n))
        theirs, expected = step_of(copy.deepcopy(layer), x, grad)
        with blocksmith.record() as problems:
            own, gradients = step_of(layer, x, grad, **ours)
        if not problems:
            raise RuntimeError("blocksmith was not called")
        errors = [(a.float() - b).norm() / b.float().norm() for a, b in zip(gradients, expected, strict=True)]
        their_us, our_us = race_graphs({"theirs": (theirs[0], CALLS), "ours": (own[0], CALLS)}).values()
        print(f"{name},{their_us:.0f},{our_us:.0f},{their_us / our_us:.3f},{errors[0]:.1e},{errors[1]:.1e}", flush=True)


if __name__ == "__main__":
    with torch.cuda.stream(torch.cuda.Stream()):  # a backward pass on the default stream would break a capture
        main()
