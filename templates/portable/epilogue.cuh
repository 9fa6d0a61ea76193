// From sums to D. They go through shared memory, in place of the stages, where the slices of K meet in a fixed order
// and each thread gets four neighbours in a row. Then come the epilogue's steps, rounding and the store.
#ifndef BSM_PORTABLE_EPILOGUE_CUH
#define BSM_PORTABLE_EPILOGUE_CUH

#include "portable/columns.cuh"
#include "portable/operands.cuh"

DEVICE u32 sum_at(u32 slice, u32 m, u32 n) { return shared_base() + 4 * ((slice * A::EXTENT + m) * SUMS_PITCH + n); }

DEVICE void share_sums(const Accumulator &sum) {
    __syncthreads();
    sum.for_each([&](int row_block, int row_group, int i) {
        store_shared(sum_at(slice_of_warp(), sum.m_of(row_group, i), sum.n_of(row_block, i)),
                     sum.values[row_block][row_group][i]);
    });
    __syncthreads();
}

DEVICE void store_sums(const Args &args, const Tile &tile) {
    constexpr int ACROSS = B::EXTENT / 4;
    const u32 column = threadIdx.x % ACROSS * 4;
    Columns columns(args, tile, column);
    const int rows = min(A::EXTENT, tile.end_along(args, 0) - tile.first[0]);
#pragma unroll 2
    for (int row = threadIdx.x / ACROSS; row < rows; row += THREADS / ACROSS) {
        const int m = tile.first[0] + row;
        if (m < tile.begin_along(0)) continue;
        float4 total = load_shared4(sum_at(0, row, column));
#pragma unroll
        for (int slice = 1; slice < SLICES; slice++) {
            const float4 part = load_shared4(sum_at(slice, row, column));
            total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        }
        columns.finish(m, total);
    }
    __syncthreads();
}

#endif
