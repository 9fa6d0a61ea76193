// The decoders for weights beside FP8. A fragment has a word for each row, and the scales go on the sums.
#ifndef BSM_PACKED_TO_FP8_CUH
#define BSM_PACKED_TO_FP8_CUH

#include "packed/decoders.cuh"

namespace packed {

DEVICE float2 times(float factor, float2 scales) { return {factor * scales.x, factor * scales.y}; }

// The bytes from 0 to 16 are e4m3's multiples of 2^-9, so INT4 needs only its sign and magnitude. Without zero points
// it is packed in zigzag order, and a negative value has an odd code. Adding 129 to those gives a sign and twice the
// magnitude.
class ZigzagToE4m3 {
    u32 own_scales, scales;

  public:
    ZigzagToE4m3() = default;
    DEVICE explicit ZigzagToE4m3(Scales own) : own_scales(own.pairs) {}

    DEVICE void select(int group, int) { scales = from_owner(own_scales, group); }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 word = words[i % 2] >> i / 2 * 4;
            fragment[i] = (word & 0x0F0F0F0F) + (word & 0x01010101) * 129;
        }
    }

    DEVICE float2 row_scales() const { return times(0x1p8f, widen_pair<WEIGHT_SCALE_TYPE>(scales)); }
};

// For INT4 with zero points.
class Int4ToE4m3 {
    Scales own, selected;

  public:
    Int4ToE4m3() = default;
    DEVICE explicit Int4ToE4m3(Scales own) : own(own) {}

    DEVICE void select(int group, int) {
        selected = {from_owner(own.pairs, group), from_owner(own.zero_points, group), 0};
    }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 zero_points = (selected.zero_points >> i % 2 * 4 & 15) * 0x01010101;
            const u32 codes = words[i % 2] >> i / 2 * 4 & 0x0F0F0F0F;
            fragment[i] = select_bits<0x80808080>(zero_points + 0x7F7F7F7F - codes, __vabsdiffu4(codes, zero_points));
        }
    }

    DEVICE float2 row_scales() const { return times(0x1p9f, widen_pair<WEIGHT_SCALE_TYPE>(selected.pairs)); }
};

// A row's step gets its largest scale. Each block looks its magnitudes up in a table that holds the rest of its own.
class Mxfp4ToE5m2 {
    static constexpr u32 SPAN = 26; // the binades through which e5m2 can move e2m1's values

    Scales all;
    u32 largest, shifts;

    DEVICE u32 codes_of(int group) const {
        return __byte_perm(group < 2 ? all.pairs : all.later_pairs, 0, group % 2 ? 0x4342 : 0x4140);
    }

  public:
    Mxfp4ToE5m2() = default;
    DEVICE explicit Mxfp4ToE5m2(Scales all)
        : all(all), largest(__vmaxu2(__vmaxu2(codes_of(0), codes_of(1)), __vmaxu2(codes_of(2), codes_of(3)))) {}

    // A shift is the low byte of its half. The bias above it keeps one half from borrowing from the other.
    DEVICE void select(int group, int) {
        shifts = __viaddmax_u16x2(codes_of(group), twice(0x100 + SPAN) - largest, twice(0x100));
    }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const u32 shift = __byte_perm(shifts, 0, 0x4440 + 2 * row), magnitudes = words[row] & 0x77777777;
            const u32 small = 0x0A080400 + shift * 0x04040400, large = 0x12100E0C + shift * 0x04040404;
            fragment[row] = select_bits<0x80808080>(words[row], permute_bytes(small, large, magnitudes));
            const u32 later = __dp2a_lo(magnitudes, 0x100u, 0u); // a shift by 16 that spares the busy ALU pipe
            fragment[2 + row] = select_bits<0x80808080>(words[row] << 4, permute_bytes(small, large, later));
        }
    }

    DEVICE float2 row_scales() const { return times(0x1p-13f, widen_pair<BF16>(e8m0_pair(largest))); }
};

} // namespace packed

#endif
