// Issuing wgmmas on a stage of the pipeline.
#ifndef BSM_SM90_WGMMA_CUH
#define BSM_SM90_WGMMA_CUH

#include "sm90/accumulator.cuh"
#include "sm90/pipeline.cuh"

// The matrix descriptor of 32 bytes of K, from `row` on, in a stage with the 128-byte swizzle.
template <class X> DEVICE u64 descriptor(const Pipeline &stage, u32 row, int quarter) {
    constexpr u32 EIGHT_LINES = 8 * LINE_BYTES, BOX = MMA_M * LINE_BYTES, SWIZZLE_128 = 1u << 30;
    constexpr u32 QUARTER = X::IS_K_MAJOR ? 32 : 16 * LINE_BYTES;
    const u32 start = stage.tiles_for_wgmma() + row * (LINE_BYTES / 16) + (X::AT + quarter * QUARTER) / 16;
    return u64(SWIZZLE_128 | EIGHT_LINES >> 4) << 32 | (start + (BOX >> 4 << 16));
}

// Issues one step of one row block by one column block, with both operands in shared memory.
template <Type ROW_TYPE, Type COLUMN_TYPE>
DEVICE void issue_step(float (&sum)[MMA_N / 2], const Pipeline &stage, u32 row, int column_block, bool accumulate) {
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        const u64 rows = descriptor<Rows>(stage, row, quarter),
                  columns = descriptor<Columns>(stage, column_block * MMA_N, quarter);
        mma<ROW_TYPE, COLUMN_TYPE>(sum, rows, columns, accumulate || quarter > 0);
    }
}

// Waits for the wgmmas in flight, and releases the stage that they read.
DEVICE void drain(Accumulator &sum, const Pipeline &oldest, int steps) {
    mma_wait<0>();
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * COLUMN_BLOCKS; i++)
        pin_registers(sum.blocks[i / COLUMN_BLOCKS][i % COLUMN_BLOCKS]);
    if (steps > 0) oldest.last_part().release();
}

#endif
