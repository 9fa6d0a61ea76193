"""From the ways in which checkpoints store INT4 to ours: codes in pairs along K, and a zero point to a byte."""

from __future__ import annotations

import torch
from torch import Tensor

_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # of the eight columns in a word


def format_of(k: int, groups: int) -> str | None:
    """For rows with this many scales."""
    if groups and k in (32 * groups, 64 * groups, 128 * groups):
        return f"int4-g{k // groups}"
    return "int4-row" if groups == 1 else None


def _bytes_of(words: Tensor) -> Tensor:
    return words.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8).view(len(words), -1)


def _nibbles_of(words: Tensor) -> Tensor:
    pairs = _bytes_of(words)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)


def compressed_codes(weight_packed: Tensor) -> Tensor:
    """From int32 [N, K / 8]."""
    return weight_packed.contiguous().view(torch.uint8)


def compressed_zero_points(weight_zero_point: Tensor) -> Tensor:
    """From int32 [N / 8, groups]. Rows past N are padding."""
    return _nibbles_of(weight_zero_point.t()).t().contiguous()


def as_compressed_zero_points(zero_points: Tensor) -> Tensor:
    columns = torch.nn.functional.pad(zero_points.t(), (0, -len(zero_points) % 8))
    pairs = (columns[:, ::2] | columns[:, 1::2] << 4).flatten()
    return pairs.view(torch.int32).view(len(columns), -1).t()


def awq_zero_points(qzeros: Tensor) -> Tensor:
    """From int32 [groups, N / 8]."""
    return torch.unflatten(_nibbles_of(qzeros), 1, (-1, 8))[..., _AWQ_PLACES].flatten(1).t().contiguous()


def awq_codes(qweight: Tensor) -> Tensor:
    """From int32 [K, N / 8]."""
    codes = awq_zero_points(qweight)
    return codes[:, ::2] | codes[:, 1::2] << 4


def gptq_codes(qweight: Tensor) -> Tensor:
    """From int32 [K / 8, N]."""
    return _bytes_of(qweight.t())


def gptq_zero_points(qzeros: Tensor, *, is_v2: bool) -> Tensor:
    """From int32 [groups, N / 8]. The first version stores each less one."""
    return (_nibbles_of(qzeros).t().contiguous() + int(not is_v2)) & 15


def signed_codes(weight: Tensor) -> Tensor:
    """From W4AFP8's int8 [N, K / 2], whose nibbles are in two's complement."""
    return weight.view(torch.uint8) ^ 0x88
