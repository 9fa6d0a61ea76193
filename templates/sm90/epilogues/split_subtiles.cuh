// Adds up the parts of a tile whose K was split over a cluster.
//
// Each subtile has one block for its owner. The others write their part straight into the owner's shared memory. The
// owner adds them in the order of K, so the bits never vary, and stores the subtile.
#ifndef BSM_SM90_EPILOGUES_SPLIT_SUBTILES_CUH
#define BSM_SM90_EPILOGUES_SPLIT_SUBTILES_CUH

#include "sm90/epilogues/subtiles.cuh"

constexpr int PART_BYTES = 32 * SUBTILE_SUMS * 4;

// Where a thread's values from `part` lie in the owner's reduction buffer, which has no room for the owner's own.
DEVICE u32 reduction_slot(const MathWarp &warp, int subtile, u32 part) {
    const u32 slot = subtile_in_tile(warp, subtile) / SPLIT * (SPLIT - 1) + part - (part > owner_of(warp, subtile));
    return shared_base() + REDUCTION_AT + slot * PART_BYTES + lane() * 16;
}

DEVICE void send_parts(const Args &args, Accumulator &sum, const MathWarp &warp) {
#pragma unroll
    for (int subtile = 0; subtile < WARP_SUBTILES; subtile++) {
        if (owner_of(warp, subtile) == split_index()) continue;
        const u32 rank = rank_with_split_index(owner_of(warp, subtile));
        const u32 to = in_block(reduction_slot(warp, subtile, split_index()), rank);
        const u32 barrier = in_block(barrier_of(args, REDUCTION_FULL), rank);
#pragma unroll
        for (int i = 0; i < SUBTILE_SUMS; i += 4)
            store_remote(to + i * 32 * 4, sum_of(sum, subtile, i), sum_of(sum, subtile, i + 1),
                         sum_of(sum, subtile, i + 2), sum_of(sum, subtile, i + 3), barrier);
    }
}

DEVICE void add_parts(Accumulator &sum, const MathWarp &warp) {
#pragma unroll
    for (int subtile = 0; subtile < WARP_SUBTILES; subtile++) {
        if (owner_of(warp, subtile) != split_index()) continue;
#pragma unroll
        for (int i = 0; i < SUBTILE_SUMS; i += 4) {
            float4 total = {};
#pragma unroll
            for (u32 part = 0; part < SPLIT; part++) {
                float4 next = {sum_of(sum, subtile, i), sum_of(sum, subtile, i + 1), sum_of(sum, subtile, i + 2),
                               sum_of(sum, subtile, i + 3)};
                if (part != split_index()) next = load_shared4(reduction_slot(warp, subtile, part) + i * 32 * 4);
                total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
            }
            sum_of(sum, subtile, i) = total.x, sum_of(sum, subtile, i + 1) = total.y;
            sum_of(sum, subtile, i + 2) = total.z, sum_of(sum, subtile, i + 3) = total.w;
        }
    }
}

DEVICE void reduce_split_k(const Args &args, Accumulator &sum, const MathWarp &warp) {
    wait_for_reduction_buffers(args);
    send_parts(args, sum, warp);
    if (threadIdx.x == 0) {
        const u32 owned = (CONSUMER_WARPS * WARP_SUBTILES + SPLIT - 1 - split_index()) / SPLIT;
        barrier_arrive_expecting(barrier_of(args, REDUCTION_FULL), owned * (SPLIT - 1) * PART_BYTES);
    }
    barrier_wait_cluster(barrier_of(args, REDUCTION_FULL), 0);
    add_parts(sum, warp);
}

#endif
