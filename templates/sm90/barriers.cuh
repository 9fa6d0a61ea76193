// A block's barriers, other than those of the pipeline's stages.
#ifndef BSM_SM90_BARRIERS_CUH
#define BSM_SM90_BARRIERS_CUH

#include "sm90/operands.cuh"

// The first four exist once for each consumer.
enum Barrier {
    MATH_ORDER = 0,
    VECTORS_FULL = 2,
    VECTORS_EMPTY = 4,
    TRIMMED = 6,
    REDUCTION_FREE = 8,
    REDUCTION_FULL,
    MAINLOOP_BARRIER,
    MAINLOOP_WORD, // not a barrier, but a value that the one before it may announce
    BARRIER_COUNT
};
static_assert(8 * BARRIER_COUNT == BARRIER_BYTES);

DEVICE u32 barrier_of(const Args &args, Barrier which, int consumer = 0) {
    return shared_base() + args.barriers_at + 8 * (which + consumer);
}

#endif
