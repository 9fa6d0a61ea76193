// A GEMM whose microscaled operands are first expanded to 16 bits.
#include "sm90/gemm.cu"

#include "sm90/expand.cuh"

extern "C" __global__
__launch_bounds__(BSM_EXPAND_THREADS) void blocksmith_expand(const __grid_constant__ bsm_expand_args args) {
    follow_previous_kernel(args);
    if constexpr (EXPANDS[0]) expand<A>(args);
    if constexpr (EXPANDS[1]) expand<B>(args);
}
