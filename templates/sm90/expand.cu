// The prepass that expands microscaled operands to 16 bits, for a main loop that takes them so.
#include "sm90/step_batch.cuh"

template <class X> DEVICE void expand(const bsm_prepass_args &args) {
    in_own_warps<X>(args, [&](u32 warp, u32 warps) {
        for (u32 number = warp; 8 * number < StepBatch<X>::steps_in(args); number += warps) {
            StepBatch<X> batch;
            batch.load(args, number);
            batch.store(args, shared_base() + threadIdx.x / 32 * StepBatch<X>::SHARED_BYTES);
        }
    });
}

extern "C" __global__
__launch_bounds__(BSM_PREPASS_THREADS) void blocksmith_expand(const __grid_constant__ bsm_prepass_args args) {
    follow_previous_kernel(args);
    if constexpr (EXPANDS[0]) expand<A>(args);
    if constexpr (EXPANDS[1]) expand<B>(args);
}
