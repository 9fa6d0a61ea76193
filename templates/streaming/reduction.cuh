// Adds up the warps' sums, and under split-K the blocks', always in the same order. A thread takes four neighbours in
// a row of D, and hands each total to finish(row, total).
#ifndef BSM_STREAMING_REDUCTION_CUH
#define BSM_STREAMING_REDUCTION_CUH

#include "streaming/operands.cuh"

constexpr int ROW_THREADS = TILE_N / 4, ROWS_AT_ONCE = THREADS / ROW_THREADS;

DEVICE int own_row() { return threadIdx.x / ROW_THREADS; }
DEVICE u32 own_column() { return threadIdx.x % ROW_THREADS * 4; }

DEVICE u32 sum_at(u32 warp, u32 row, u32 column) { return buffer_of(warp) + 4 * (row * SUMS_PITCH + column); }

template <int PARTS> DEVICE float4 total_of(u32 first, u32 distance) {
    float4 total = load_shared4(first);
#pragma unroll
    for (int i = 1; i < PARTS; i++) {
        const float4 part = load_shared4(first + i * distance);
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    return total;
}

struct BlockReduction {
    template <class Finish> DEVICE void add_up(int rows, Finish finish) {
#pragma unroll 1
        for (int row = own_row(); row < rows; row += ROWS_AT_ONCE)
            finish(row, total_of<WARPS>(sum_at(0, row, own_column()), WARP_BYTES));
    }
};

#endif
