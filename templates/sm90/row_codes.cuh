// A thread's codes of one row, from the ring. A step has four quarters, which each decode to its share of two wgmmas.
#ifndef BSM_SM90_ROW_CODES_CUH
#define BSM_SM90_ROW_CODES_CUH

#include "sm90/scale_loaders.cuh"

constexpr int BURST_QUARTERS = BURST / 2;

// Usually a thread takes one run for the whole step, and the columns have been put in the order that this gives to K.
template <class X, bool IN_ORDER> class RowCodes {
    using Source = typename X::Source;

    Source run;
    u32 codes_at, scales_at; // of the first slab, within a stage

  public:
    static constexpr bool MAY_BE_MODEST = Source::MAY_BE_MODEST;

    DEVICE RowCodes(const Args &args, const Tile &tile, u32 row) {
        const u32 swizzle = X::ROW_BYTES == LINE_BYTES ? row % 8 : 0;
        codes_at = row * X::ROW_BYTES + (lane() % 4 * Source::WORDS / 4 ^ swizzle) * 16;
        scales_at = Microscales::place_of(args, tile, row) + lane() % 4 * Source::SCALES;
        keep_in_register(codes_at);
        keep_in_register(scales_at);
    }

    DEVICE void read(const Ring &ring, int slab, int burst) {
        if (burst > 0) return;
#pragma unroll
        for (int i = 0; i < Source::WORDS; i += 4)
            run.set_words(i, load_shared_words(ring.tiles() + X::AT + slab * SLAB * X::ROW_BYTES + (codes_at ^ 4 * i)));
        run.scales = load_shared_bytes<Source::SCALES>(ring.microscales() + slab * Microscales::SLAB_BYTES + scales_at);
    }

    DEVICE void decode(int quarter, u32 (&pairs)[4]) const { run.decode(quarter, pairs); }

    DEVICE bool is_modest() const { return run.is_modest(); }
    DEVICE void decode_modest(int quarter, u32 (&pairs)[4]) const { run.template decode<true>(quarter, pairs); }
};

// Decodes e2m1 in its order, and too small by 2^DROP. One byte permutation looks up a byte for each of four codes.
template <int DROP> class E2m1Table {
    // Byte BYTE of the four values from code FIRST on, made negative.
    template <int BYTE, int FIRST> static DEVICE u32 bytes() {
        constexpr int BIAS = WIDE_TYPE == FP16 ? 15 : 127, MANTISSA_BITS = WIDE_TYPE == FP16 ? 10 : 7;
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
    // Of the codes in the low half of a word.
    DEVICE void look_up(u32 codes, u32 *pairs) const {
        const u32 magnitudes = codes & 0x7777, positives = permute_bytes(marks, marks, codes);
        const u32 highs = permute_bytes(high, bytes<1, 4>(), magnitudes) - 2 * positives;
        const u32 lows = WIDE_TYPE == FP16 ? 0 : permute_bytes(low, bytes<0, 4>(), magnitudes);
        pairs[0] = __byte_perm(lows, highs, 0x5140), pairs[1] = __byte_perm(lows, highs, 0x7362);
    }
};

// Where the columns come as they are, a quarter is a run, of which wgmma wants one byte from each word of FP4. That
// takes more instructions.
template <class X> class RowCodes<X, true> {
    using Source = typename X::Source;

    static constexpr bool IS_MX = MICROSCALE[X::SIDE] == E8M0;

    E2m1Table<(IS_MX ? 0 : 7)> table; // NVFP4 comes out as small as from Source::decode()
    Source runs[BURST_QUARTERS];
    u32 codes_at, scales_at;

    static DEVICE u32 factor_of(const Source &run, int half) {
        if constexpr (IS_MX) return twice(e8m0_to_bf16(run.scales));
        const u32 both = e4m3_to_fp16(run.scales);
        const u16 own = half ? half_of<1>(both) : half_of<0>(both);
        return WIDE_TYPE == FP16 ? pair_of(own, own) : pack_bf16(widen_fp16(own), widen_fp16(own));
    }

  public:
    static constexpr bool MAY_BE_MODEST = false;

    DEVICE RowCodes(const Args &args, const Tile &tile, u32 row)
        : codes_at(row * X::ROW_BYTES + row / 2 % 4 * 16), scales_at(Microscales::place_of(args, tile, row)) {
        keep_in_register(codes_at);
        keep_in_register(scales_at);
    }

    DEVICE void read(const Ring &ring, int slab, int burst) {
        const u32 codes = ring.tiles() + X::AT + slab * SLAB * X::ROW_BYTES;
        const u32 scales = ring.microscales() + slab * Microscales::SLAB_BYTES + scales_at;
#pragma unroll
        for (int i = 0, quarter = burst * BURST_QUARTERS; i < BURST_QUARTERS; i++, quarter++) {
            runs[i].set_words(0, load_shared_words(codes + (codes_at ^ 16 * quarter)));
            runs[i].scales = load_shared_bytes<Source::SCALES>(scales + quarter * Source::SCALES);
        }
    }

    DEVICE void decode(int quarter, u32 (&pairs)[4]) const {
        const Source &run = runs[quarter % BURST_QUARTERS];
#pragma unroll
        for (int i = 0; i < 4; i += 2)
            table.look_up(permute_bytes(run.words[i], run.words[i + 1], 0x40 + 0x11 * (lane() % 4)), pairs + i);
#pragma unroll
        for (int i = 0; i < 4; i++) pairs[i] = multiply_pairs<WIDE_TYPE>(pairs[i], factor_of(run, i / 2));
    }
};

#endif
