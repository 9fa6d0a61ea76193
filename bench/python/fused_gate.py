"""What the gate and an FP8 result cost: a GEMM with both beside the bare one, in turns."""

import argparse
from functools import partial

from cases import Operand
from race import Call, race

import blocksmith
from blocksmith._formats import operand_formats

WEIGHTS = [(4096, 7168), (7168, 8192), (12800, 5120), (24576, 4096), (28672, 4096)]  # N and K
CALLS = 6


def contenders_of(m: int, n: int, k: int) -> dict[str, Call]:
    a_format, b_format = operand_formats("fp8-block")
    a, b = Operand(a_format, "column", "cuda", m, k), Operand(b_format, "", "cuda", n, k)
    bare = partial(blocksmith.gemm, a.data, b.data, a.scales, b.scales, "fp8-block", a_scale_layout="column")
    fused = partial(bare, activation="silu", gate="halves", out_format="fp8-1x128", out_scale_layout="column")
    return {"bare": bare, "fused": fused}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--m", type=int, default=4096)
    parser.add_argument("--cache", default="bench.db")
    arguments = parser.parse_args()
    cases = {(n, k): contenders_of(arguments.m, n, k) for n, k in WEIGHTS}
    blocksmith.tune(lambda: [call() for case in cases.values() for call in case.values()], cache=arguments.cache)
    print("n,k,bare_us,fused_us,ratio")
    for (n, k), case in cases.items():
        bare, fused = race({name: [call] * CALLS for name, call in case.items()}).values()
        print(f"{n},{k},{bare:.1f},{fused:.1f},{fused / bare:.3f}", flush=True)


if __name__ == "__main__":
    main()
