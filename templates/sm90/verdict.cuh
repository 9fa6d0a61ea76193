// Whether MX operands could be folded to FP8, as fold.cuh decides it. If not, they are wide: expanded to 16 bits.
#ifndef BSM_SM90_VERDICT_CUH
#define BSM_SM90_VERDICT_CUH

#include "sm90/barriers.cuh"

// One warp of a block calls this.
DEVICE void read_verdict(const Args &args) {
    const uint4 *verdicts = reinterpret_cast<const uint4 *>(args.guard->verdicts) + lane();
    wait_for_previous_kernel();
    u32 gave_up = 0;
#pragma unroll
    for (int i = 0; i < BSM_VERDICTS / 16; i += 32)
        gave_up |= verdicts[i].x | verdicts[i].y | verdicts[i].z | verdicts[i].w;
    const bool fits = __all_sync(~0u, !gave_up);
    if (lane() > 0) return;
    store_shared(barrier_of(args, VERDICT), !fits);
    barrier_arrive(barrier_of(args, VERDICT_READ));
}

DEVICE bool are_wide(const Args &args) {
    barrier_wait(barrier_of(args, VERDICT_READ), 0);
    return load_shared(barrier_of(args, VERDICT)) != 0;
}

// The computing warps call this before their first tile. Only a kernel that folds has it.
__device__ void help_to_expand(const Args &args, u32 warp);

#endif
