// A block's barriers, other than those of the pipeline's stages.
#ifndef BSM_SM90_BARRIERS_CUH
#define BSM_SM90_BARRIERS_CUH

#include "sm90/tile.cuh"

// The first four exist once for each consumer.
enum Barrier {
    MATH_ORDER = 0,
    VECTORS_FULL = 2,
    VECTORS_EMPTY = 4,
    CONSUMER_SYNC = 6,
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

// A split tile is a block's last, so each barrier of the reduction has one phase, and a large reduction buffer may lie
// over the stages. Then every math warp of the cluster must have done with those.
DEVICE void wait_for_reduction_buffers(const Args &args) {
    if constexpr (REDUCTION_IN_STAGES) {
        if (lane() < SPLIT)
            barrier_arrive_remote(in_block(barrier_of(args, REDUCTION_FREE), rank_with_split_index(lane())));
        barrier_wait(barrier_of(args, REDUCTION_FREE), 0);
    }
}

// __syncthreads() for one consumer's warps.
class ConsumerSync {
    u32 phase = 0;

  public:
    static DEVICE void init(const Args &args, int consumer) {
        barrier_init(barrier_of(args, CONSUMER_SYNC, consumer), 32 * CONSUMER_WARPS);
    }

    DEVICE void operator()(const Args &args, const MathWarp &warp) {
        barrier_arrive(barrier_of(args, CONSUMER_SYNC, warp.consumer));
        barrier_wait(barrier_of(args, CONSUMER_SYNC, warp.consumer), phase++ & 1);
    }
};

#endif
