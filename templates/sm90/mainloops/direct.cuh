// The main loop that sums in the tensor cores. It serves 16-bit operands, and FP8 with fast accumulation.
#ifndef BSM_SM90_MAINLOOPS_DIRECT_CUH
#define BSM_SM90_MAINLOOPS_DIRECT_CUH

#include "sm90/mainloops/mainloop.cuh"

template <Type ROW_TYPE = TYPE[SWAP], Type COLUMN_TYPE = TYPE[!SWAP]> struct DirectMainloop : MainloopDefaults {
    static_assert(STAGE_PARTS == 1 && Rows::ROW_BYTES == LINE_BYTES && Columns::ROW_BYTES == LINE_BYTES);

    template <class Callback>
    static DEVICE void consume(const Args &, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        const int steps = tile.steps;
        Pipeline oldest = pipeline;
#pragma unroll 1
        for (int step = 0; step < steps; step++, pipeline.advance()) {
            pipeline.wait_until_full();
            mma_fence();
#pragma unroll
            for (int i = 0; i < ROW_BLOCKS * COLUMN_BLOCKS; i++) {
                const int row = i / COLUMN_BLOCKS, column = i % COLUMN_BLOCKS;
                issue_step<ROW_TYPE, COLUMN_TYPE>(sum.blocks[row][column], pipeline, warp.block_row(row), column, true);
            }
            mma_commit();
            mma_wait<1>(); // one step stays in flight
            if (step > 0) {
                oldest.release();
                oldest.advance();
            }
        }
        all_issued();
        drain(sum, oldest, steps);
    }
};

#endif
