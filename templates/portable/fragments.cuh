// A warp's share of one chunk of K, in registers, and its product.
//
// A chunk is the 32 bytes of one MMA. With WIDEN, FP8 becomes fp16 on the way to two MMAs. With DECODE a chunk is a run
// of 32 elements, and each lane of a quad decodes eight of them.
#ifndef BSM_PORTABLE_FRAGMENTS_CUH
#define BSM_PORTABLE_FRAGMENTS_CUH

#include "portable/loaders.cuh"

template <class X> class Fragment {
    static constexpr int WORDS = DECODE ? X::BITS / 4 : 2;

    // ldmatrix brings both halves of two octets, in the order in which the MMA takes its registers.
    static DEVICE u32 octet_of(u32 matrix) { return X::SIDE ? matrix % 2 : matrix / 2 % X::OCTETS; }
    static DEVICE u32 half_of(u32 matrix) { return X::SIDE ? matrix / 2 : matrix % 2; }

    DEVICE void load_halves(u32 stage, u32 k) {
        constexpr int MATRICES = X::OCTETS > 1 ? 4 : 2;
        const u32 row = first_row_of_warp<X>() + 8 * octet_of(lane() / 8), half = k / X::UNIT + half_of(lane() / 8);
#pragma unroll
        for (int octet = 0; octet < X::OCTETS; octet += 2) {
            const u32 at = X::IS_K_MAJOR ? X::unit_at(row + lane() % 8, half) + 8 * octet * X::LINE_BYTES
                                         : X::unit_at(lane() % 8, row / 8 + octet) + 8 * half * X::LINE_BYTES;
            u32 matrices[MATRICES];
            load_matrices<!X::IS_K_MAJOR>(matrices, stage + at);
#pragma unroll
            for (int i = 0; i < MATRICES; i++) words[octet + octet_of(i)][half_of(i)] = matrices[i];
        }
    }

    DEVICE void load_eighths(u32 stage, u32 k) {
        const u32 byte = lane() % 4 * X::BITS;
        const u32 first = stage + X::unit_at(first_row_of_warp<X>() + lane() / 4, k / X::UNIT + byte / 16) + byte % 16;
#pragma unroll
        for (int octet = 0; octet < X::OCTETS; octet++) {
            const u32 at = first + 8 * octet * X::LINE_BYTES;
            u32 *to = words[octet];
            if constexpr (WORDS == 1) {
                to[0] = load_shared_bytes<4>(at);
            } else if constexpr (WORDS == 2) {
                const uint2 two = load_shared_word_pair(at);
                to[0] = two.x, to[1] = two.y;
            } else {
                const uint4 four = load_shared_words(at);
                to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
            }
        }
    }

    // To decode, a lane needs the scale of its own eighth. The block-scaled MMA wants all of the chunk's, and takes
    // those of a slab's second octet from the odd lanes.
    DEVICE void load_scales(const Args &args, const Tile &tile, u32 stage, u32 k) {
        constexpr bool BY_SLABS = !DECODE && X::SIDE == 1;
        constexpr int BYTES = DECODE ? 1 : CHUNK_K / X::BLOCK_K;
        const u32 row = first_row_of_warp<X>() + lane() / 4 + (BY_SLABS ? lane() % 2 * 8 : 0);
        if (DECODE) k += lane() % 4 * 8;
#pragma unroll
        for (int octet = 0; octet < X::OCTETS; octet += 1 + BY_SLABS)
            scales[octet] = Microscales<X>::template read<BYTES>(args, tile, stage, row + 8 * octet, k);
    }

  public:
    u32 words[X::OCTETS][WORDS], scales[X::OCTETS];

    DEVICE void load(const Args &args, const Tile &tile, u32 stage, int chunk) {
        const u32 k = slice_of_warp() * STEP_K + chunk * CHUNK_K;
        if constexpr (DECODE) load_eighths(stage, k);
        if constexpr (!DECODE) load_halves(stage, k);
        if constexpr (X::IS_MICROSCALED) load_scales(args, tile, stage, k);
    }

    DEVICE void widen(int octet, u32 (&pairs)[4], int term = 0) const {
        if constexpr (DECODE) {
            typename X::Source run;
#pragma unroll
            for (int i = 0; i < WORDS; i++) run.words[i] = words[octet][i];
            run.scales = X::IS_MICROSCALED ? scales[octet] : 0;
            run.decode(0, pairs, term);
        } else {
#pragma unroll
            for (int p = 0; p < 4; p++) pairs[p] = fp8_to_fp16<X::ELEMENT>(words[octet][p / 2] >> p % 2 * 16);
        }
    }
};

class Chunk {
    Fragment<A> a;
    Fragment<B> b;

    DEVICE void multiply_widened(Accumulator &sum) const {
        constexpr int TERMS = DECODE ? A::Source::TERMS : 1;
        u32 columns[TERMS][A::OCTETS][4];
#pragma unroll
        for (int i = 0; i < TERMS * A::OCTETS; i++) a.widen(i / TERMS, columns[i % TERMS][i / TERMS], i % TERMS);
#pragma unroll
        for (int slab = 0; slab < sum.SLABS; slab++) {
            u32 upper[4], lower[4];
            b.widen(2 * slab, upper);
            b.widen(2 * slab + 1, lower);
#pragma unroll
            for (int i = 0; i < 2 * TERMS * A::OCTETS; i++) {
                const int octet = i % A::OCTETS, p = i / A::OCTETS % 2 * 2;
                const u32 *column = columns[i / A::OCTETS / 2][octet];
                warp_mma<WIDE_TYPE, WIDE_TYPE>(sum.values[slab][octet],
                                               {upper[p], lower[p], upper[p + 1], lower[p + 1]},
                                               {column[p], column[p + 1]});
            }
        }
    }

    template <class Rows, class Columns>
    static DEVICE void multiply_as_stored(const Fragment<Rows> &b, const Fragment<Columns> &a, Accumulator &sum) {
#pragma unroll
        for (int i = 0; i < sum.SLABS * A::OCTETS; i++) {
            const int slab = i / A::OCTETS, octet = i % A::OCTETS;
            const u32 *upper = b.words[2 * slab], *lower = b.words[2 * slab + 1];
            const u32 rows[] = {upper[0], lower[0], upper[1], lower[1]};
            if constexpr (Rows::IS_MICROSCALED)
                block_scaled_mma<Rows::ELEMENT, Columns::ELEMENT, Rows::SCALE>(
                    sum.values[slab][octet], rows, a.words[octet], b.scales[2 * slab], a.scales[octet]);
            else
                warp_mma<Rows::ELEMENT, Columns::ELEMENT>(sum.values[slab][octet], rows, a.words[octet]);
        }
    }

  public:
    DEVICE void load(const Args &args, const Tile &tile, u32 stage, int chunk) {
        a.load(args, tile, stage, chunk);
        b.load(args, tile, stage, chunk);
    }

    DEVICE void multiply(Accumulator &sum) const {
        if constexpr (DECODE || WIDEN)
            multiply_widened(sum);
        else
            multiply_as_stored(b, a, sum);
    }
};

#endif
