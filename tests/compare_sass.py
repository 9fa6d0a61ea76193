#!/usr/bin/env python3
"""Checks that a change to the templates or the generator leaves the machine code alone. It needs no GPU.

Usage: tests/compare_sass.py OLD_CLI NEW_CLI [TEXT]

Each CLI compiles the kernels of sass_sample.txt, or those whose line has TEXT, and cuobjdump disassembles them. The
listings stay in build-sass/, named by their source, so a rerun compiles only what changed.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
LISTINGS = HERE.parent / "build-sass"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
NVRTC = ctypes.CDLL(str(CUDA / "lib64/libnvrtc.so"))


def emit(cli, arch, problem, config):
    op, dtype, shape, *options = problem.split()
    flags = [f"--{option.removesuffix('=1')}" for option in options]
    command = [cli, "emit", "--arch", arch, "--op", op, "--dtype", dtype, "--shape", shape, *flags, "--config", config]
    return subprocess.check_output(command)


def result_of(program, kind):
    size = ctypes.c_size_t()
    getattr(NVRTC, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(NVRTC, f"nvrtcGet{kind}")(program, result)
    return result.raw


def cubin_of(source, arch):
    program = ctypes.c_void_p()
    options = [f"-arch={arch}".encode(), b"-std=c++17", b"--minimal", b"--no-cache", b"--disable-warnings"]
    NVRTC.nvrtcCreateProgram(ctypes.byref(program), source, b"blocksmith.cu", 0, None, None)
    if NVRTC.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
        raise RuntimeError(result_of(program, "ProgramLog").decode())
    return result_of(program, "CUBIN")


def sample_with(text):
    return [line for line in (HERE / "sass_sample.txt").read_text().splitlines() if text in line]


def disassemble(source, arch):
    listing = LISTINGS / f"{hashlib.sha256(source + arch.encode()).hexdigest()[:16]}.sass"
    if not listing.exists():
        cubin = listing.with_suffix(".cubin")
        cubin.write_bytes(cubin_of(source, arch))
        dump = subprocess.check_output(["cuobjdump", "--dump-sass", cubin], text=True)
        functions = [re.findall(r"/\*\w{4}\*/\s+(.*?) *;", text) for text in dump.split("Function :")[1:]]
        listing.write_text("\n\n".join(sorted("\n".join(instructions) for instructions in functions)))
    return listing


def compare(line):
    arch, problem, config = (part.strip() for part in line.split("|"))
    old, new = (disassemble(emit(cli, arch, problem, config), arch) for cli in sys.argv[1:3])
    is_same = old.read_text() == new.read_text()
    if not is_same:
        counts = [len(listing.read_text().splitlines()) for listing in (old, new)]
        paths = " ".join(map(os.path.relpath, (old, new)))
        sys.stdout.write(f"{line}\n    {counts[0]} and {counts[1]} instructions: diff {paths}\n")
    return is_same


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    LISTINGS.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        same = list(pool.map(compare, sample_with("".join(sys.argv[3:]))))
    print(f"{sum(same)} of {len(same)} kernels are the same")
    sys.exit(not all(same))
