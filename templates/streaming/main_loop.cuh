// The main loop for few rows. Such a product takes as long as its weights take to arrive, so nothing stands before the
// first load: no descriptor, no pipeline and no producer warp.
//
// Each warp takes whole steps of K for the whole tile, or a part of it. It loads a step's weights straight into
// registers, decodes them there, and multiplies with mma.sync, in which they are the rows. Warps hide each other's
// latency, and meet only to add up their sums.
#ifndef BSM_STREAMING_MAIN_LOOP_CUH
#define BSM_STREAMING_MAIN_LOOP_CUH

#include "portable/vectors.cuh"
#include "streaming/operands.cuh"
#include "streaming/reduction.cuh"

using Sums = float[SLABS][ROW_GROUPS][4];

// FP8 goes through fp16 on a card whose mma.sync does not take it.
DEVICE void multiply(float (&sums)[4], const packed::Fragment &weights, u32 first, u32 second) {
    if constexpr (BITS_OF<FRAGMENT_TYPE> == 16 || HAS_FP8_MMA) {
        warp_mma<FRAGMENT_TYPE, TYPE[0]>(sums, weights, {first, second});
    } else {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const u32 upper = weights[2 * i], lower = weights[2 * i + 1], own = i ? second : first;
            warp_mma<FP16, FP16>(
                sums,
                {fp8_to_fp16<FRAGMENT_TYPE>(half_of<0>(upper)), fp8_to_fp16<FRAGMENT_TYPE>(half_of<0>(lower)),
                 fp8_to_fp16<FRAGMENT_TYPE>(half_of<1>(upper)), fp8_to_fp16<FRAGMENT_TYPE>(half_of<1>(lower))},
                {e4m3_to_fp16(half_of<0>(own)), e4m3_to_fp16(half_of<1>(own))});
        }
    }
}

DEVICE void promote(float (&sums)[ROW_GROUPS][4], float (&partial)[ROW_GROUPS][4], float2 row_scales,
                    const BlockScales &block_scales, int slab) {
#pragma unroll
    for (int i = 0; i < 4 * ROW_GROUPS; i++) {
        const float scale = (i / 2 % 2 ? row_scales.y : row_scales.x) * block_scales.of(slab, i / 4, i % 4);
        sums[i / 4][i % 4] = fmaf(scale, partial[i / 4][i % 4], sums[i / 4][i % 4]);
        partial[i / 4][i % 4] = 0;
    }
}

template <bool HAS_SMALL_SCALES>
DEVICE void sum_step(Sums &sums, const WeightStep &weights, const Activations &activations,
                     const BlockScales &block_scales, bool has_both_halves) {
    using packed::FRAGMENT_K, packed::HALF_FRAGMENTS;
    Decoder decoders[SLABS];
    Sums partial = {};
    u32 columns[ROW_GROUPS][4];
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) decoders[slab] = Decoder(weights.scales[slab]);
#pragma unroll
    for (int number = 0; number < 2 * HALF_FRAGMENTS; number++) {
        const int half = number / HALF_FRAGMENTS;
        const bool ends_group = PROMOTION_K > 0 && (number + 1) * FRAGMENT_K % max(PROMOTION_K, 1) == 0;
        if (number == HALF_FRAGMENTS && !has_both_halves) {
#pragma unroll
            for (int slab = 0; slab < SLABS && PROMOTION_K > packed::HALF_K; slab++)
                promote(sums[slab], partial[slab], decoders[slab].row_scales(), block_scales, slab);
            break;
        }
        if (number % 2 == 0) activations.read_two_fragments(columns, number);
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            packed::Fragment rows;
            packed::decode<HAS_SMALL_SCALES>(decoders[slab], weights.codes[half][slab], half, number % HALF_FRAGMENTS,
                                             rows);
#pragma unroll
            for (int i = 0; i < ROW_GROUPS; i++)
                multiply((PROMOTION_K ? partial : sums)[slab][i], rows, columns[i][number % 2 * 2],
                         columns[i][number % 2 * 2 + 1]);
            if (ends_group) promote(sums[slab], partial[slab], decoders[slab].row_scales(), block_scales, slab);
        }
    }
}

DEVICE void share_sums(const Sums &sums, int rows) {
#pragma unroll
    for (int i = 0; i < SLABS * ROW_GROUPS * 4; i++) {
        const int slab = i / 4 % SLABS, group = i / 4 / SLABS, row = 8 * group + lane() % 4 * 2 + i % 2;
        if (row < rows)
            store_shared(sum_at(warp(), row, 16 * slab + i / 2 % 2 * 8 + lane() / 4), sums[slab][group][i % 4]);
    }
    __syncthreads();
}

// Sums a warp's steps from `first_step` on. It calls `meanwhile` once its first weights are on their way, and then
// waits for the previous kernel. L2 is where that kernel's writes land, so fetching into it is always safe.
template <class Callback>
DEVICE void sum_steps(Sums &sums, const Args &args, const Tile &part, int rows, int first_step, Callback meanwhile) {
    const int k = args.sides[2];
    const auto exists = [&](int step, int half = 0) { return step * packed::STEP_K + half * packed::HALF_K < k; };
    Weights weights(args, part, first_step);
    WeightStep held;
    if (PERSISTENT && !packed::HAS_STEP_SCALES) held = {}; // or ptxas keeps the last tile's, and spills
    const bool has_steps = exists(first_step), may_load = CONSTANT_B || WAITS_FIRST;
    if (has_steps && may_load) weights.fetch_next(held, exists(first_step, 1), true);
#pragma unroll 1
    for (int turn = may_load; turn <= args.prefetch_steps && exists(first_step + turn * TEAM); turn++)
        weights.prefetch(turn - may_load, exists(first_step + turn * TEAM, 1));
    meanwhile();
    wait_for_previous_kernel();
    if (args.release_early) let_next_kernel_start();
    if (has_steps && !may_load) weights.fetch_next(held, exists(first_step, 1), true);
    Activations activations(args, part, rows, first_step);
    if (has_steps) activations.start_copying_next();
#pragma unroll 1
    for (int step = first_step; exists(step);) {
        const BlockScales block_scales(args, part, step);
        wait_for_copies();
        __syncwarp();
        if (packed::has_small_scales(held.scales))
            sum_step<packed::HAS_SMALL_SCALE_PATH>(sums, held, activations, block_scales, exists(step, 1));
        else
            sum_step<false>(sums, held, activations, block_scales, exists(step, 1));
        __syncwarp();
        step += TEAM;
        if (!exists(step)) break;
        weights.fetch_next(held, exists(step, 1), false);
        activations.start_copying_next();
    }
}

// The whole block calls this. The tile's rows of A become those of `output` in D.
DEVICE void compute_tile(const Args &args, const Tile &tile, const Tile &output, int rows, Reduction &reduction) {
    const int first_step = blockIdx.x % SPLIT * PART_WARPS + u32(warp_uniform(warp())) / PARTS;
    const Vectors vectors = {args, tile};
    Sums sums = {};
    sum_steps(sums, args, part_of(args, tile), rows, first_step, [&] {
        if (own_row() < rows) vectors.prefetch(own_row(), own_column());
    });
    FourColumns columns(args, output, vectors, own_column());
    share_sums(sums, rows);
    reduction.add_up(rows, [&](int row, const RowSums &totals) { columns.finish(row, totals); });
    if (PERSISTENT) __syncthreads();
}

#endif
