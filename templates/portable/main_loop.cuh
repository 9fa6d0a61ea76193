// The sum over K. Copies run STAGES - 1 stages ahead of the MMAs, and loads from shared memory one chunk ahead. So the
// one barrier of each step comes before its last MMAs, which keep the tensor cores busy while the next stage is read.
#ifndef BSM_PORTABLE_MAIN_LOOP_CUH
#define BSM_PORTABLE_MAIN_LOOP_CUH

#include "portable/fragments.cuh"

// Adds a step's FP8 sums to the fp32 ones, times their block scales if they have any.
class Promotion {
    float of_a[A::OCTETS][2], of_b[Accumulator::SLABS][2];

  public:
    DEVICE void load_scales(u32 stage) {
#pragma unroll
        for (int i = 0; i < 2 * A::OCTETS; i++)
            of_a[i / 2][i % 2] = BlockScales<A>::read(stage, Accumulator::m_of(i / 2, i % 2));
#pragma unroll
        for (int i = 0; i < B::OCTETS; i++) // a warp's rows never straddle two blocks of 128
            of_b[i / 2][i % 2] = B::BLOCK_ROWS > 1 && i > 0
                                     ? of_b[0][0]
                                     : BlockScales<B>::read(stage, Accumulator::n_of(i / 2, i % 2 * 2));
    }

    DEVICE void add(const Accumulator &step, Accumulator &sum) const {
        sum.for_each([&](int slab, int octet, int i) {
            const float scale = BLOCK_SCALED ? of_a[octet][i % 2] * of_b[slab][i / 2] : 1;
            sum.values[slab][octet][i] = fmaf(step.values[slab][octet][i], scale, sum.values[slab][octet][i]);
        });
    }
};

DEVICE void sum_tile(const Args &args, const Tile &tile, Accumulator &sum) {
    const u32 ring = shared_base();
#pragma unroll 1
    for (int i = 0; i < STAGES; i++) fill_stage(args, tile, tile.first[2] + i * STAGE_K, ring + i * STAGE_BYTES);
    wait_for_copy_groups<STAGES - 1>();
    __syncthreads();

    u32 stage = ring;
    Chunk chunks[2];
    chunks[0].load(args, tile, stage, 0);
#pragma unroll 1
    for (int k = tile.first[2]; k < tile.end_along(args, 2); k += STAGE_K) {
        const u32 spent = stage;
        Accumulator step = {};
        Promotion promotion;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk == CHUNKS - 1) {
                if constexpr (BLOCK_SCALED) promotion.load_scales(stage);
                wait_for_copy_groups<STAGES - 2>();
                __syncthreads();
                stage = stage == ring + (STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES;
            }
            chunks[(chunk + 1) % 2].load(args, tile, stage, (chunk + 1) % CHUNKS);
            chunks[chunk % 2].multiply(PROMOTE ? step : sum);
        }
        fill_stage(args, tile, k + STAGES * STAGE_K, spent);
        if constexpr (PROMOTE) promotion.add(step, sum);
    }
}

#endif
