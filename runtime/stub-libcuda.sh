#!/bin/sh
# Usage: stub-libcuda.sh OUTPUT CUDA-INCLUDE-FOLDER COMPILER...
# Makes a library of empty functions against which a program of the driver API links on a machine with no driver.
# The program then asks for libcuda.so.1, and so runs on the real one.
set -eu
output=$1 include=$2
shift 2

"$@" -E -P "$include/cuda.h" | grep -oE '\bcu[A-Z][A-Za-z0-9_]* *\(' | tr -d ' ' | sort -u | sed 's/.*/void &void) {}/' |
    "$@" -x c - -shared -fPIC -Wl,-soname,libcuda.so.1 -o "$output"
