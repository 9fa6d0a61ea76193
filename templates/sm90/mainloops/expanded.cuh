// The main loop for packed 4-bit weights beside many rows of FP8. Decoding in the GEMM would be repeated for each tile
// of rows, and would hold up the tensor cores. So a prepass decodes the weights once, to the same FP8 codes and scales,
// and the GEMM is that of FP8 with a scale for each 128 of a row.
#ifndef BSM_SM90_MAINLOOPS_EXPANDED_CUH
#define BSM_SM90_MAINLOOPS_EXPANDED_CUH

#include "packed/decoders.cuh"
#include "sm90/mainloops/promote.cuh"
#include "sm90/prepass.cuh"

static_assert(PROMOTION_K == packed::STEP_K && packed::HALF_WORDS == 4);

// One step of one strip, which a warp expands. Each slab passes through shared memory, and leaves in whole lines.
class StripStep {
    static constexpr int SLABS = packed::STRIP_ROWS / packed::SLAB_ROWS;

    const u32 strip, step;
    u32 codes[SLABS][2][packed::HALF_WORDS];
    packed::Scales scales[SLABS];

    static DEVICE u32 unit_at(u32 lines, u32 row, u32 unit) { return lines + row * LINE_BYTES + (unit ^ row % 8) * 16; }

  public:
    static constexpr u32 SHARED_BYTES = packed::SLAB_ROWS * LINE_BYTES;

    // A missing half meets zeros of A. The first half takes its place.
    DEVICE StripStep(const bsm_prepass_args &args, u32 number) : strip(number / args.steps), step(number % args.steps) {
        const bsm_view &b = args.operands[B::SIDE].elements;
        const u8 *of_strip = static_cast<const u8 *>(b.data) + strip * b.row_stride;
        const u8 *first_half = of_strip + packed::FIRST_STEP_AT + step * packed::STEP_BYTES;
        const bool has_both_halves = step * packed::STEP_K + packed::HALF_K < args.k;
        const packed::InGlobalMemory of_scales = {packed::HAS_STEP_SCALES ? first_half + packed::HALF_BYTES : of_strip,
                                                  BSM_EVICT_NORMAL};
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const u8 *own = first_half + slab * packed::SLAB_BYTES + 16 * lane();
            scales[slab] = packed::Scales::of(of_scales, slab, lane(), has_both_halves);
            load_unit_once(codes[slab][0], own, BSM_EVICT_FIRST);
            load_unit_once(codes[slab][1], own + has_both_halves * packed::SECOND_HALF_AT, BSM_EVICT_FIRST);
        }
    }

    DEVICE void store(const bsm_prepass_args &args, u32 lines) const {
        const bsm_expansion &b = args.operands[B::SIDE];
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const u64 first_row = strip * packed::STRIP_ROWS + slab * packed::SLAB_ROWS;
            Decoder decoder(scales[slab]);
#pragma unroll
            for (int i = 0; i < 2 * packed::HALF_FRAGMENTS; i++) {
                const int half = i / packed::HALF_FRAGMENTS;
                packed::Fragment f;
                packed::decode(decoder, codes[slab][half], half, i % packed::HALF_FRAGMENTS, f);
                store_matrices<false>(unit_at(lines, lane() % 16, 2 * i + lane() / 16), f[0], f[1], f[2], f[3]);
            }
            const float2 of_rows = decoder.row_scales();
            if (lane() % 4 < 2)
                b.row_scales[u64(step) * b.rows + first_row + lane() % 2 * 8 + lane() / 4] =
                    lane() % 2 ? of_rows.y : of_rows.x;
            __syncwarp();
#pragma unroll
            for (int i = 0; i < packed::SLAB_ROWS; i += 4) {
                const u32 row = i + lane() / 8, unit = lane() % 8;
                static_cast<uint4 *>(b.expanded)[((first_row + row) * args.steps + step) * 8 + unit] =
                    load_shared_words(unit_at(lines, row, unit));
            }
            __syncwarp();
        }
    }
};

extern "C" __global__
__launch_bounds__(BSM_PREPASS_THREADS) void blocksmith_expand(const __grid_constant__ bsm_prepass_args args) {
    follow_previous_kernel(args);
    in_own_warps<B>(args, [&](u32 warp, u32 warps) {
        const u32 count = args.operands[B::SIDE].rows / packed::STRIP_ROWS * args.steps;
        for (u32 number = warp; number < count; number += warps)
            StripStep(args, number).store(args, shared_base() + threadIdx.x / 32 * StripStep::SHARED_BYTES);
    });
}

#endif
