// Adds up the parts of a tile whose K was split over a cluster, for by_rows.cuh.
//
// The blocks take turns to own the rows of D. Each writes its part of a row straight into the owner's shared memory,
// and the owner adds the parts in the order of K, so the bits never vary.
#ifndef BSM_SM90_EPILOGUES_SPLIT_ROWS_CUH
#define BSM_SM90_EPILOGUES_SPLIT_ROWS_CUH

#include "sm90/epilogues/by_rows.cuh"

template <int BLOCKS> class SplitRows {
    static constexpr int ROW_BYTES = 4 * B::EXTENT;

    const u32 barrier;
    const int owned;

    static DEVICE u32 slot_of(u32 turn, u32 part, u32 place) {
        return shared_base() + REDUCTION_AT + (turn * BLOCKS + part) * ROW_BYTES + 4 * place;
    }

  public:
    DEVICE SplitRows(const Args &args, int rows)
        : barrier(barrier_of(args, REDUCTION_FULL)), owned((rows + BLOCKS - 1 - split_index()) / BLOCKS) {
        wait_for_reduction_buffers(args);
        if (threadIdx.x == 0) barrier_arrive_expecting(barrier, owned * BLOCKS * ROW_BYTES);
    }

    DEVICE void send(u32 row, const RowSums &sums) const {
        const u32 owner = rank_with_split_index(row % BLOCKS);
#pragma unroll
        for (int i = 0; i < 4 * SUMS_PER_OUTPUT; i += 4) {
            const int place = place_of_sum(own_column(), i);
            const float4 part = sums.fours[i / 4];
            store_remote(in_block(slot_of(row / BLOCKS, split_index(), place), owner), part.x, part.y, part.z, part.w,
                         in_block(barrier, owner));
        }
    }

    template <class Finish> DEVICE void receive(Finish finish) const {
        barrier_wait_cluster(barrier, 0);
        for_own_rows<(AMAX_SHARERS > 1)>(owned, [&](int turn) {
            finish(turn * BLOCKS + split_index(), RowSums(own_column(), [&](int place) {
                       return total_of<BLOCKS>(slot_of(turn, 0, place), ROW_BYTES);
                   }));
        });
    }
};

#endif
