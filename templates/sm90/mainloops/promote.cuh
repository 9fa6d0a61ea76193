// The main loop for FP8. Its tensor cores keep only about 14 bits of a sum, so each step is summed apart and then
// promoted: one FMA for each element both applies the step's block scales, if any, and adds it in fp32.
#ifndef BSM_SM90_MAINLOOPS_PROMOTE_CUH
#define BSM_SM90_MAINLOOPS_PROMOTE_CUH

#include "sm90/block_scales.cuh"

// Takes STEPS steps, each in a pass for every row block and column block. With CHAIN above 1, a pass is promoted while
// the next one multiplies. The chain must drain before any loop closes, or ptxas serialises the wgmmas.
template <int STEPS> DEVICE void promote_steps(Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int PASSES = ROW_BLOCKS * COLUMN_BLOCKS, LAST = STEPS * PASSES - 1, LAG = CHAIN > 1;
    float partial[1 + LAG][MMA_N / 2];
    StepScales scales;
    Pipeline oldest = pipeline;
#pragma unroll
    for (int issued = 0, done = -LAG; done <= LAST; issued++, done++) {
        if (issued <= LAST && issued % PASSES == 0) pipeline.wait_until_full();
        // Loads from shared memory queue with the wgmmas, so the scales' go ahead of the next wgmmas.
        if (done >= 0 && done % PASSES == 0) scales.load(oldest.metadata(), warp);
        if (const int pass = issued % PASSES; issued <= LAST) {
            mma_fence();
            issue_step<TYPE[SWAP], TYPE[!SWAP]>(partial[issued & LAG], pipeline, warp.block_row(pass / COLUMN_BLOCKS),
                                                pass % COLUMN_BLOCKS, false);
            mma_commit();
            if (pass == PASSES - 1) pipeline.advance();
        }
        if (const int pass = done % PASSES; done >= 0) {
            const int block = pass / COLUMN_BLOCKS, first = pass % COLUMN_BLOCKS * (MMA_N / 2);
            if (done < LAST)
                mma_wait<LAG>();
            else
                mma_wait<0>();
            pin_registers(partial[done & LAG]);
            if (pass == PASSES - 1) {
                oldest.release();
                oldest.advance();
            }
#pragma unroll
            for (int i = 0; i < MMA_N / 2; i++) {
                const float scale = scales.of(block, first + i);
                sum.at(block, first + i) = fmaf(scale, partial[done & LAG][i], sum.at(block, first + i));
            }
            pin_registers(sum.blocks[block][pass % COLUMN_BLOCKS]);
        }
    }
}

struct PromoteMainloop : BlockScaledDefaults {
    static_assert(BITS_OF<TYPE[0]> == 8 && BITS_OF<TYPE[1]> == 8 && STAGE_PARTS == 1);

    template <class Callback>
    static DEVICE void consume(const Args &, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        // Even with no chain, several steps in a row let ptxas hide each one's barrier among the last one's FMAs.
        constexpr int UNROLL = CHAIN > 1 ? CHAIN : 4;
        int steps = tile.steps;
#pragma unroll 1
        for (; steps >= UNROLL; steps -= UNROLL) promote_steps<UNROLL>(sum, pipeline, warp);
#pragma unroll 1
        for (; steps > 0; steps--) promote_steps<1>(sum, pipeline, warp);
        all_issued();
    }
};

#endif
