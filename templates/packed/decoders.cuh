// From packed words to an MMA's fragments, in registers. A decoder lasts for one step of one slab:
//
//     Decoder(scales)                  decodes the lane's share of the scales
//     select(group, own)               takes one group's from the lane that has it, as that lane's number `own`
//     decode(words, fragment)          registers 0 and 2 are of the upper row, and 1 and 3 of the lower
//     row_scales()                     what the group's sums must still be multiplied by, if they are promoted
#ifndef BSM_PACKED_DECODERS_CUH
#define BSM_PACKED_DECODERS_CUH

#include "formats/pairs.cuh"
#include "packed/layout.cuh"

namespace packed {

using Fragment = u32[4];

DEVICE u32 from_owner(u32 value, int group) {
    return GROUPS > 1 ? __shfl_sync(~0u, value, group / OWN_GROUPS, 4) : value;
}

// One row's half of a pair, twice.
DEVICE u32 of_row(u32 pair, int row) {
    const u16 own = row ? half_of<1>(pair) : half_of<0>(pair);
    return pair_of(own, own);
}

// Two e8m0 codes as a pair of bf16. Code 0 is a subnormal, and code 255 turns from an infinity into NaN.
DEVICE u32 e8m0_pair(u32 codes) {
    const u32 pair = __vmaxu2(codes << 7, twice(0x0040));
    return add_pairs<BF16>(pair, multiply_bf16(pair, 0));
}

DEVICE u32 bytes_to_halves(u32 bytes) { return __byte_perm(bytes, 0, 0x4140); }

struct WithoutScales {
    WithoutScales() = default;
    DEVICE explicit WithoutScales(Scales) {}
    DEVICE void select(int, int) {}
    DEVICE float2 row_scales() const { return {1, 1}; }
};

// ---- To 16 bits

// A code that is put in the mantissa of a power of two adds itself to it. Taking off that power and the zero point is
// exact, so the weight is rounded once, as `dequantize` rounds it.
template <Type WIDE> class Int4To16 {
    // fp16's mantissa also holds the second nibble, which saves the lower row its shifts.
    static constexpr int LOWER_SHIFT = WIDE == FP16 ? 4 : 0;
    static constexpr u32 UPPER_POWER = WIDE == FP16 ? 0x6400 : 0x4300, LOWER_POWER = WIDE == FP16 ? 0x5400 : 0x4300;

    u32 own_scales, own_offsets, scales, offsets;

  public:
    Int4To16() = default;
    DEVICE explicit Int4To16(Scales own) : own_scales(own.pairs) {
        const u32 zero_points = (own.zero_points & 15) | (own.zero_points & 0xF0) << (12 + LOWER_SHIFT);
        own_offsets = zero_points | UPPER_POWER | LOWER_POWER << 16 | twice(0x8000);
    }

    DEVICE void select(int group, int) {
        scales = from_owner(own_scales, group);
        offsets = HAS_ZERO_POINTS ? from_owner(own_offsets, group) : own_offsets;
    }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 placed =
                i % 2 ? select_bits<0x000F000F << LOWER_SHIFT>(*words >> (4 * i - LOWER_SHIFT), twice(LOWER_POWER))
                      : select_bits<0x000F000F>(*words >> 4 * i, twice(UPPER_POWER));
            fragment[i] = multiply_pairs<WIDE>(add_pairs<WIDE>(placed, of_row(offsets, i % 2)), of_row(scales, i % 2));
        }
    }

    DEVICE float2 row_scales() const { return {1, 1}; }
};

// A word's bits are so scattered that eight instructions put its four pairs of e2m1 where bf16 has its sign and its
// lowest exponents. Thanks to subnormals, every code is then 2^126 too small. In fp16's place, it is 2^14 too small.
template <Type WIDE> DEVICE u32 place_scattered(u32 word, int pair) {
    const u32 moved = pair == 0   ? word
                      : pair == 3 ? (word & 0x001B001B) * 0x1084
                                  : __funnelshift_l(word, word, 7 + 3 * pair);
    const u32 placed = moved & 0x81C081C0;
    return WIDE == BF16 ? placed : placed + (moved & 0x01C001C0) * 7;
}

// The weights come out 2^7 too small, and alpha makes up for it. With that, every scale's factor fits in either type.
template <Type WIDE> class Nvfp4To16 {
    u32 own_factors[OWN_GROUPS], factors;

  public:
    Nvfp4To16() = default;
    DEVICE explicit Nvfp4To16(Scales own) {
#pragma unroll
        for (int i = 0; i < OWN_GROUPS; i++) {
            const u32 scales = e4m3_to_wide<WIDE>(i ? half_of<1>(own.pairs) : half_of<0>(own.pairs));
            own_factors[i] = multiply_pairs<WIDE>(scales, twice(WIDE == BF16 ? 0x7B00 : 0x5800)); // 2^119 or 2^7
        }
    }

    DEVICE void select(int group, int own) { factors = from_owner(own_factors[own], group); }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++)
            fragment[i] = multiply_pairs<WIDE>(place_scattered<WIDE>(*words, i), of_row(factors, i % 2));
    }

    DEVICE float2 row_scales() const { return {1, 1}; }
};

// fp16 lacks the range of MX, so beside it the scales go on the sums.
template <Type WIDE> class Mxfp4To16 {
    u32 own_scales, scales;

  public:
    Mxfp4To16() = default;
    DEVICE explicit Mxfp4To16(Scales own) : own_scales(e8m0_pair(bytes_to_halves(own.pairs))) {}

    DEVICE void select(int group, int) { scales = from_owner(own_scales, group); }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            fragment[i] = multiply_pairs<WIDE>(place_scattered<WIDE>(*words, i), twice(WIDE == BF16 ? 0x7E80 : 0x7400));
            if constexpr (WIDE == BF16) fragment[i] = multiply_bf16(fragment[i], of_row(scales, i % 2));
        }
    }

    DEVICE float2 row_scales() const { return widen_pair<BF16>(scales); }
};

template <Type WIDE> struct Fp8To16 : WithoutScales {
    using WithoutScales::WithoutScales;

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++)
            fragment[i] = e4m3_to_wide<WIDE>(i % 2 ? half_of<1>(words[i / 2]) : half_of<0>(words[i / 2]));
    }
};

// ---- To FP8. A fragment has a word for each row, and the scales go on the sums.

// The bytes from 0 to 15 are e4m3's multiples of 2^-9, so a code less its zero point needs only its sign and magnitude.
class Int4ToE4m3 {
    Scales own, selected;

  public:
    Int4ToE4m3() = default;
    DEVICE explicit Int4ToE4m3(Scales own) : own(own) {}

    DEVICE void select(int group, int) {
        selected = {from_owner(own.pairs, group),
                    HAS_ZERO_POINTS ? from_owner(own.zero_points, group) : own.zero_points, 0};
    }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 zero_points = (selected.zero_points >> i % 2 * 4 & 15) * 0x01010101;
            const u32 codes = words[i % 2] >> i / 2 * 4 & 0x0F0F0F0F;
            fragment[i] = select_bits<0x80808080>(zero_points + 0x7F7F7F7F - codes, __vabsdiffu4(codes, zero_points));
        }
    }

    DEVICE float2 row_scales() const {
        const float2 scales = widen_pair<WEIGHT_SCALE_TYPE>(selected.pairs);
        return {0x1p9f * scales.x, 0x1p9f * scales.y};
    }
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
            fragment[2 + row] = select_bits<0x80808080>(words[row] << 4, permute_bytes(small, large, magnitudes >> 16));
        }
    }

    DEVICE float2 row_scales() const {
        const float2 scales = widen_pair<BF16>(e8m0_pair(largest));
        return {0x1p-13f * scales.x, 0x1p-13f * scales.y};
    }
};

struct AsStored : WithoutScales {
    using WithoutScales::WithoutScales;

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) fragment[i] = words[i];
    }
};

// Decodes fragment `number` of a half. A step's fragments must come in the order of K.
template <class Decoder>
DEVICE void decode(Decoder &decoder, const u32 (&words)[HALF_WORDS], int half, int number, Fragment &fragment) {
    constexpr int GROUP_K = STEP_K / GROUPS;
    const int k = number * FRAGMENT_K;
    if (k % GROUP_K == 0) decoder.select((half * HALF_K + k) / GROUP_K, k / GROUP_K % OWN_GROUPS);
    decoder.decode(words + number * FRAGMENT_WORDS, fragment);
}

} // namespace packed

#endif
