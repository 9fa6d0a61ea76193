"""The named formats, as tensors hold them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch

E4M3, E5M2, E8M0, E2M1_PAIR = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
HALF_TYPES = torch.bfloat16, torch.float16
STRIP_ROWS = 64  # of packed weights
WHOLE = 0  # a block that spans its side of the matrix


@dataclass(frozen=True)
class Format:
    name: str
    element: torch.dtype
    scale: torch.dtype | None = None
    block_rows: int = 1
    block_columns: int = WHOLE
    has_global_scale: bool = False

    @property
    def per_item(self) -> int:
        """The elements in one item of a tensor."""
        return 2 if self.element == E2M1_PAIR or self.is_int4 else 1

    @property
    def is_int4(self) -> bool:
        """Its scales may have either 16-bit type."""
        return self.element == torch.uint8

    @property
    def stored_as(self) -> torch.dtype:
        return torch.uint8 if self.per_item > 1 else self.element

    @property
    def packs_scales(self) -> bool:
        return self.scale not in (None, torch.float32)

    def scale_shape(self, rows: int, columns: int) -> tuple[int, int]:
        return (
            ceil_div(rows, self.block_rows) if self.block_rows else 1,
            ceil_div(columns, self.block_columns) if self.block_columns else 1,
        )


FORMATS = {
    format.name: format
    for format in (
        Format("bf16", torch.bfloat16),
        Format("fp16", torch.float16),
        Format("fp8-tensor", E4M3, torch.float32, WHOLE),
        Format("fp8-tensor-e5m2", E5M2, torch.float32, WHOLE),
        Format("fp8-row", E4M3, torch.float32),
        Format("fp8-row-e5m2", E5M2, torch.float32),
        Format("fp8-1x128", E4M3, torch.float32, 1, 128),
        Format("fp8-block", E4M3, torch.float32, 128, 128),
        Format("mxfp8", E4M3, E8M0, 1, 32),
        Format("mxfp8-e5m2", E5M2, E8M0, 1, 32),
        Format("mxfp4", E2M1_PAIR, E8M0, 1, 32),
        Format("nvfp4", E2M1_PAIR, E4M3, 1, 16, has_global_scale=True),
        *(Format(f"int4-g{size}", torch.uint8, torch.bfloat16, 1, size) for size in (128, 64, 32)),
        Format("int4-row", torch.uint8, torch.bfloat16),
    )
}
FLOAT_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
TILE_ROWS = {"128x4": 128, "8x4": 8}


def ceil_div(count: int, step: int) -> int:
    return (count + step - 1) // step


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def tiled_shape(rows: int, columns: int, layout: str) -> tuple[int, int]:
    return round_up(rows, TILE_ROWS[layout]), round_up(columns, 4)


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(str, choices))}")


def format_named(name: str) -> Format:
    check_choice("format", name, FORMATS)
    return FORMATS[name]


def operand_formats(name: str) -> tuple[Format, Format]:
    """The formats of A and B in a name such as nvfp4 or bf16:nvfp4. As A, fp8-block has a scale for each 1x128."""
    a, colon, b = name.partition(":")
    return format_named("fp8-1x128" if a == "fp8-block" else a), format_named(b if colon else a)


def dtype_name(a: Format, b: Format) -> str:
    return b.name if a is b or (a.name, b.name) == ("fp8-1x128", "fp8-block") else f"{a.name}:{b.name}"


def needs_packing(name: str) -> bool:
    """Whether a pair of formats has kernels for packed weights alone."""
    a, b = operand_formats(name)
    return b.is_int4 or (a.scale, b.scale) in ((None, torch.float32), (torch.float32, E8M0))


def gains_by_packing(name: str) -> bool:
    a, b = operand_formats(name)
    return needs_packing(name) or (a.scale is None and b.per_item == 2)
