#!/usr/bin/env python3
"""Finds writes to registers that a running wgmma still reads, in the swapped kernels of sass_sample.txt.

Usage: tests/wgmma_hazards.py CLI NVDISASM

ptxas neither prevents nor reports all of them, the emulator cannot see them, and on a card they show only at times.
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from compare_sass import cubin_of, emit, sample_with

_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(@!?U?P\d )?\s*([\w.]+)\s*(.*?)\s*;")
_WIDTHS = {"128": 4, "64": 2, "WIDE": 2}

Groups = tuple[frozenset[int], ...]  # the registers of each group in flight, oldest first, and then of the open one


@dataclass
class Instruction:
    is_conditional: bool
    name: str
    operands: list[str]

    def registers(self, index: int, count: int) -> frozenset[int]:
        found = re.fullmatch(r"R(\d+)(\.reuse)?", self.operands[index]) if index < len(self.operands) else None
        return frozenset(range(int(found[1]), int(found[1]) + count)) if found else frozenset()

    def written(self) -> frozenset[int]:
        width = max((_WIDTHS.get(part, 1) for part in self.name.split(".")), default=1)
        has_predicate_first = self.name.startswith(("SHFL", "LOP3")) and self.operands[0].startswith("P")
        return self.registers(has_predicate_first, 2 if self.name == "CS2R" else width)


def parse(listing: str) -> tuple[list[Instruction], dict[str, int]]:
    code: list[Instruction] = []
    labels = {}
    for line in listing.splitlines():
        if found := _INSTRUCTION.match(line):
            code.append(Instruction(bool(found[1]), found[2], found[3].split(", ")))
        elif line.endswith(":"):
            labels[line.strip()[:-1]] = len(code)
    return code, labels


def after(instruction: Instruction, groups: Groups) -> Groups:
    if "GMMA" in instruction.name:
        groups = (*groups[:-1], groups[-1] | instruction.registers(1, 4))
        return (*groups[-4:], frozenset()) if instruction.operands[-1] == "gsb0" else groups
    if instruction.name.startswith("WARPGROUP.DEPBAR"):
        return groups[-1 - int(instruction.operands[-1], 16) :]
    return groups


def hazards(listing: str) -> set[str]:
    """Follows every path through the code."""
    code, labels = parse(listing)
    found, seen = set(), set()
    open_paths: list[tuple[int, Groups]] = [(0, (frozenset(),))]
    while open_paths:
        at, groups = path = open_paths.pop()
        if at >= len(code) or path in seen:
            continue
        seen.add(path)
        instruction = code[at]
        if any(instruction.written() & group for group in groups):
            found.add(f"instruction {at}: {instruction.name} {', '.join(instruction.operands)}")
        groups = after(instruction, groups)
        if instruction.name.startswith("BRA"):
            open_paths.append((labels[instruction.operands[-1].strip("`()")], groups))
        if instruction.is_conditional or instruction.name not in ("BRA", "EXIT") or len(instruction.operands) > 1:
            open_paths.append((at + 1, groups))
    return found


def main(cli: str, nvdisasm: str) -> int:
    unsafe, sample = 0, sample_with("sm90_swap")
    for line in sample:
        arch, problem, config = (part.strip() for part in line.split("|"))
        with tempfile.NamedTemporaryFile(buffering=0) as cubin:
            cubin.write(cubin_of(emit(cli, arch, problem, config), arch))
            listing = subprocess.run([nvdisasm, "-c", cubin.name], check=True, capture_output=True, text=True).stdout
        assert "GMMA" in listing
        if found := hazards(listing):
            unsafe += 1
            print(f"{line}\n    {len(found)} writes, such as {min(found)}")
    print(f"{len(sample) - unsafe} of {len(sample)} kernels leave a running wgmma's registers alone")
    return int(unsafe > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
