// A GEMM whose microscaled operands are first expanded to 16 bits.
#include "sm90/gemm.cu"

#include "sm90/expand.cuh"
