// Ragged groups may end anywhere along RAGGED_DIM, not only on the tile grid.
#ifndef BSM_RAGGED_CUH
#define BSM_RAGGED_CUH

#include "prelude.cuh"

constexpr bool RAGGED = GROUPING == MASKED || GROUPING == OFFSETS;

// Where a group's first tile starts. Along a contiguous dimension, copies and stores need a multiple of 16 bytes.
DEVICE int origin_of(int begin) {
    constexpr int UNIT = RAGGED_DIM == DIM_K ? 128 / BITS_OF<TYPE[0]> : RAGGED_DIM == DIM_N || !K_MAJOR[0] ? 8 : 1;
    return begin & -UNIT;
}

// Where a row of A or B lies in memory, with its scales. With GATHER, A has a row for each token.
template <int SIDE, class Args> DEVICE u32 source_row(const Args &args, int row) {
    if constexpr (SIDE == 1 || GATHER == 0)
        return row;
    else
        return min(u32(args.row_tokens[row]), u32(args.sides[0] - 1) / GATHER);
}

#endif
