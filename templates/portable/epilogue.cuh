// From sums to D. They go through shared memory, in place of the stages, where the slices of K meet in a fixed order
// and each thread gets four neighbours in a row. Then come the epilogue's steps, rounding and the store.
#ifndef BSM_PORTABLE_EPILOGUE_CUH
#define BSM_PORTABLE_EPILOGUE_CUH

#include "portable/operands.cuh"
#include "portable/vectors.cuh"

constexpr int SLICE_BYTES = 4 * A::EXTENT * SUMS_PITCH;

DEVICE u32 sum_at(u32 slice, u32 m, u32 n) { return shared_base() + slice * SLICE_BYTES + 4 * (m * SUMS_PITCH + n); }

DEVICE void share_sums(const Accumulator &sum) {
    __syncthreads();
    sum.for_each([&](int row_block, int row_group, int i) {
        store_shared(sum_at(slice_of_warp(), sum.m_of(row_group, i), sum.n_of(row_block, i)),
                     sum.values[row_block][row_group][i]);
    });
    __syncthreads();
}

DEVICE void store_sums(const Args &args, const Tile &tile) {
    const int column = threadIdx.x % ROW_THREADS * 4, rows = min(A::EXTENT, tile.end_along(args, 0) - tile.first[0]);
    FourColumns columns(args, tile, Vectors{args, tile}, column);
#pragma unroll 2
    for (int row = threadIdx.x / ROW_THREADS; row < rows; row += THREADS / ROW_THREADS) {
        const auto read = [&](int place) { return total_of<SLICES>(sum_at(0, row, place), SLICE_BYTES); };
        if (tile.first[0] + row >= tile.begin_along(0)) columns.finish(row, RowSums(column, read));
    }
    __syncthreads();
}

#endif
