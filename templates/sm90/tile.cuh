// A block's unit of work, and the block's place in its cluster.
#ifndef BSM_SM90_TILE_CUH
#define BSM_SM90_TILE_CUH

#include "ragged.cuh"
#include "sm90/operands.cuh"

struct Tile {
    int group;
    int first[2];   // row of A, and of B
    int begin, end; // of a ragged group, along RAGGED_DIM
    int first_step, steps;
    bool is_split;
    bool uses_fallback; // of a main loop that has one

    template <class X> DEVICE int k_of(int step) const {
        return (RAGGED_DIM == DIM_K ? origin_of(begin) : 0) + (first_step + step) * X::STEP_K;
    }

    DEVICE int begin_along(int dim) const { return GROUPING == OFFSETS && dim == RAGGED_DIM ? begin : 0; }
    DEVICE int end_along(const Args &args, int dim) const {
        return RAGGED && dim == RAGGED_DIM ? end : args.sides[dim];
    }
};

// A cluster's ranks run along M, then along N, then along K.
template <int SIDE> DEVICE u32 cluster_index() {
    constexpr int BELOW = SIDE ? CLUSTER[0] : 1, COUNT = CLUSTER[SIDE];
    return blockIdx.x / BELOW % COUNT;
}
DEVICE u32 split_index() { return blockIdx.x / CLUSTER_TILES % SPLIT; }
DEVICE u32 rank_of_first_tile() { return split_index() * CLUSTER_TILES; }
DEVICE u32 rank_with_split_index(u32 index) { return index * CLUSTER_TILES + blockIdx.x % CLUSTER_TILES; }

#endif
