// From packed words to an MMA's fragments, in registers. The prelude picks a decoder from to_16_bits.cuh or to_fp8.cuh.
// It lasts for one step of one slab:
//
//     Decoder(scales)                  decodes the lane's share of the scales
//     select(group, own)               takes one group's from the lane that has it, as that lane's number `own`
//     decode(words, fragment)          registers 0 and 2 are of the upper row, and 1 and 3 of the lower
//     decode_with_small_scales(...)    the same in fewer instructions, where HAS_SMALL_SCALE_PATH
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

// Two e8m0 codes as a pair of bf16. Code 0 is a subnormal, and code 255 turns from an infinity into NaN.
DEVICE u32 e8m0_pair(u32 codes) {
    const u32 pair = __vmaxu2(codes << 7, twice(0x0040));
    return fma_bf16(pair, 0, pair);
}

DEVICE u32 bytes_to_halves(u32 bytes) { return __byte_perm(bytes, 0, 0x4140); }

struct WithoutScales {
    WithoutScales() = default;
    DEVICE explicit WithoutScales(Scales) {}
    DEVICE void select(int, int) {}
    DEVICE float2 row_scales() const { return {1, 1}; }
};

struct AsStored : WithoutScales {
    using WithoutScales::WithoutScales;

    DEVICE void decode(const u32 *words, Fragment &fragment) const {
#pragma unroll
        for (int i = 0; i < 4; i++) fragment[i] = words[i];
    }
};

// ---- For the main loops

constexpr bool HAS_SMALL_SCALE_PATH =
    FRAGMENT_TYPE == BF16 && (WEIGHT_TYPE == INT4 ? !HAS_ZERO_POINTS : WEIGHT_SCALE_TYPE == E8M0);

constexpr int TWO_OR_MORE_BIT = 14; // of a bf16's magnitude

// Whether all of the warp's scales are small, as a real model's are: under 2 for INT4, and under 2^8 for MXFP4.
template <int SLABS> DEVICE bool has_small_scales(const Scales (&scales)[SLABS]) {
    u32 large = 0;
#pragma unroll
    for (const Scales &own : scales)
        large |= WEIGHT_TYPE == INT4 ? own.pairs & twice(1 << TWO_OR_MORE_BIT)
                                     : bytes_to_halves(own.pairs) + twice(0x100 - (127 + 8)) & twice(0x100);
    return HAS_SMALL_SCALE_PATH && __all_sync(~0u, large == 0);
}

// Decodes fragment `number` of a half. A step's fragments must come in the order of K.
template <bool HAS_SMALL_SCALES = false, class Decoder>
DEVICE void decode(Decoder &decoder, const u32 (&words)[HALF_WORDS], int half, int number, Fragment &fragment) {
    constexpr int GROUP_K = STEP_K / GROUPS;
    const int k = number * FRAGMENT_K;
    if (k % GROUP_K == 0) decoder.select((half * HALF_K + k) / GROUP_K, k / GROUP_K % OWN_GROUPS);
    if constexpr (HAS_SMALL_SCALES)
        decoder.decode_with_small_scales(words + number * FRAGMENT_WORDS, fragment);
    else
        decoder.decode(words + number * FRAGMENT_WORDS, fragment);
}

} // namespace packed

#endif
