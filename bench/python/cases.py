"""A problem's text, turned into tensors and into blocksmith's call on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from race import Call
from torch import Tensor

import blocksmith

FLOATS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
ROUTED_BY = {"grouped_contiguous": "indices", "grouped_masked": "counts", "grouped_offsets": "offsets"}
_UNDERSTOOD = {"out", "input", "rounding", "groups", "capacity", "a_scales", "b_scales", "fast_accum"}


@dataclass(frozen=True)
class Problem:
    op: str
    dtype: str
    m: int
    n: int
    k: int
    options: dict[str, str]

    @staticmethod
    def parse(text: str) -> Problem:
        op, dtype, shape, *words = text.split()
        m, n, k = map(int, shape.split("x"))
        options = dict(word.split("=") for word in words)
        unknown = [word for word in words if word.split("=")[0] not in _UNDERSTOOD]
        if op not in ("mm", "scaled_mm", "quantize", *ROUTED_BY) or set(unknown) - {"alignment=128", "load=ramp"}:
            raise ValueError(f"this benchmark cannot make the operands of {text}")
        return Problem(op, dtype, m, n, k, options)

    @property
    def groups(self) -> int:
        return int(self.options.get("groups", 1))

    @property
    def rows_per_group(self) -> int:
        return int(self.options.get("capacity", self.m // self.groups))

    @property
    def counts(self) -> list[int]:
        """The rows that count in each group."""
        if self.options.get("load") == "ramp":
            return [min((2 * group + 1) * self.m // self.groups, self.rows_per_group) for group in range(self.groups)]
        return [self.m if self.op == "grouped_masked" else self.rows_per_group] * self.groups


@dataclass(frozen=True)
class Operand:
    data: Tensor
    scales: Tensor | None
    format: str
    layout: str

    @staticmethod
    def random(format: str, layout: str, device: str, *shape: int) -> Operand:
        values = torch.randn(shape, dtype=FLOATS.get(format, torch.bfloat16), device=device)
        if format in FLOATS:
            return Operand(values, None, format, "linear")
        tiles = layout if layout in ("128x4", "8x4") else "linear"
        unit = torch.ones(1, device=device) if format == "nvfp4" else None
        data, scales, _ = blocksmith.quantize(values, format, scale=unit, scale_layout=tiles)
        if layout == "column":
            scales = scales.new_empty(scales.mT.shape).mT.copy_(scales)
        return Operand(data, scales, format, tiles)

    def values(self) -> Tensor:
        if self.scales is None:
            return self.data.float()
        scales = self.scales.contiguous()
        return blocksmith.dequantize(self.data, scales, self.format, scale_layout=self.layout, out_dtype=torch.float32)


class Case:
    """One set of a problem's inputs."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.problem = p = problem
        if p.op == "quantize":
            self.a = self.b = Operand.random(p.options["input"], "", device, p.m, p.k)
            return
        a_format, _, b_format = p.dtype.partition(":")
        rows = (p.groups, p.rows_per_group) if p.op == "grouped_masked" else (p.rows_per_group * p.groups,)
        stack = (p.groups,) if p.op in ROUTED_BY else ()
        a_layout, b_layout = p.options.get("a_scales", ""), p.options.get("b_scales", "")
        self.a = Operand.random(a_format.replace("block", "1x128"), a_layout, device, *rows, p.k)
        self.b = Operand.random(b_format or a_format, b_layout, device, *stack, p.n, p.k)
        self.out_dtype = FLOATS[p.options["out"]]
        counts = torch.tensor(p.counts, device=device)
        indices = torch.repeat_interleave(counts)
        self.routing = {"grouped_contiguous": indices, "grouped_masked": counts}.get(p.op, counts.cumsum(0)).int()

    @property
    def bytes(self) -> int:
        return self.a.data.nbytes + (self.b.data.nbytes if self.problem.n else 0)

    def new_output(self) -> Tensor:
        return self.a.data.new_empty((*self.a.data.shape[:-1], self.problem.n), dtype=self.out_dtype)

    def ours(self) -> Call:
        p, a, b = self.problem, self.a, self.b
        if p.op == "quantize":
            return lambda: blocksmith.quantize(a.data, p.dtype, rounding=p.options["rounding"]).data
        if p.op == "mm":
            return partial(blocksmith.mm, a.data, b.data.t(), self.out_dtype, out=self.new_output())
        options: dict[str, Any] = {ROUTED_BY[p.op]: self.routing} if p.op in ROUTED_BY else {}
        options |= {"a_scale_layout": a.layout, "b_scale_layout": b.layout, "fast_accum": "fast_accum" in p.options}
        options |= {"expected_m": p.m if p.op == "grouped_masked" else None, "out_dtype": self.out_dtype}
        options["load"] = p.options.get("load", "")
        return partial(blocksmith.gemm, a.data, b.data, a.scales, b.scales, p.dtype, out=self.new_output(), **options)

    def error_of(self, result: Tensor) -> float:
        """Its distance from the product of the dequantized operands, relative to that. Codes are compared by angle."""
        p = self.problem
        if p.op == "quantize":
            return 1 - torch.cosine_similarity(result[:256].float().flatten(), self.a.data[:256].flatten(), 0).item()
        a, b = self.a.values().view(p.groups, -1, p.k), self.b.values().view(p.groups, p.n, p.k)
        counted = torch.arange(a.size(1), device=a.device) < torch.tensor(p.counts, device=a.device)[:, None]
        exact = (a @ b.mT)[counted]
        return float((result.view(p.groups, -1, p.n)[counted] - exact).norm() / exact.norm())
