"""The host time of an eager call, beside PyTorch's own for the same arguments."""

import itertools
import statistics
import time
from functools import partial

import torch
from race import Call

import blocksmith

BATCH, ROUNDS = 16, 201  # a batch is too short to fill the launch queue


def host_times(*calls: Call) -> list[float]:
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BATCH):
                call()
            times.append(1e6 * (time.perf_counter() - start) / BATCH)
    return [statistics.median(times) for times in samples]


def on_each(module: torch.nn.Module, inputs: list[torch.Tensor]) -> Call:
    turns = itertools.cycle(inputs)
    return lambda: module(next(turns))


def main() -> None:
    x, w = (torch.randn(rows, 512, device="cuda", dtype=torch.bfloat16) for rows in (128, 512))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; host microseconds for one call")
    print(f"{'call':22} {'blocksmith':>10} {'torch':>8}")
    for format in "fp8-tensor", "fp8-row", "fp8-block":
        is_block = format == "fp8-block"
        a = blocksmith.quantize(x, "fp8-1x128", scale_layout="column") if is_block else blocksmith.quantize(x, format)
        b = blocksmith.quantize(w, format)
        args = a.data, b.data.t(), a.scales, b.scales.t(), None, None, torch.bfloat16
        ours, theirs = host_times(partial(blocksmith.scaled_mm, *args), partial(torch._scaled_mm, *args))
        print(f"{'scaled_mm ' + format:22} {ours:10.1f} {theirs:8.1f}")
    ours, theirs = host_times(partial(blocksmith.mm, x, w.t()), partial(torch.mm, x, w.t()))
    print(f"{'mm bf16':22} {ours:10.1f} {theirs:8.1f}")

    plain = torch.nn.Linear(512, 512, bias=False, device="cuda", dtype=torch.bfloat16).requires_grad_(False)
    rows = torch.randn(8192, 512, device="cuda", dtype=torch.bfloat16)
    for format in "fp8-block", "fp8-row", "bf16:nvfp4":
        layer = blocksmith.Linear.from_linear(plain, format)
        ours, theirs = host_times(partial(layer, x), partial(plain, x))
        print(f"{'Linear ' + format:22} {ours:10.1f} {theirs:8.1f}")
        layer(rows)
        same, new = [rows], [rows[: len(rows) - i] for i in range(1, BATCH * ROUNDS + 1)]
        times = host_times(*(on_each(module, inputs) for inputs in (same, new) for module in (layer, plain)))
        print(f"{'  at a known large M':22} {times[0]:10.1f} {times[1]:8.1f}")
        print(f"{'  at a new M each time':22} {times[2]:10.1f} {times[3]:8.1f}")


if __name__ == "__main__":
    main()
