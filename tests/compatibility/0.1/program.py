"""Usage: program.py DEVICE FOLDER

A program for release 0.1. It tunes a layer, and runs it from that cache alone.
"""

import sys
from pathlib import Path

import torch

import blocksmith

device, cache = sys.argv[1], Path(sys.argv[2], "tuned.db")
blocksmith.use_cache(cache, shipped=Path(__file__).with_name("cache.db"), writable=True)
model = torch.nn.Sequential(torch.nn.Linear(256, 128, bias=False)).to(device, torch.bfloat16).requires_grad_(False)
x = torch.randn(8, 256, device=device).bfloat16()
exact = x.double() @ model[0].weight.double().t()


def check(result, tolerance):
    assert (result.double() - exact).norm() < tolerance * exact.norm()


check(blocksmith.mm(x, model[0].weight.t(), out_dtype=torch.float32), 1e-5)
a, b = blocksmith.quantize(x, "fp8-1x128"), blocksmith.quantize(model[0].weight, "fp8-block")
check(blocksmith.gemm(a.data, b.data, a.scales, b.scales, "fp8-block"), 0.06)
check(blocksmith.scaled_mm(a.data, b.data.t(), a.scales, b.scales.t(), out_dtype=torch.bfloat16), 0.06)

assert blocksmith.swap_linears(model, "fp8-block") == ["0"]
assert list(model.state_dict()) == ["0.weight", "0.scales"]
with blocksmith.record() as problems:
    check(model(x), 0.06)
assert problems == ["quantize fp8-1x128 8x0x256 input=bf16", "scaled_mm fp8-block 8x128x256 out=bf16"]
rows = blocksmith.tune(lambda: model(x), cache=cache, flags=["--search", "none"])
assert [row["result"] for row in rows] == ["new", "new"]
blocksmith.use_cache(cache, compile=False)
check(model(x), 0.06)
