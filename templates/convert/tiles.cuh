// How a conversion's threads share out a matrix. A thread holds a few vectors, each VECTOR_SIZE neighbours in one row,
// and starts all their loads before it uses any.
#ifndef BSM_CONVERT_TILES_CUH
#define BSM_CONVERT_TILES_CUH

#include "arch/sm90.cuh"
#include "arch/streaming.cuh"
#include "convert/args.h"
#include "types.cuh"

#include "prelude.cuh"

#include "formats/quantization.cuh"

constexpr int VECTORS = TILE_ROWS * TILE_COLUMNS / VECTOR_SIZE / THREADS;

// The threads that lie side by side. A thread's vectors go down the tile, or along its one row if that has one
// scale or a norm.
constexpr int LANES = ALONG_ROWS ? THREADS / TILE_ROWS : TILE_COLUMNS / VECTOR_SIZE;

struct Place {
    u32 row, column;

    DEVICE Place of_vector(int vector) const {
        return ALONG_ROWS ? Place{row, column + vector * LANES * VECTOR_SIZE}
                          : Place{row + vector * (THREADS / LANES), column};
    }
    template <bool IS_SHUFFLED> DEVICE Place stored() const { return {IS_SHUFFLED ? shuffled(row) : row, column}; }
};

// Of this thread's first vector.
DEVICE Place place_in(const bsm_convert_args &args, u32 tile) {
    const u32 down = u64(tile) * args.tiles_across.multiplier >> args.tiles_across.shift;
    const u32 across = tile - down * args.tiles_across.value, thread = threadIdx.x % THREADS;
    return {down * TILE_ROWS + thread / LANES, across * TILE_COLUMNS + thread % LANES * VECTOR_SIZE};
}

DEVICE int *destinations() { return reinterpret_cast<int *>(shared_memory() + BSM_CONVERT_SHARED_BYTES); }

// Calls use(place) for each place in D that this one of A goes to. Only dispatch.cu makes copies.
template <class Use> DEVICE void for_each_destination(Place at, Use use) {
    if constexpr (COPIES == 0) use(at.stored<D_SHUFFLED>());
#pragma unroll
    for (int copy = 0; copy < COPIES; copy++)
        if (const int row = destinations()[copy]; row >= 0) use(Place{u32(row), at.column});
}

DEVICE bool is_inside(const bsm_convert_args &args, Place at) { return at.row < args.rows && at.column < args.columns; }

DEVICE void follow_previous_kernel(const bsm_convert_args &args) {
    wait_for_previous_kernel();
    if (args.release_early) let_next_kernel_start();
}

// A block's side of 0 spans the whole matrix.
DEVICE Place block_of(Place at) {
    return {BLOCK_ROWS ? at.row / BLOCK_ROWS : 0, BLOCK_COLUMNS ? at.column / BLOCK_COLUMNS : 0};
}

// ---- Elements

// What lies outside the matrix is loaded as zero, and is not stored.
template <Type TYPE> struct Vector {
    static constexpr int BITS = BITS_OF<TYPE>, WORDS = VECTOR_SIZE * BITS / 32, ACCESS_WORDS = WORDS < 4 ? WORDS : 4;
    using Unit = typename Unsigned<BITS>::Type; // for a vector that is unaligned or cut short
    static constexpr int UNIT_BITS = 8 * sizeof(Unit), PER_WORD = 32 / UNIT_BITS;

    u32 words[WORDS];

    DEVICE static Unit *address(const bsm_view &matrix, Place at) {
        return static_cast<Unit *>(matrix.data) + (u64(at.row * matrix.row_stride + at.column) >> (BITS == 4));
    }
    DEVICE static bool has_unit(const bsm_convert_args &args, Place at, int unit) {
        return at.column + unit * UNIT_BITS / BITS < args.columns;
    }

    DEVICE void load(const bsm_convert_args &args, Place at) {
        load(args, at, address(args.a, at.stored<A_SHUFFLED>()));
    }

    DEVICE void load(const bsm_convert_args &args, Place at, const Unit *from) {
        *this = {};
        if (!is_inside(args, at)) return;
        if (A_ALIGNED && (WHOLE_VECTORS || at.column + VECTOR_SIZE <= args.columns)) {
#pragma unroll
            for (int w = 0; w < WORDS; w += ACCESS_WORDS)
                load_global<ACCESS_WORDS>(words + w, from + w * PER_WORD, args.a_policy);
        } else {
#pragma unroll
            for (int u = 0; u < WORDS * PER_WORD; u++)
                if (has_unit(args, at, u)) words[u / PER_WORD] |= u32(from[u]) << u % PER_WORD * UNIT_BITS;
        }
    }

    DEVICE void store(const bsm_convert_args &args, Place at) const {
        if (is_inside(args, at)) for_each_destination(at, [&](Place to) { store(args, at, address(args.d, to)); });
    }

    DEVICE void store(const bsm_convert_args &args, Place at, Unit *to) const {
        if (D_ALIGNED && (WHOLE_VECTORS || at.column + VECTOR_SIZE <= args.columns)) {
#pragma unroll
            for (int w = 0; w < WORDS; w += ACCESS_WORDS)
                store_global<ACCESS_WORDS>(to + w * PER_WORD, words + w, args.d_policy);
        } else {
#pragma unroll
            for (int u = 0; u < WORDS * PER_WORD; u++)
                if (has_unit(args, at, u)) to[u] = Unit(words[u / PER_WORD] >> u % PER_WORD * UNIT_BITS);
        }
    }

    DEVICE float operator[](int i) const {
        const u32 word = words[i * BITS / 32], bits = word >> i * BITS % 32;
        if constexpr (TYPE == BF16) return __uint_as_float(i % 2 ? word & 0xFFFF0000 : word << 16);
        if constexpr (TYPE == FP16) return widen_fp16(bits);
        if constexpr (TYPE == E4M3) return widen_fp16(e4m3_to_fp16(word >> i / 2 % 2 * 16) >> i % 2 * 16);
        if constexpr (TYPE == E5M2) return widen_fp16(bits << 8);
        // In fp32's lowest exponents, subnormals included, every code of e2m1 is too small by the same factor.
        if constexpr (TYPE == E2M1) return __uint_as_float(int(bits << 28) >> 6 & 0x81C00000) * 0x1p126f;
        return __uint_as_float(word);
    }
};

using Tile = Vector<UNQUANTIZED_TYPE>[VECTORS];

#endif
