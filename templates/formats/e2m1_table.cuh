// Decodes e2m1 to 16 bits in the order of K. One byte permutation looks up a byte for each of four codes.
#ifndef BSM_FORMATS_E2M1_TABLE_CUH
#define BSM_FORMATS_E2M1_TABLE_CUH

#include "types.cuh"

// The values come out too small by 2^DROP.
template <Type WIDE, int DROP> class E2m1Table {
    // Byte BYTE of the four values from code FIRST on, made negative.
    template <int BYTE, int FIRST> static DEVICE u32 bytes() {
        constexpr int BIAS = WIDE == FP16 ? 15 : 127, MANTISSA_BITS = WIDE == FP16 ? 10 : 7;
        u32 four = 0;
#pragma unroll
        for (int code = FIRST + 3; code >= FIRST; code--) {
            const u32 bits = code ? 2 * (BIAS - 1 - DROP) + (code == 1 ? 0 : code) << MANTISSA_BITS - 1 : 0;
            four = four << 8 | (0x8000 | bits) >> 8 * BYTE & 0xFF;
        }
        return four;
    }

    // A permutation takes only one constant. ptxas would fetch the other before each, if it knew that threadIdx.y is 0.
    const u32 low = bytes<0, 0>() + threadIdx.y, high = bytes<1, 0>() + threadIdx.y, marks = 0x40404040 + threadIdx.y;

  public:
    // Decodes the four codes in the low half of a word.
    DEVICE void look_up(u32 codes, u32 *pairs) const {
        const u32 magnitudes = codes & 0x7777, positives = permute_bytes(marks, marks, codes);
        const u32 highs = permute_bytes(high, bytes<1, 4>(), magnitudes) - 2 * positives;
        const u32 lows = WIDE == FP16 ? 0 : permute_bytes(low, bytes<0, 4>(), magnitudes);
        pairs[0] = __byte_perm(lows, highs, 0x5140), pairs[1] = __byte_perm(lows, highs, 0x7362);
    }
};

#endif
