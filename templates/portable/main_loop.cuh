// The sum over K. Copies run STAGES - 1 stages ahead of the MMAs, and loads from shared memory one K block ahead. So
// the one barrier of each step comes before its last MMAs, which keep the tensor cores busy while the next stage is
// read.
#ifndef BSM_PORTABLE_MAIN_LOOP_CUH
#define BSM_PORTABLE_MAIN_LOOP_CUH

#include "portable/fragments.cuh"

// Adds a step's FP8 sums to the fp32 ones, times their block scales if they have any.
class Promotion {
    float of_a[A::ROW_GROUPS][2], of_b[Accumulator::ROW_BLOCKS][2];

  public:
    DEVICE void load_scales(u32 stage) {
#pragma unroll
        for (int i = 0; i < 2 * A::ROW_GROUPS; i++)
            of_a[i / 2][i % 2] = BlockScales<A>::read(stage, Accumulator::m_of(i / 2, i % 2));
#pragma unroll
        for (int i = 0; i < B::ROW_GROUPS; i++)
            of_b[i / 2][i % 2] = B::GRANULE >= 8 * B::ROW_GROUPS && i > 0
                                     ? of_b[0][0]
                                     : BlockScales<B>::read(stage, Accumulator::n_of(i / 2, i % 2 * 2));
    }

    DEVICE void add(const Accumulator &step, Accumulator &sum) const {
        sum.for_each([&](int row_block, int row_group, int i) {
            const float scale = BLOCK_SCALED ? of_a[row_group][i % 2] * of_b[row_block][i / 2] : 1;
            sum.values[row_block][row_group][i] =
                fmaf(step.values[row_block][row_group][i], scale, sum.values[row_block][row_group][i]);
        });
    }
};

DEVICE void sum_tile(const Args &args, const Tile &tile, Accumulator &sum) {
    const u32 first_stage = shared_base();
#pragma unroll 1
    for (int i = 0; i < STAGES; i++) fill_stage(args, tile, tile.first[2] + i * STAGE_K, first_stage + i * STAGE_BYTES);
    wait_for_copy_groups<STAGES - 1>();
    __syncthreads();

    u32 stage = first_stage;
    KBlock k_blocks[2];
    k_blocks[0].load(args, tile, stage, 0);
#pragma unroll 1
    for (int k = tile.first[2]; k < tile.end_along(args, 2); k += STAGE_K) {
        const u32 spent = stage;
        Accumulator step = {};
        Promotion promotion;
#pragma unroll
        for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
            if (k_block == K_BLOCKS - 1) {
                if constexpr (BLOCK_SCALED) promotion.load_scales(stage);
                wait_for_copy_groups<STAGES - 2>();
                __syncthreads();
                stage = stage == first_stage + (STAGES - 1) * STAGE_BYTES ? first_stage : stage + STAGE_BYTES;
            }
            k_blocks[(k_block + 1) % 2].load(args, tile, stage, (k_block + 1) % K_BLOCKS);
            k_blocks[k_block % 2].multiply(PROMOTE ? step : sum);
        }
        fill_stage(args, tile, k + STAGES * STAGE_K, spent);
        if constexpr (PROMOTE) promotion.add(step, sum);
    }
}

#endif
