// Adds up the warps' sums, and under split-K the blocks', always in the same order. A thread takes four columns of D,
// and calls finish(row, sums) for each of its rows.
#ifndef BSM_STREAMING_REDUCTION_CUH
#define BSM_STREAMING_REDUCTION_CUH

#include "epilogue/four_columns.cuh"
#include "streaming/warps.cuh"

constexpr int ROWS_AT_ONCE = THREADS / ROW_THREADS;

DEVICE int own_row() { return threadIdx.x / ROW_THREADS; }
DEVICE u32 own_column() { return threadIdx.x % ROW_THREADS * 4; }

DEVICE u32 sum_at(u32 warp, u32 row, u32 column) { return buffer_of(warp) + 4 * (row * SUMS_PITCH + column); }

struct BlockReduction {
    template <class Finish> DEVICE void add_up(int rows, Finish finish) {
#pragma unroll 1
        for (int row = own_row(); row < rows; row += ROWS_AT_ONCE)
            finish(row, RowSums(own_column(), [&](u32 place) {
                       return total_of<PART_WARPS>(sum_at(place / PART_ROWS, row, place % PART_ROWS),
                                                   PARTS * WARP_BYTES);
                   }));
    }
};

#endif
