// The reduction over a cluster. The blocks take turns to own the tile's rows, and each writes its totals straight into
// the owner's shared memory.
#ifndef BSM_STREAMING_SPLIT_K_CUH
#define BSM_STREAMING_SPLIT_K_CUH

#include "streaming/reduction.cuh"

class ClusterReduction {
    static constexpr int ROW_BYTES = 4 * TILE_N;

    u32 phase = 0;

    static DEVICE u32 rank() { return blockIdx.x % SPLIT; }
    static DEVICE u32 barrier() { return buffer_of(WARPS); }
    static DEVICE u32 slot_of(u32 turn, u32 from, u32 place) {
        return barrier() + 16 + (turn * SPLIT + from) * ROW_BYTES + 4 * place;
    }

  public:
    // An arrival at the cluster's barrier says that this block's slots may be written.
    DEVICE ClusterReduction() {
        if (threadIdx.x == 0) {
            barrier_init(barrier(), 1);
            publish_barriers();
        }
        __syncwarp();
        cluster_arrive();
    }

    template <class Finish> DEVICE void add_up(int rows, Finish finish) {
        const int owned = (rows + SPLIT - 1 - rank()) / SPLIT;
        cluster_wait();
        if (threadIdx.x == 0) barrier_arrive_expecting(barrier(), owned * SPLIT * ROW_BYTES);
        BlockReduction().add_up(rows, [](u32 row, const RowSums &sums) {
#pragma unroll
            for (int i = 0; i < 4 * SUMS_PER_OUTPUT; i += 4) {
                const u32 owner = row % SPLIT, place = place_of_sum(own_column(), i);
                const float4 total = sums.fours[i / 4];
                store_remote(in_block(slot_of(row / SPLIT, rank(), place), owner), total.x, total.y, total.z, total.w,
                             in_block(barrier(), owner));
            }
        });
        barrier_wait_cluster(barrier(), phase);
        phase ^= 1;
#pragma unroll 1
        for (int turn = own_row(); turn < owned; turn += ROWS_AT_ONCE)
            finish(turn * SPLIT + rank(), RowSums(own_column(), [&](u32 place) {
                       return total_of<SPLIT>(slot_of(turn, 0, place), ROW_BYTES);
                   }));
        __syncwarp();
        cluster_arrive();
    }
};

#endif
