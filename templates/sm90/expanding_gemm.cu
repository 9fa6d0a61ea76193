// A GEMM whose microscaled operands are first expanded to 16 bits.
#include "sm90/gemm.cu"

#include "sm90/expand.cuh"

template <class X> DEVICE void expand(const bsm_expand_args &args) {
    in_own_warps<X>(args, [&](u32 warp, u32 warps) {
        for (u32 number = warp; 8 * number < Octet<X>::steps_in(args); number += warps) {
            Octet<X> octet;
            octet.load(args, number);
            octet.store(args, shared_base() + threadIdx.x / 32 * Octet<X>::SHARED_BYTES);
        }
    });
}

extern "C" __global__
__launch_bounds__(BSM_EXPAND_THREADS) void blocksmith_expand(const __grid_constant__ bsm_expand_args args) {
    follow_previous_kernel(args);
    if constexpr (EXPANDS[0]) expand<A>(args);
    if constexpr (EXPANDS[1]) expand<B>(args);
}
