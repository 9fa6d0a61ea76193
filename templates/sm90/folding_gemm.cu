// A GEMM whose MX operands are first folded to FP8 or, failing that, expanded to 16 bits.
#include "sm90/gemm.cu"

#include "sm90/fold.cuh"
