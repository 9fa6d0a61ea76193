// A block's unit of work, in the kernels that every card runs.
#ifndef BSM_PORTABLE_TILE_CUH
#define BSM_PORTABLE_TILE_CUH

#include "epilogue/gate.cuh"
#include "portable/args.h"
#include "ragged.cuh"

using Args = bsm_portable_args;

constexpr int TILE_M = TILE[0], TILE_N = TILE[1];

DEVICE u32 lane() { return threadIdx.x % 32; }

struct Tile {
    int group;
    int first[3];   // along M, N and K
    int begin, end; // of a ragged group, along RAGGED_DIM

    DEVICE int begin_along(int side) const { return GROUPING == OFFSETS && side == RAGGED_DIM ? begin : 0; }
    DEVICE int end_along(const Args &args, int side) const {
        return RAGGED && side == RAGGED_DIM ? end : args.sides[side];
    }
};

#endif
