// A warp's steps of weights that lie in rows. It has the interface of packed_weights.cuh.
//
// A lane loads 16 neighbouring bytes of a row, where an MMA would give it four bytes in each 16. The order of K is
// free, so the lane reads A in the same way, and nothing is shuffled.
#ifndef BSM_STREAMING_ROW_WEIGHTS_CUH
#define BSM_STREAMING_ROW_WEIGHTS_CUH

#include "streaming/warps.cuh"

class Weights {
    static constexpr int HALF_BYTES = packed::HALF_K * packed::BITS / 8, STEP_BYTES = 2 * HALF_BYTES;

    const u8 *own; // this lane's unit of the next step, in its first row
    i64 stride;    // of eight rows
    u64 policy;

  public:
    DEVICE Weights(const Args &args, const Tile &tile, int first_step)
        : stride(args.operands[1].row_stride * packed::BITS), policy(args.weight_policy) {
        const bsm_view &b = args.operands[1];
        const i64 row = tile.group * b.group_stride + (tile.first[1] + lane() / 4) * b.row_stride;
        own = static_cast<const u8 *>(b.data) + row * (packed::BITS / 8) + first_step * STEP_BYTES + lane() % 4 * 16;
    }

    DEVICE void fetch_next(WeightStep &into, bool has_both_halves, bool) {
#pragma unroll
        for (int eight = 0; eight < 2 * SLABS; eight++) {
#pragma unroll
            for (int at = 0; at < STEP_BYTES; at += 64) {
                u32 unit[4];
                load_unit_once(unit, own + eight * stride + (has_both_halves ? at : at % HALF_BYTES), policy);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    into.codes[at / HALF_BYTES][eight / 2][at % HALF_BYTES / 8 + 2 * i + eight % 2] = unit[i];
            }
        }
        own += TEAM * STEP_BYTES;
    }

    DEVICE void prefetch(int turns, bool has_both_halves) const {
#pragma unroll
        for (int at = 0; at < STEP_BYTES; at += 128) // a lane asks for a line
#pragma unroll
            for (int first = 0; first < 2 * SLABS; first += 4)
                if (const int eight = first + lane() % 4; eight < 2 * SLABS && (at == 0 || has_both_halves))
                    prefetch_into_l2(own + eight * stride + turns * TEAM * STEP_BYTES + at);
    }

    template <class Place> static DEVICE void read_partners(u32 (&fragments)[4], Place unit_at) {
        const float4 unit = load_shared4(unit_at(lane() / 4, lane() % 4));
        fragments[0] = __float_as_uint(unit.x), fragments[1] = __float_as_uint(unit.y);
        fragments[2] = __float_as_uint(unit.z), fragments[3] = __float_as_uint(unit.w);
    }
};

#endif
