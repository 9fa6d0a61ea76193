"""A stack of Llama-8B's MLP blocks in a CUDA graph: quantized, with the activations' quantizers, against bf16."""

import argparse
import copy
from functools import partial

import torch
from race import race
from torch import Tensor, nn

import blocksmith

HIDDEN, INTERMEDIATE = 4096, 14336


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(HIDDEN)
        self.gate_up = nn.Linear(HIDDEN, 2 * INTERMEDIATE, bias=False)
        self.down = nn.Linear(INTERMEDIATE, HIDDEN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(self.norm(x)).chunk(2, -1)
        return torch.add(x, self.down(nn.functional.silu(gate) * up))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=["fp8-block", "bf16:nvfp4"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--blocks", type=int, default=8)
    parser.add_argument("--cache", default="bench.db")
    parser.add_argument("--level", help="by default, the pruned search of `blocksmith tune`")
    parser.add_argument("--retune", action="store_true", help="measure again what the cache already holds")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    blocksmith.use_cache(arguments.cache, writable=True)
    torch.manual_seed(0)
    with torch.device("cuda"):
        models = {"bf16": nn.Sequential(*(Block().bfloat16() for _ in range(arguments.blocks)))}
        inputs = [torch.randn(batch, HIDDEN).bfloat16() for batch in arguments.batches]
    for format in arguments.formats:
        models[format] = copy.deepcopy(models["bf16"])
        blocksmith.swap_linears(models[format], format)
    blocksmith.tune(
        lambda: [model(x) for model in models.values() for x in inputs],
        level=arguments.level,
        flags=["--retune"] if arguments.retune else [],
    )

    print(f"{torch.cuda.get_device_name()}; {arguments.blocks} blocks; the cosine is of what they add to their input")
    print(f"{'batch':>5} {'format':12} {'us/block':>9} {'speedup':>8} {'cosine':>8}")
    for x in inputs:
        times = race({format: [partial(model, x)] * 4 for format, model in models.items()})
        added = {format: (model(x).double() - x).flatten() for format, model in models.items()}
        for format, us in times.items():
            cosine = torch.cosine_similarity(added[format], added["bf16"], 0)
            print(f"{len(x):5} {format:12} {us / arguments.blocks:9.1f} {times['bf16'] / us:8.2f} {cosine:8.4f}")


if __name__ == "__main__":
    main()
