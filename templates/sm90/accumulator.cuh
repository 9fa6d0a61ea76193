// A thread's share of a tile's sums.
#ifndef BSM_SM90_ACCUMULATOR_CUH
#define BSM_SM90_ACCUMULATOR_CUH

#include "sm90/tile.cuh"

// Value i of a row block lies i / 2 % 2 * 8 + lane / 4 rows below the warp's first, in column
// i / 4 * 8 + lane % 4 * 2 + i % 2.
struct Accumulator {
    float blocks[ROW_BLOCKS][COLUMN_BLOCKS][MMA_N / 2];

    DEVICE float &at(int row_block, int i) { return blocks[row_block][i / (MMA_N / 2)][i % (MMA_N / 2)]; }

    static DEVICE int row_of(int i) { return i / 2 % 2 * 8 + lane() / 4; }
    static DEVICE int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
};

#endif
