// A thread's share of a tile's sums, and the subtiles in which a warp reduces and stores them.
#ifndef BSM_SM90_ACCUMULATOR_CUH
#define BSM_SM90_ACCUMULATOR_CUH

#include "sm90/tile.cuh"

// A subtile is a warp's 16 rows of one row block, by SUBTILE_COLUMNS.
constexpr int BLOCK_SUBTILES = Columns::EXTENT / SUBTILE_COLUMNS, WARP_SUBTILES = ROW_BLOCKS * BLOCK_SUBTILES;
constexpr int SUBTILE_VALUES = SUBTILE_COLUMNS / 2; // in one thread

// Value i of a row block lies i / 2 % 2 * 8 + lane / 4 rows below the warp's first, in column
// i / 4 * 8 + lane % 4 * 2 + i % 2.
struct Accumulator {
    float blocks[ROW_BLOCKS][COLUMN_BLOCKS][MMA_N / 2];

    DEVICE float &at(int row_block, int i) { return blocks[row_block][i / (MMA_N / 2)][i % (MMA_N / 2)]; }
    DEVICE float &of_subtile(int subtile, int i) {
        return at(subtile / BLOCK_SUBTILES, subtile % BLOCK_SUBTILES * SUBTILE_VALUES + i);
    }
};

// Under split-K, the blocks take turns to own the subtiles.
DEVICE u32 subtile_in_tile(const MathWarp &warp, int subtile) { return warp.index * WARP_SUBTILES + subtile; }
DEVICE u32 owner_of(const MathWarp &warp, int subtile) { return subtile_in_tile(warp, subtile) % SPLIT; }

DEVICE bool owns(const Tile &tile, const MathWarp &warp, int subtile) {
    return !tile.is_split || owner_of(warp, subtile) == split_index();
}

#endif
