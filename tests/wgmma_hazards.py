#!/usr/bin/env python3
"""Finds writes to registers that a running wgmma still reads: wgmma_hazards.py NVDISASM CUBIN...

ptxas neither prevents nor reports all of them, the emulator cannot see them, and on a card they show only at times.
"""

import re
import subprocess
import sys
from dataclasses import dataclass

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


def main(nvdisasm: str, *cubins: str) -> int:
    unsafe = 0
    for cubin in cubins:
        listing = subprocess.run([nvdisasm, "-c", cubin], check=True, capture_output=True, text=True).stdout
        if found := hazards(listing):
            unsafe += 1
            print(f"{cubin}: {len(found)} writes, such as {min(found)}")
    return int(unsafe > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
