"""What Inductor's back ends buy and cost: ATen, Triton, and ours at each instantiation level, from cold."""

import argparse
import csv
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from race import CYCLED_BYTES, capture, race_graphs
from torch import Tensor
from torch._inductor.utils import fresh_cache, run_and_get_code

import blocksmith
import blocksmith.inductor

Function = Callable[..., Tensor]

BATCH, ERROR_MAX = 8, 2**-7
SIGNS = {"ATEN": "extern_kernels.", "TRITON": "triton_tem_", "BLOCKSMITH": "extern_kernels.blocksmith_"}  # in the code
OPS: dict[str, Function] = {
    "mm": torch.mm,
    "addmm": torch.addmm,
    "bmm": torch.bmm,
    "scaled_mm": partial(torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=True),
}


def operands_of(op: str, size: int, dtype: torch.dtype) -> list[Tensor]:
    """A cube. B is a transposed weight, and scaled_mm has e4m3 with row scales."""
    a, b = torch.randn(2, *[BATCH] * (op == "bmm"), size, size, device="cuda", dtype=dtype)
    if op == "scaled_mm":
        scales = [torch.rand(shape, device="cuda") + 0.5 for shape in [(size, 1), (1, size)]]
        return [a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).mT, *scales]
    return [*[a[0].clone()] * (op == "addmm"), a.clone(), b.clone().mT]


def compile_from_cold(op: str, operands: list[Tensor], backend: str, level: str) -> tuple[Function, float]:
    """The time is that of the first call."""
    torch.compiler.reset()
    options: dict[str, Any] = {
        "max_autotune_gemm": True,
        "max_autotune_gemm_backends": backend,
        "blocksmith_level": level,
    }
    compiled: Function = torch.compile(lambda *x: OPS[op](*x), dynamic=False, options=options)
    start = time.perf_counter()
    result, sources = run_and_get_code(compiled, *operands)
    torch.cuda.synchronize()
    seconds, expected = time.perf_counter() - start, OPS[op](*operands).float()
    if SIGNS[backend] not in "".join(sources):
        raise RuntimeError(f"{backend} was not called")
    if not (result - expected).norm() <= ERROR_MAX * expected.norm():
        raise RuntimeError(f"{backend} is wrong")
    return compiled, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", nargs="+", choices=OPS, default=[*OPS])
    parser.add_argument("--size", nargs="+", type=int, default=[1024, 2048, 8192])
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--level", nargs="+", default=["0", "1111", "2222", "3332"])
    arguments = parser.parse_args()
    dtype, writer = getattr(torch, arguments.dtype), csv.writer(sys.stdout)
    backends = {"aten": ("ATEN", ""), "triton": ("TRITON", "")}
    backends |= {f"level {level}": ("BLOCKSMITH", level) for level in arguments.level}
    with fresh_cache():  # starts Inductor's workers, which no back end should pay for
        compile_from_cold("mm", operands_of("mm", 64, dtype), "TRITON", "")

    writer.writerow(["op", "size", "backend", "time_us", "speedup", "compile_s"])
    for op, size in ((op, size) for op in arguments.op for size in arguments.size):
        sets = [operands_of(op, size, dtype)]
        sets += [operands_of(op, size, dtype) for _ in range(int(CYCLED_BYTES / sum(x.nbytes for x in sets[0])))]
        sets *= -(-6 // len(sets))
        graphs, seconds = {}, {}
        for name, (backend, level) in backends.items():
            with fresh_cache(), tempfile.TemporaryDirectory() as folder:
                blocksmith.use_cache(Path(folder, "cold.db"), writable=True)
                compiled, seconds[name] = compile_from_cold(op, sets[0], backend, level)
                graphs[name] = capture([partial(compiled, *operands) for operands in sets]), len(sets)
        times = race_graphs(graphs)
        for name, us in times.items():
            writer.writerow([op, size, name, f"{us:.2f}", f"{times['aten'] / us:.3f}", f"{seconds[name]:.1f}"])
        sys.stdout.flush()


if __name__ == "__main__":
    with torch.no_grad():
        main()
