"""A problem's text, turned into tensors and into blocksmith's call on them.

PyTorch alone makes and decodes the operands, so no kernel of ours checks itself.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from race import Call
from torch import Tensor

import blocksmith
from blocksmith._formats import E2M1_PAIR, FORMATS, TILE_ROWS, Format, operand_formats, tiled_shape

FLOATS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
ROUTED_BY = {"grouped_contiguous": "indices", "grouped_masked": "counts", "grouped_offsets": "offsets"}
_UNDERSTOOD = {"out", "input", "rounding", "groups", "capacity", "a_scales", "b_scales", "fast_accum"}
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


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
        unknown = {word for word in words if word.split("=")[0] not in _UNDERSTOOD}
        unknown -= {
            "alignment=128",
            "load=ramp",
            "b_layout=packed",
            {"addmm": "bias=vector", "scaled_mm": "constant_b=1"}.get(op, ""),
        }
        if op not in ("mm", "addmm", "scaled_mm", "quantize", *ROUTED_BY) or unknown:
            raise ValueError(f"this benchmark cannot make the operands of {text}")
        return Problem(op, dtype, m, n, k, options)

    @property
    def groups(self) -> int:
        return int(self.options.get("groups", 1))

    @property
    def is_packed(self) -> bool:
        return self.options.get("b_layout") == "packed"

    @property
    def rows_per_group(self) -> int:
        return int(self.options.get("capacity", self.m // self.groups))

    @property
    def counts(self) -> list[int]:
        """The rows that count in each group."""
        if self.options.get("load") == "ramp":
            return [min((2 * group + 1) * self.m // self.groups, self.rows_per_group) for group in range(self.groups)]
        return [self.m if self.op == "grouped_masked" else self.rows_per_group] * self.groups


def _random_codes(format: Format, device: str, rows: int, k: int) -> Tensor:
    """As bytes. The format's largest value lies about as far out as a block's largest element does."""
    values = torch.randn(rows, k, device=device)
    if format.is_int4:
        codes = values.mul_(2.5).round_().clamp_(-8, 7).add_(8).to(torch.uint8)
        return codes[:, ::2] | codes[:, 1::2] << 4
    if format.element != E2M1_PAIR:
        largest = torch.finfo(format.element).max
        return values.mul_(largest / 3).clamp_(-largest, largest).to(format.element).view(torch.uint8)
    midpoints = values.new_tensor([(low + high) / 2 for low, high in itertools.pairwise(_E2M1)])
    codes = torch.bucketize(values.abs().mul_(_E2M1[-1] / 2.5), midpoints, out_int32=True) + 8 * (values < 0)
    return (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8)


def _laid_out(scales: Tensor, layout: str) -> Tensor:
    if layout == "column":
        return scales.new_empty(scales.mT.shape).mT.copy_(scales)
    if layout not in TILE_ROWS:
        return scales
    *stack, rows, columns = scales.shape
    padded = scales.new_zeros((*stack, *tiled_shape(rows, columns, layout)), dtype=torch.uint8)
    padded[..., :rows, :columns] = scales.view(torch.uint8)
    lanes = min(32, TILE_ROWS[layout])
    tiles = padded.view(-1, TILE_ROWS[layout] // lanes, lanes, padded.size(-1) // 4, 4)
    return tiles.transpose(1, 3).reshape(padded.shape).view(scales.dtype)


class Operand:
    """A random matrix, or a stack of them."""

    def __init__(self, format: Format, layout: str, device: str, *shape: int) -> None:
        self.format = format
        self.layout = layout if layout in TILE_ROWS else "row"
        self.scales: Tensor | None = None
        if format.scale is None:
            self.data = torch.randn(shape, dtype=format.element, device=device)
            return
        *stack, rows, k = shape
        codes = torch.empty((*stack, rows, k // format.per_item), dtype=torch.uint8, device=device)
        for matrix in codes if stack else [codes]:  # a whole stack in fp32 could take tens of GB
            matrix.copy_(_random_codes(format, device, rows, k))
        self.data = codes.view(format.stored_as)
        unit = 2.5 / _E2M1[-1] if format.per_item > 1 else 3 / torch.finfo(format.element).max
        factors = torch.empty((*stack, *format.scale_shape(rows, k)), device=device).uniform_(unit / 2, unit * 2)
        if format.scale == torch.float8_e8m0fnu:
            exponents = factors.view(torch.int32) >> 23
            scales, self._factors = exponents.to(torch.uint8).view(format.scale), (exponents << 23).view(torch.float32)
        else:
            scales = factors.to(format.scale)
            self._factors = scales.float()
        self.scales = _laid_out(scales, layout)

    @staticmethod
    def by_row(values: Tensor) -> Operand:
        """The nearest operand in fp8-row."""
        operand = Operand(FORMATS["fp8-row"], "", str(values.device), 1, 1)
        operand.scales = operand._factors = values.abs().amax(1, keepdim=True) / 448
        operand.data = (values / operand.scales).to(operand.format.element)
        return operand

    def values(self, group: int = 0) -> Tensor:
        """Of one matrix, in fp32."""
        data = self.data[group] if self.data.dim() == 3 else self.data
        if self.scales is None:
            return data.float()
        if self.format.per_item > 1:
            meanings = range(-8, 8) if self.format.is_int4 else [*_E2M1, *(-value for value in _E2M1)]
            table = torch.tensor(meanings, dtype=torch.float32, device=data.device)
            data = table[torch.stack([data & 15, data >> 4], -1).flatten(1).int()]
        factors = self._factors[group] if self.data.dim() == 3 else self._factors
        for dimension, block in enumerate((self.format.block_rows, self.format.block_columns)):
            if block > 1:
                factors = factors.repeat_interleave(block, dimension).narrow(dimension, 0, data.size(dimension))
        return data.float() * factors


class Case:
    """One set of a problem's inputs."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.problem = p = problem
        if p.op == "quantize":
            source = FORMATS.get(p.options["input"], Format("fp32", torch.float32))
            self.a = self.b = Operand(source, "", device, p.m, p.k)
            return
        a_format, b_format = operand_formats(p.dtype)
        rows = (p.groups, p.rows_per_group) if p.op == "grouped_masked" else (p.rows_per_group * p.groups,)
        stack = (p.groups,) if p.op in ROUTED_BY else ()
        self.a = Operand(a_format, p.options.get("a_scales", ""), device, *rows, p.k)
        self.b = Operand(b_format, p.options.get("b_scales", ""), device, *stack, p.n, p.k)
        self.out_dtype = FLOATS[p.options["out"]]
        self.bias = torch.randn(p.n, dtype=self.out_dtype, device=device) if p.op == "addmm" else None
        counts = torch.tensor(p.counts)
        routing = torch.repeat_interleave(counts) if p.op == "grouped_contiguous" else counts
        self.routing = (counts.cumsum(0) if p.op == "grouped_offsets" else routing).to(device, torch.int32)

    @property
    def bytes(self) -> int:
        return self.a.data.nbytes + (self.b.data.nbytes if self.problem.n else 0)

    @cached_property
    def packed(self) -> blocksmith.Packed:
        return blocksmith.pack(self.b.data, self.b.scales if self.b.format.packs_scales else None, self.problem.dtype)

    def new_output(self) -> Tensor:
        return self.a.data.new_empty((*self.a.data.shape[:-1], self.problem.n), dtype=self.out_dtype)

    def ours(self) -> Call:
        p, a, b = self.problem, self.a, self.b
        if p.op == "quantize":
            return lambda: blocksmith.quantize(a.data, p.dtype, rounding=p.options["rounding"]).data
        if p.op == "mm":
            return partial(blocksmith.mm, a.data, b.data.t(), self.out_dtype, out=self.new_output())
        if self.bias is not None:
            return partial(blocksmith.addmm, self.bias, a.data, b.data.t(), self.out_dtype, out=self.new_output())
        options: dict[str, Any] = {ROUTED_BY[p.op]: self.routing} if p.op in ROUTED_BY else {}
        options |= {"a_scale_layout": a.layout, "b_scale_layout": b.layout, "fast_accum": "fast_accum" in p.options}
        options |= {"expected_m": p.m if p.op == "grouped_masked" else None, "out_dtype": self.out_dtype}
        options |= {"load": p.options.get("load"), "constant_b": "constant_b" in p.options}
        if p.is_packed:
            options["b_scale_layout"], scales = "row", None if b.format.packs_scales else b.scales
            return partial(
                blocksmith.gemm, a.data, self.packed, a.scales, scales, p.dtype, out=self.new_output(), **options
            )
        return partial(blocksmith.gemm, a.data, b.data, a.scales, b.scales, p.dtype, out=self.new_output(), **options)

    @cached_property
    def _expected(self) -> Tensor:
        """The rows that count, group after group."""
        p = self.problem
        is_stacked = self.a.data.dim() == 3
        a = [self.a.values(group) for group in range(p.groups)] if is_stacked else self.a.values().chunk(p.groups)
        product = torch.cat([a[group][:count] @ self.b.values(group).t() for group, count in enumerate(p.counts)])
        return product if self.bias is None else product + self.bias

    def error_of(self, result: Tensor) -> float:
        """Its distance from the product of the dequantized operands, relative to that. Codes are compared by angle."""
        p = self.problem
        if p.op == "quantize":
            return 1 - torch.cosine_similarity(result[:256].float().flatten(), self.a.data[:256].flatten(), 0).item()
        counted = [rows[:count] for rows, count in zip(result.view(p.groups, -1, p.n), p.counts, strict=True)]
        return float((torch.cat(counted) - self._expected).norm() / self._expected.norm())
