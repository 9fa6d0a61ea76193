// Microscaled operands, decoded exactly to 16 bits in registers.
//
// The unit is a chunk: 32 elements along K of one row, which is one block of MX or two of NVFP4. Each eight of them
// come out as the pairs (0, 4), (1, 5), (2, 6) and (3, 7), which takes the fewest instructions. A sum over K does not
// care, so long as both operands are in that order.
#ifndef BSM_FORMATS_CHUNKS_CUH
#define BSM_FORMATS_CHUNKS_CUH

#include "args.h"
#include "formats/pairs.cuh"
#include "formats/scale_layouts.cuh"

constexpr int CHUNK_SIZE = 32;

// Hopper cannot convert e2m1, so its bits are moved to where a wider type has its sign and its lowest exponents.
// Thanks to subnormals every code is then too small by the same factor: 2^14 in fp16, and 2^126 in bf16.
template <Type WIDE> DEVICE void place_e2m1(u32 codes, u32 (&pairs)[4]) {
    if constexpr (WIDE == FP16) {
        const u32 even = select_bits<0x80808080>(codes << 4, codes << 1);
        const u32 odd = select_bits<0x80808080>(codes, codes >> 3);
#pragma unroll
        for (int p = 0; p < 4; p++) pairs[p] = (p % 2 ? odd : even) << (p < 2 ? 8 : 0) & 0x8E008E00;
    } else { // one multiplication makes both shifted copies
#pragma unroll
        for (int p = 0; p < 4; p++)
            pairs[p] = (codes >> p / 2 * 8 & 0x000F000F << p % 2 * 4) * (0x1040 >> p % 2 * 4) & 0x81C081C0;
    }
}

// Code 0 is a subnormal, and code 255 a NaN.
DEVICE u32 e8m0_to_bf16(u32 code) { return code << 7 | (code - 1 < 254 ? 0 : 0x40); }

// SCALE is E4M3 for NVFP4 and E8M0 for MX. A 16-bit operand has none, and is only put in order.
template <Type TYPE, Type SCALE, Type WIDE> struct Chunk {
    static constexpr int WORDS = BITS_OF<TYPE>, SCALES = SCALE == E4M3 ? 2 : SCALE == E8M0 ? 1 : 0;
    // Beside MX, which needs bf16's range, an fp16 value becomes the sum of two.
    static constexpr int TERMS = TYPE == FP16 && WIDE == BF16 ? 2 : 1;

    static_assert(TYPE == E2M1 || TYPE == E4M3 || TYPE == E5M2 || TYPE == BF16 || TYPE == FP16, "it needs a decoder");

    u32 words[WORDS], scales;

    // An MXFP4 scale of at most 1, as a weight's usually is, makes one factor with the 2^126.
    static constexpr bool HAS_SMALL_SCALE_PATH = TYPE == E2M1 && SCALE == E8M0;
    DEVICE bool has_scale_at_most_one() const { return scales <= 127; }

    DEVICE void set_words(int first, const uint4 &four) {
        words[first] = four.x, words[first + 1] = four.y, words[first + 2] = four.z, words[first + 3] = four.w;
    }

    // The 16-byte units in a number of elements that fills them.
    static DEVICE i64 units_in(i64 elements) { return elements >> (WORDS == 4 ? 5 : WORDS == 8 ? 4 : 3); }

    // Where chunk `number` of a row lies in global memory.
    static DEVICE const uint4 *elements_at(const bsm_view &view, u32 group, u32 row, u32 number) {
        return static_cast<const uint4 *>(view.data) + units_in(group * view.group_stride + row * view.row_stride) +
               i64(number) * (WORDS / 4);
    }

    template <Layout LAYOUT> static DEVICE const u8 *scales_at(const bsm_view &view, u32 group, u32 row, u32 number) {
        return static_cast<const u8 *>(view.data) + group * view.group_stride +
               first_scale_of<LAYOUT>(row, view.row_stride) + scale_past_first<LAYOUT>(number * SCALES);
    }

    // A chunk that does not exist becomes zeros.
    DEVICE void load(const uint4 *elements, const u8 *scale, bool exists) {
#pragma unroll
        for (int i = 0; i < WORDS; i += 4) set_words(i, exists ? elements[i / 4] : uint4{});
        scales = !exists || SCALES == 0 ? 0 : SCALES == 2 ? *reinterpret_cast<const u16 *>(scale) : *scale;
    }

    // NVFP4 comes out 2^7 too small: with that, the factor of every scale fits in either type.
    DEVICE u32 factor(int eighth) const {
        if constexpr (SCALE == E8M0) return twice(e8m0_to_bf16(scales));
        const u32 both = e4m3_to_fp16(scales);
        if constexpr (WIDE == FP16) {
            const u32 raised = multiply_fp16(both, twice(0x5800));
            const u16 own = eighth < 2 ? half_of<0>(raised) : half_of<1>(raised);
            return pair_of(own, own);
        }
        const float one = widen_fp16(both >> eighth / 2 * 16) * 0x1p119f;
        return pack_bf16(one, one);
    }

    template <bool SCALE_AT_MOST_ONE = false> DEVICE void decode(int eighth, u32 (&pairs)[4], int term = 0) const {
        const u32 *from = words + eighth * WORDS / 4;
        if constexpr (TYPE == E2M1) place_e2m1<WIDE>(*from, pairs);
#pragma unroll
        for (int p = 0; p < 4; p++) {
            u32 &pair = pairs[p];
            if constexpr (WORDS == 16) pair = __byte_perm(from[p / 2], from[2 + p / 2], p % 2 ? 0x7632 : 0x5410);
            if constexpr (WORDS == 8)
                pair = fp8_to_fp16<TYPE>(__byte_perm(from[0], from[1], p < 2 ? 0x5140 : 0x7362) >> p % 2 * 16);
            if constexpr (WORDS == 8 || TERMS > 1) {
                const float low = widen_fp16(pair), high = widen_fp16(pair >> 16);
                pair = pack_bf16(low, high);
                if (term)
                    pair = pack_bf16(low - __uint_as_float(pair << 16), high - __uint_as_float(pair & 0xFFFF0000));
            }
            if constexpr (HAS_SMALL_SCALE_PATH)
                pair = multiply_bf16(pair, twice((SCALE_AT_MOST_ONE ? scales : 127) + 126 << 7));
            if constexpr (SCALES > 0 && !SCALE_AT_MOST_ONE) pair = multiply_pairs<WIDE>(pair, factor(eighth));
        }
    }
};

#endif
