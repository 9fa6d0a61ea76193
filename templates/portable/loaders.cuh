// From global memory to a stage. All threads copy, and what lies past an end arrives as zeros.
#ifndef BSM_PORTABLE_LOADERS_CUH
#define BSM_PORTABLE_LOADERS_CUH

#include "portable/operands.cuh"

// A thread takes the same unit of every PASS-th line.
template <class X> class Elements {
    static constexpr int PASS = THREADS / X::UNITS;
    static constexpr int ALONG = X::IS_K_MAJOR ? 2 : X::SIDE, ACROSS = X::IS_K_MAJOR ? X::SIDE : 2; // the lines

    static DEVICE i64 bytes_of(i64 elements) { return X::BITS == 4 ? elements >> 1 : elements * (X::BITS / 8); }

    // Elements `begin` to `end` of a unit, one by one.
    static DEVICE void copy_elements(u32 to, const u8 *from, int begin, int end) {
        u32 words[4] = {};
#pragma unroll
        for (int i = 0; i < X::UNIT; i++) {
            if (i < begin || i >= end) continue;
            const u32 element = X::BITS == 16 ? reinterpret_cast<const u16 *>(from)[i] : from[i];
            words[i * X::BITS / 32] |= element << i * X::BITS % 32;
        }
        store_shared4(to, words);
    }

  public:
    static DEVICE void copy(const Args &args, const Tile &tile, int k, u32 stage) {
        const u32 line = threadIdx.x / X::UNITS, unit = threadIdx.x % X::UNITS;
        if (PASS > X::LINES && line >= X::LINES) return;
        const int across = X::IS_K_MAJOR ? row_at<X::SIDE>(args, tile, line) : k + line;
        const int along = X::IS_K_MAJOR ? k + unit * X::UNIT : row_at<X::SIDE>(args, tile, unit * X::UNIT);
        const bsm_view &matrix = args.operands[X::SIDE];
        const i64 pitch = bytes_of(X::IS_K_MAJOR ? matrix.row_stride : matrix.column_stride);
        const u8 *from = static_cast<const u8 *>(matrix.data) + bytes_of(tile.group * matrix.group_stride) +
                         X::stored_row(across) * pitch + bytes_of(along);

        // What precedes a group does no harm along M or N, where it reaches only sums that are not stored.
        const int begin = RAGGED_DIM == DIM_K && X::IS_K_MAJOR ? tile.begin - along : 0;
        const int first_line = RAGGED_DIM == DIM_K && !X::IS_K_MAJOR ? tile.begin - across : 0;
        const int end = max(0, min(tile.end_along(args, ALONG) - along, X::UNIT));
        const int lines = tile.end_along(args, ACROSS) - across;

        // The shuffle permutes a row's bits, so it can be taken of each term of a sum whose terms share none.
        const auto gap = [&](int below) { // between the gates and the ups, if that lies before a later line
            return X::IS_K_MAJOR && IS_IN_HALVES<X::SIDE> ? row_at<X::SIDE>(args, tile, line + below) - across - below
                                                          : 0;
        };
        const auto source = [&](int below) {
            if (GATHER > 0 && X::SIDE == 0 && below < lines)
                return from + (i64(source_row<0>(args, across + below)) - across) * pitch;
            return from + (i64(X::stored_row(below)) + gap(below)) * pitch;
        };
        const auto count = [&](int below) { return below >= first_line && below + gap(below) < lines ? end : 0; };
        const bool is_cut_short = X::BITS > 4 && end % X::UNIT; // the rest of it may lie past the allocation
        if (UNALIGNED || begin > 0 || is_cut_short) {
#pragma unroll 1
            for (int below = 0; below < X::LINES; below += PASS)
                copy_elements(stage + X::unit_at(line + below, unit), source(below), begin, count(below));
        } else {
#pragma unroll
            for (int below = 0; below < X::LINES; below += PASS)
                copy_unit_async(stage + X::unit_at(line + below, unit), source(below), count(below) > 0);
        }
    }
};

// fp32 scales, one for each step and each granule: a range of rows that never straddles two blocks.
template <class X> class BlockScales {
    static constexpr int BLOCKS = X::EXTENT / X::GRANULE, COUNT = BLOCKS * SLICES;

  public:
    static DEVICE void copy(const Args &args, const Tile &tile, int k, u32 stage) {
        const bsm_view &scales = args.scales[X::SIDE];
        const float *first = static_cast<const float *>(scales.data) + tile.group * scales.group_stride;
#pragma unroll
        for (int pass = 0; pass < COUNT; pass += THREADS) {
            const u32 i = pass + threadIdx.x;
            const u32 row = row_at<X::SIDE>(args, tile, i % BLOCKS * X::GRANULE), step = u32(k) / STEP_K + i / BLOCKS;
            const bool exists = row < tile.end_along(args, X::SIDE) && step * STEP_K < args.sides[2];
            const u32 block = (exists ? source_row<X::SIDE>(args, row) : row) / X::BLOCK_ROWS;
            if (i < COUNT)
                copy_async(stage + X::SCALES_AT + 4 * i,
                           first + block * scales.row_stride + step * scales.column_stride, 4 * exists);
        }
    }

    static DEVICE float read(u32 stage, u32 row) {
        return load_shared(stage + X::SCALES_AT + 4 * (slice_of_warp() * BLOCKS + row / X::GRANULE));
    }
};

// One-byte scales, which are copied in aligned words. A linear row may start inside a word, and so takes one more.
template <class X> class Microscales {
    static constexpr bool IS_LINEAR = X::SCALES_LAYOUT == ROW_MAJOR;
    static constexpr int WORDS = STAGE_K / X::BLOCK_K / 4 + IS_LINEAR, COUNT = X::EXTENT * WORDS;

    static DEVICE i64 start_of(const Args &args, const Tile &tile, u32 row) {
        const bsm_view &scales = args.scales[X::SIDE];
        return tile.group * scales.group_stride +
               first_scale_of<X::SCALES_LAYOUT>(X::stored_row(row_at<X::SIDE>(args, tile, row)), scales.row_stride);
    }

  public:
    static DEVICE void copy(const Args &args, const Tile &tile, int k, u32 stage) {
#pragma unroll 1
        for (u32 i = threadIdx.x; i < COUNT; i += THREADS) {
            const u32 row = i / WORDS, word = u32(k) / (4 * X::BLOCK_K) + i % WORDS;
            const i64 start = start_of(args, tile, row);
            const int skew = IS_LINEAR ? start & 3 : 0, left = u32(args.sides[2]) / X::BLOCK_K + skew - 4 * word;
            const bool exists = row_at<X::SIDE>(args, tile, row) < tile.end_along(args, X::SIDE);
            const u8 *from = static_cast<const u8 *>(args.scales[X::SIDE].data) + start - skew +
                             i64(word) * SCALE_WORD_STRIDE<X::SCALES_LAYOUT>;
            if (IS_LINEAR && exists && left > 0 && left < 4)
                store_shared(stage + X::SCALES_AT + 4 * i, gather_word(from, left));
            else
                copy_async(stage + X::SCALES_AT + 4 * i, from, exists ? max(0, min(left, 4)) : 0);
        }
    }

    // Those of a row from the stage's element `k` on.
    template <int BYTES> static DEVICE u32 read(const Args &args, const Tile &tile, u32 stage, u32 row, u32 k) {
        const u32 at = stage + X::SCALES_AT + 4 * WORDS * row + k / X::BLOCK_K;
        if constexpr (!IS_LINEAR) return load_shared_bytes<BYTES>(at);
        constexpr int PIECE = BYTES > 1 && X::SCALE == E4M3 ? 2 : 1; // NVFP4's strides are even
        const u32 skew = start_of(args, tile, row) & 3;
        u32 scales = 0;
#pragma unroll
        for (int i = 0; i < BYTES; i += PIECE) scales |= load_shared_bytes<PIECE>(at + skew + i) << 8 * i;
        return scales;
    }
};

template <class X> DEVICE void copy_operand(const Args &args, const Tile &tile, int k, u32 stage) {
    Elements<X>::copy(args, tile, k, stage);
    if constexpr (BLOCK_SCALED) BlockScales<X>::copy(args, tile, k, stage);
    if constexpr (X::IS_MICROSCALED) Microscales<X>::copy(args, tile, k, stage);
}

// Each call makes one group of copies, even past the end of K, so that a wait can count them.
DEVICE void fill_stage(const Args &args, const Tile &tile, int k, u32 stage) {
    if (k < tile.end_along(args, 2)) {
        copy_operand<B>(args, tile, k, stage);
        copy_operand<A>(args, tile, k, stage);
    }
    commit_copies();
}

#endif
