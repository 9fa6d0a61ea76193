// A warp's steps of packed weights.
#ifndef BSM_STREAMING_PACKED_WEIGHTS_CUH
#define BSM_STREAMING_PACKED_WEIGHTS_CUH

#include "streaming/warps.cuh"

// Running pointers keep ptxas from working out each address anew.
class Weights {
    const u8 *codes, *scales;
    u32 strip_lane; // the lane's number, counted on over the strip's slabs
    u64 policy;

  public:
    DEVICE Weights(const Args &args, const Tile &tile, int first_step) : policy(args.weight_policy) {
        const bsm_view &b = args.operands[1];
        const u32 row = tile.first[1],
                  slab = PART_ROWS < packed::STRIP_ROWS ? row % packed::STRIP_ROWS / packed::SLAB_ROWS : 0;
        const u8 *strip =
            static_cast<const u8 *>(b.data) + tile.group * b.group_stride + row / packed::STRIP_ROWS * b.row_stride;
        const u8 *step = strip + packed::FIRST_STEP_AT + first_step * packed::STEP_BYTES;
        codes = step + slab * packed::SLAB_BYTES + 16 * lane();
        scales = packed::HAS_STEP_SCALES ? step + packed::HALF_BYTES : strip;
        strip_lane = 32 * slab + lane();
    }

    // The scales of whole rows come only with the first step.
    DEVICE void fetch_next(WeightStep &into, bool has_both_halves, bool is_first) {
#pragma unroll
        for (int slab = 0; slab < SLABS && (packed::HAS_STEP_SCALES || is_first); slab++)
            into.scales[slab] =
                packed::Scales::of(packed::InGlobalMemory{scales, policy}, slab, strip_lane, has_both_halves);
        const u8 *from = codes;
#pragma unroll
        for (int half = 0; half < 2; half++, from += has_both_halves ? packed::SECOND_HALF_AT : 0) {
#pragma unroll
            for (int word = 0; word < SLABS * packed::HALF_WORDS; word += 4)
                load_unit_once(&into.codes[half][word / packed::HALF_WORDS][word % packed::HALF_WORDS],
                               from + word / 4 * packed::LOAD_BYTES, policy);
        }
        codes += TEAM * packed::STEP_BYTES;
        scales += packed::HAS_STEP_SCALES * TEAM * packed::STEP_BYTES;
    }

    // Starts to bring a step into L2: the next, or one so many turns later.
    DEVICE void prefetch(int turns, bool has_both_halves) const {
        if (strip_lane == 0)
            prefetch_bulk(codes + turns * TEAM * packed::STEP_BYTES, packed::STEP_BYTES / (has_both_halves ? 1 : 2));
    }

    // The two fragments of A that go with two of ours. `unit_at(row, unit)` is where 16 bytes of theirs lie.
    template <class Place> static DEVICE void read_partners(u32 (&fragments)[4], Place unit_at) {
        load_matrices<false>(fragments, unit_at(lane() % 8, lane() / 8));
    }
};

#endif
