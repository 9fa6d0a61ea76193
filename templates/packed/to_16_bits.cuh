// The decoders for weights beside activations of 16 bits.
#ifndef BSM_PACKED_TO_16_BITS_CUH
#define BSM_PACKED_TO_16_BITS_CUH

#include "packed/decoders.cuh"

namespace packed {

// One row's half of a pair, twice.
DEVICE u32 of_row(u32 pair, int row) {
    const u16 own = row ? half_of<1>(pair) : half_of<0>(pair);
    return pair_of(own, own);
}

// Each nibble keeps its place within the low byte of its half.
DEVICE u32 nibbles_to_halves(u32 byte) { return (byte & 0x0F) | (byte & 0xF0) << 16; }

// A code that is put in the mantissa of a power of two adds itself to it. Taking off that power and the zero point is
// exact, so the weight is rounded once, as `dequantize` rounds it.
class Int4ToFp16 {
    static constexpr u32 POWERS = 0x54006400; // 2^10 for the upper row's nibble, and 2^6 for the lower's

    u32 own_scales, own_offsets, scales, offsets;

  public:
    Int4ToFp16() = default;
    DEVICE explicit Int4ToFp16(Scales own)
        : own_scales(own.pairs), own_offsets(nibbles_to_halves(own.zero_points) | POWERS | twice(0x8000)) {}

    DEVICE void select(int group, int) {
        scales = from_owner(own_scales, group);
        offsets = HAS_ZERO_POINTS ? from_owner(own_offsets, group) : own_offsets;
    }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 word = *words >> i / 2 * 8;
            const u32 placed = i % 2 ? select_bits<0x00F000F0>(word, twice(POWERS >> 16))
                                     : select_bits<0x000F000F>(word, twice(POWERS & 0xFFFF));
            fragment[i] = multiply_fp16(add_fp16(placed, of_row(offsets, i % 2)), of_row(scales, i % 2));
        }
    }

    DEVICE float2 row_scales() const { return {1, 1}; }
};

// bf16's mantissa is too short for that. But its low byte counts in steps of 2^-133, so a nibble is a number where it
// lies. One exact FMA raises it and takes off the zero point. The weights come out 2^6 too small, and alpha makes up
// for it.
//
// With a zero point of 8 and a scale under 2, that FMA's constants can take the scale as well, and stay exact.
class Int4ToBf16 {
    static constexpr u32 POWERS = 0x7D007F00; // 2^127 for the upper row's nibble, and 2^123 for the lower's

    u32 own_scales, own_offsets, scales, offsets;

    static DEVICE void raise(u32 word, u32 factors, u32 terms, Fragment &fragment) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 codes = word >> i / 2 * 8 & twice(i % 2 ? 0xF0 : 0x0F);
            fragment[i] = fma_bf16(codes, of_row(factors, i % 2), of_row(terms, i % 2));
        }
    }

    DEVICE void raise_and_scale(u32 word, u32 small_scales, Fragment &fragment) const {
        raise(word, multiply_bf16(small_scales, POWERS), multiply_bf16(small_scales, offsets), fragment);
    }

  public:
    Int4ToBf16() = default;
    DEVICE explicit Int4ToBf16(Scales own)
        : own_scales(own.pairs),
          own_offsets(multiply_bf16(nibbles_to_halves(own.zero_points), POWERS | twice(0x8000))) {}

    DEVICE void select(int group, int) {
        scales = from_owner(own_scales, group);
        offsets = HAS_ZERO_POINTS ? from_owner(own_offsets, group) : twice(0xBE00); // -8 / 2^6
    }

    // A small scale goes into the FMA here too, so that a weight underflows alike whatever its neighbours' scales are.
    DEVICE void decode(const u32 *words, Fragment &fragment) const {
        u32 pending_scales = scales;
        if constexpr (HAS_SMALL_SCALE_PATH) {
            const u32 is_large = (scales >> TWO_OR_MORE_BIT & twice(1)) * 0xFFFF, ones = twice(0x3F80);
            raise_and_scale(*words, ones & is_large | scales & ~is_large, fragment);
            pending_scales = scales & is_large | ones & ~is_large;
        } else {
            raise(*words, POWERS, offsets, fragment);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) fragment[i] = multiply_bf16(fragment[i], of_row(pending_scales, i % 2));
    }

    DEVICE void decode_with_small_scales(const u32 *words, Fragment &fragment) const {
        raise_and_scale(*words, scales, fragment);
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

// A factor is a scale times 2^120, so these weights come out 2^6 too small as well. Past a scale of 2^7 the factor is
// no number, but its bits still hold the scale's code.
class Mxfp4ToBf16 {
    static constexpr u32 RAISED = 120 << 7;

    u32 own_factors, factors;

  public:
    Mxfp4ToBf16() = default;
    DEVICE explicit Mxfp4ToBf16(Scales own) : own_factors(bytes_to_halves(own.pairs) * 128 + twice(RAISED)) {}

    DEVICE void select(int group, int) { factors = from_owner(own_factors, group); }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
        const u32 scales = e8m0_pair((factors - twice(RAISED)) >> 7);
#pragma unroll
        for (int i = 0; i < 4; i++)
            fragment[i] =
                multiply_bf16(multiply_bf16(place_scattered<BF16>(*words, i), twice(0x7B80)), of_row(scales, i % 2));
    }

    DEVICE void decode_with_small_scales(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++)
            fragment[i] = multiply_bf16(place_scattered<BF16>(*words, i), of_row(factors, i % 2));
    }

    DEVICE float2 row_scales() const { return {1, 1}; }
};

// fp16 lacks the range of MX, so beside it the scales go on the sums.
class Mxfp4ToFp16 {
    u32 own_scales, scales;

  public:
    Mxfp4ToFp16() = default;
    DEVICE explicit Mxfp4ToFp16(Scales own) : own_scales(e8m0_pair(bytes_to_halves(own.pairs))) {}

    DEVICE void select(int group, int) { scales = from_owner(own_scales, group); }

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) fragment[i] = multiply_fp16(place_scattered<FP16>(*words, i), twice(0x7400));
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

} // namespace packed

#endif
