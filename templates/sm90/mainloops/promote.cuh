// The main loop for FP8. Its tensor cores keep only about 14 bits of a sum, so each step is summed apart and then
// promoted: one FMA for each element both applies the step's block scales, if any, and adds it in fp32.
#ifndef BSM_SM90_MAINLOOPS_PROMOTE_CUH
#define BSM_SM90_MAINLOOPS_PROMOTE_CUH

#include "sm90/block_scales.cuh"

// A step takes a pass for every row block and column block.
constexpr int STEP_PASSES = ROW_BLOCKS * COLUMN_BLOCKS;

using PartialSum = float[MMA_N / 2];

DEVICE void issue_pass(PartialSum &partial, const Pipeline &stage, const MathWarp &warp, int pass) {
    mma_fence();
    issue_step<TYPE[SWAP], TYPE[!SWAP]>(partial, stage, warp.block_row(pass / COLUMN_BLOCKS), pass % COLUMN_BLOCKS,
                                        false);
    mma_commit();
}

DEVICE void promote_pass(Accumulator &sum, const PartialSum &partial, const StepScales &scales, int pass) {
    const int block = pass / COLUMN_BLOCKS, first = pass % COLUMN_BLOCKS * (MMA_N / 2);
#pragma unroll
    for (int i = 0; i < MMA_N / 2; i++) pinned_fma(sum.at(block, first + i), scales.of(block, first + i), partial[i]);
}

// Takes STEPS steps. With CHAIN above 1, a pass is promoted while the next one multiplies. The chain must drain before
// any loop closes, or ptxas serialises the wgmmas.
template <int STEPS> DEVICE void promote_steps(Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int LAST = STEPS * STEP_PASSES - 1, LAG = CHAIN > 1;
    PartialSum partial[1 + LAG];
    StepScales scales;
    Pipeline oldest = pipeline;
#pragma unroll
    for (int issued = 0, done = -LAG; done <= LAST; issued++, done++) {
        if (issued <= LAST && issued % STEP_PASSES == 0) pipeline.wait_until_full();
        // Loads from shared memory queue with the wgmmas, so the scales' go ahead of the next wgmmas.
        if (done >= 0 && done % STEP_PASSES == 0) scales.load(oldest.metadata(), warp);
        if (const int pass = issued % STEP_PASSES; issued <= LAST) {
            issue_pass(partial[issued & LAG], pipeline, warp, pass);
            if (pass == STEP_PASSES - 1) pipeline.advance();
        }
        if (const int pass = done % STEP_PASSES; done >= 0) {
            if (done < LAST)
                mma_wait<LAG>();
            else
                mma_wait<0>();
            if (pass == STEP_PASSES - 1) {
                oldest.release();
                oldest.advance();
            }
            promote_pass(sum, partial[done & LAG], scales, pass);
        }
    }
}

// Even with no chain, several steps in a row let ptxas hide each one's barrier among the last one's FMAs.
DEVICE void promote_unrolled(int steps, Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int UNROLL = CHAIN > 1 ? CHAIN : 4;
#pragma unroll 1
    for (; steps >= UNROLL; steps -= UNROLL) promote_steps<UNROLL>(sum, pipeline, warp);
#pragma unroll 1
    for (; steps > 0; steps--) promote_steps<1>(sum, pipeline, warp);
}

// A step's last pass is promoted at the head of the next turn, and the next stage is awaited while that pass still
// multiplies. So no branch parts the FMAs from the wgmmas that follow. The first turn promotes zeros: with that turn
// peeled off, ptxas works out descriptors between the wgmmas, and the loop is 5% slower.
DEVICE void promote_rotated(int steps, Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int LAST = STEP_PASSES - 1;
    PartialSum partial = {};
    StepScales scales = {};
    if (steps == 0) return;
    pipeline.wait_until_full();
#pragma unroll 1
    while (steps > 0) {
        promote_pass(sum, partial, scales, LAST);
        const Pipeline stage = pipeline;
        scales.load(stage.metadata(), warp);
#pragma unroll
        for (int pass = 0; pass < LAST; pass++) {
            issue_pass(partial, stage, warp, pass);
            mma_wait<0>();
            promote_pass(sum, partial, scales, pass);
        }
        issue_pass(partial, stage, warp, LAST);
        pipeline.advance();
        if (--steps > 0) pipeline.wait_until_full();
        mma_wait<0>();
        stage.release();
    }
    promote_pass(sum, partial, scales, LAST);
}

struct PromoteMainloop : BlockScaledDefaults {
    static_assert(BITS_OF<TYPE[0]> == 8 && BITS_OF<TYPE[1]> == 8 && STAGE_PARTS == 1 && (CHAIN == 1 || !ROTATES));

    template <class Callback>
    static DEVICE void consume(const Args &, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        if constexpr (ROTATES)
            promote_rotated(tile.steps, sum, pipeline, warp);
        else
            promote_unrolled(tile.steps, sum, pipeline, warp);
        all_issued();
    }
};

#endif
