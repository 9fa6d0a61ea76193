"""A rank's share of a layer, and where it cuts the checkpoint's 128x128 scale blocks."""

from __future__ import annotations

from dataclasses import dataclass

from .._formats import round_up

BLOCK = 128


@dataclass(frozen=True)
class Shard:
    parts: tuple[int, ...]  # this rank's rows of each fused weight, such as query, key and value
    k: int
    whole_n: int
    whole_k: int
    rank: int = 0  # among those that share K

    @property
    def n(self) -> int:
        return sum(self.parts)

    @property
    def cuts_rows(self) -> bool:
        """Whether some rank's part starts inside a block. The end of a whole matrix may be ragged."""
        return any(rows % BLOCK for rows in (self.parts[:-1] if self.n == self.whole_n else self.parts))

    @property
    def cuts_columns(self) -> bool:
        return self.k != self.whole_k and self.k % BLOCK != 0

    @property
    def padding(self) -> tuple[int, int]:
        """The zero columns on each side that align the share with its blocks. Every rank gets the same width."""
        width = round_up(max(first % BLOCK for first in range(0, self.whole_k, self.k)) + self.k, BLOCK)
        left = self.rank * self.k % BLOCK
        return left, width - left - self.k
