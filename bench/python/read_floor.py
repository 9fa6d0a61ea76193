"""A Triton kernel that reads a buffer and does nothing with it."""

import torch
import triton
import triton.language as tl

_WORDS = 2048  # of a block


@triton.jit  # type: ignore[untyped-decorator]
def _read(words: tl.tensor, count: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(words + at, mask=at < count, other=0, eviction_policy="evict_first")
    tl.store(words + at, values, mask=(values == 0x5EED5EED) & (at < count))  # so that the loads stay


def read(buffer: torch.Tensor) -> None:
    words = buffer.view(-1).view(torch.int32)
    _read[(triton.cdiv(words.numel(), _WORDS),)](words, words.numel(), BLOCK=_WORDS)
