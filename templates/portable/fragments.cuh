// A warp's share of one K block of K, in registers, and its product.
//
// A K block is the 32 bytes of one MMA. With WIDEN, FP8 becomes fp16 on the way to two MMAs. With DECODE a K block is a
// chunk of 32 elements, and each lane of a quad decodes eight of them.
#ifndef BSM_PORTABLE_FRAGMENTS_CUH
#define BSM_PORTABLE_FRAGMENTS_CUH

#include "portable/loaders.cuh"

template <class X> class Fragment {
    static constexpr int WORDS = DECODE ? X::BITS / 4 : 2;

    // ldmatrix brings both halves of two row groups, in the order in which the MMA takes its registers.
    static DEVICE u32 octet_of(u32 matrix) { return X::SIDE ? matrix % 2 : matrix / 2 % X::ROW_GROUPS; }
    static DEVICE u32 half_of(u32 matrix) { return X::SIDE ? matrix / 2 : matrix % 2; }

    DEVICE void load_halves(u32 stage, u32 k) {
        constexpr int MATRICES = X::ROW_GROUPS > 1 ? 4 : 2;
        const u32 row = first_row_of_warp<X>() + 8 * octet_of(lane() / 8), half = k / X::UNIT + half_of(lane() / 8);
#pragma unroll
        for (int row_group = 0; row_group < X::ROW_GROUPS; row_group += 2) {
            const u32 at = X::IS_K_MAJOR ? X::unit_at(row + lane() % 8, half) + 8 * row_group * X::LINE_BYTES
                                         : X::unit_at(lane() % 8, row / 8 + row_group) + 8 * half * X::LINE_BYTES;
            u32 matrices[MATRICES];
            load_matrices<!X::IS_K_MAJOR>(matrices, stage + at);
#pragma unroll
            for (int i = 0; i < MATRICES; i++) words[row_group + octet_of(i)][half_of(i)] = matrices[i];
        }
    }

    DEVICE void load_eighths(u32 stage, u32 k) {
        const u32 byte = lane() % 4 * X::BITS;
        const u32 first = stage + X::unit_at(first_row_of_warp<X>() + lane() / 4, k / X::UNIT + byte / 16) + byte % 16;
#pragma unroll
        for (int row_group = 0; row_group < X::ROW_GROUPS; row_group++) {
            const u32 at = first + 8 * row_group * X::LINE_BYTES;
            u32 *to = words[row_group];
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

    // To decode, a lane needs the scale of its own eighth. The block-scaled MMA wants all of the K block's, and takes
    // those of a row block's second row group from the odd lanes.
    DEVICE void load_scales(const Args &args, const Tile &tile, u32 stage, u32 k) {
        constexpr bool BY_SLABS = !DECODE && X::SIDE == 1;
        constexpr int BYTES = DECODE ? 1 : K_BLOCK_SIZE / X::BLOCK_K;
        const u32 row = first_row_of_warp<X>() + lane() / 4 + (BY_SLABS ? lane() % 2 * 8 : 0);
        if (DECODE) k += lane() % 4 * 8;
#pragma unroll
        for (int row_group = 0; row_group < X::ROW_GROUPS; row_group += 1 + BY_SLABS)
            scales[row_group] = Microscales<X>::template read<BYTES>(args, tile, stage, row + 8 * row_group, k);
    }

  public:
    u32 words[X::ROW_GROUPS][WORDS], scales[X::ROW_GROUPS];

    DEVICE void load(const Args &args, const Tile &tile, u32 stage, int k_block) {
        const u32 k = slice_of_warp() * STEP_K + k_block * K_BLOCK_SIZE;
        if constexpr (DECODE) load_eighths(stage, k);
        if constexpr (!DECODE) load_halves(stage, k);
        if constexpr (X::IS_MICROSCALED) load_scales(args, tile, stage, k);
    }

    DEVICE void widen(int row_group, u32 (&pairs)[4], int term = 0) const {
        if constexpr (DECODE) {
            typename X::Source chunk;
#pragma unroll
            for (int i = 0; i < WORDS; i++) chunk.words[i] = words[row_group][i];
            chunk.scales = X::IS_MICROSCALED ? scales[row_group] : 0;
            chunk.decode(0, pairs, term);
        } else {
#pragma unroll
            for (int p = 0; p < 4; p++) pairs[p] = fp8_to_fp16<X::ELEMENT>(words[row_group][p / 2] >> p % 2 * 16);
        }
    }
};

class KBlock {
    Fragment<A> a;
    Fragment<B> b;

    DEVICE void multiply_widened(Accumulator &sum) const {
        constexpr int TERMS = DECODE ? A::Source::TERMS : 1;
        u32 columns[TERMS][A::ROW_GROUPS][4];
#pragma unroll
        for (int i = 0; i < TERMS * A::ROW_GROUPS; i++) a.widen(i / TERMS, columns[i % TERMS][i / TERMS], i % TERMS);
#pragma unroll
        for (int row_block = 0; row_block < sum.ROW_BLOCKS; row_block++) {
            u32 upper[4], lower[4];
            b.widen(2 * row_block, upper);
            b.widen(2 * row_block + 1, lower);
#pragma unroll
            for (int i = 0; i < 2 * TERMS * A::ROW_GROUPS; i++) {
                const int row_group = i % A::ROW_GROUPS, p = i / A::ROW_GROUPS % 2 * 2;
                const u32 *column = columns[i / A::ROW_GROUPS / 2][row_group];
                warp_mma<WIDE_TYPE, WIDE_TYPE>(sum.values[row_block][row_group],
                                               {upper[p], lower[p], upper[p + 1], lower[p + 1]},
                                               {column[p], column[p + 1]});
            }
        }
    }

    template <class Rows, class Columns>
    static DEVICE void multiply_as_stored(const Fragment<Rows> &b, const Fragment<Columns> &a, Accumulator &sum) {
#pragma unroll
        for (int i = 0; i < sum.ROW_BLOCKS * A::ROW_GROUPS; i++) {
            const int row_block = i / A::ROW_GROUPS, row_group = i % A::ROW_GROUPS;
            const u32 *upper = b.words[2 * row_block], *lower = b.words[2 * row_block + 1];
            const u32 rows[] = {upper[0], lower[0], upper[1], lower[1]};
            if constexpr (Rows::IS_MICROSCALED)
                block_scaled_mma<Rows::ELEMENT, Columns::ELEMENT, Rows::SCALE>(
                    sum.values[row_block][row_group], rows, a.words[row_group], b.scales[2 * row_block],
                    a.scales[row_group]);
            else
                warp_mma<Rows::ELEMENT, Columns::ELEMENT>(sum.values[row_block][row_group], rows, a.words[row_group]);
        }
    }

  public:
    DEVICE void load(const Args &args, const Tile &tile, u32 stage, int k_block) {
        a.load(args, tile, stage, k_block);
        b.load(args, tile, stage, k_block);
    }

    DEVICE void multiply(Accumulator &sum) const {
        if constexpr (DECODE || WIDEN)
            multiply_widened(sum);
        else
            multiply_as_stored(b, a, sum);
    }
};

#endif
