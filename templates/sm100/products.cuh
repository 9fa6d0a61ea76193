// One step of K on tcgen05: its scales' way to tensor memory, and the descriptors of its four MMAs.
//
// B gives the 128 rows, which are tensor memory's lanes, and A the columns. The sums come first there, then B's scales
// and A's. Scales travel in atoms: the 512 bytes of the 128x4 layout, which fill four columns.
#ifndef BSM_SM100_PRODUCTS_CUH
#define BSM_SM100_PRODUCTS_CUH

#include "portable/loaders.cuh"

#include "arch/sm100.cuh"

constexpr int K_BLOCK_SCALES = K_BLOCK_SIZE / B::BLOCK_K; // and so the words of a row's scales in a step
constexpr int ATOM_BYTES = 512, ATOM_COLUMNS = 4;

template <class X> constexpr int ATOMS_DOWN = (X::EXTENT + 127) / 128;
template <class X> constexpr int FIRST_SCALE_COLUMN = X::SIDE ? A::EXTENT : A::EXTENT + K_BLOCK_SCALES *ATOM_COLUMNS;
static_assert(FIRST_SCALE_COLUMN<A> + K_BLOCK_SCALES * ATOMS_DOWN<A> * ATOM_COLUMNS <= TENSOR_COLUMNS);

// A scale that is no power of two becomes NaN rather than a near one.
DEVICE u32 e8m0_of(float scale) {
    const u32 bits = __float_as_uint(scale);
    return bits == 0x00400000 ? 0 : bits == 0 || bits & 0x807FFFFF ? 0xFF : bits >> 23;
}

// All threads turn a stage's scales, as they were copied, into atoms.
template <class X> DEVICE void make_atoms(const Args &args, const Tile &tile, u32 stage) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < X::EXTENT * K_BLOCK_SCALES; i += THREADS) {
        const u32 row = i % X::EXTENT, word = i / X::EXTENT;
        const u32 scales = BLOCK_SCALED
                               ? e8m0_of(BlockScales<X>::read(stage, row)) * 0x01010101
                               : Microscales<X>::template read<4>(args, tile, stage, row, 4 * word * X::BLOCK_K);
        constexpr int FIRST = ATOMS_AT[X::SIDE];
        const u32 at = FIRST + word * ATOMS_DOWN<X> * ATOM_BYTES + first_scale_of<TILED_128X4>(row, ATOM_BYTES);
        store_shared(stage + at, __uint_as_float(scales));
    }
}

// Of K-major lines in shared memory, which are swizzled if they have 128 bytes.
template <int LINE_BYTES> DEVICE u64 describe(u32 address) {
    constexpr u64 EIGHT_LINES = 8 * LINE_BYTES / 16, VERSION = 1, SWIZZLE = LINE_BYTES == 128 ? 2 : 0;
    return (address >> 4 & 0x3FFF) | EIGHT_LINES << 32 | VERSION << 46 | SWIZZLE << 61;
}

// `byte` says where in their words both operands' scales begin.
DEVICE u32 describe_mma(u32 byte) {
    constexpr u32 ROW_TYPE = B::ELEMENT != E4M3, COLUMN_TYPE = A::ELEMENT != E4M3; // e2m1's kinds number it 1, too
    constexpr u32 IS_E8M0 = B::SCALE != E4M3;
    return byte << 4 | ROW_TYPE << 7 | COLUMN_TYPE << 10 | A::EXTENT / 8 << 17 | IS_E8M0 << 23 | B::EXTENT / 16 << 24 |
           byte << 29;
}

template <class X> DEVICE void copy_atoms(u32 tensor, u32 stage) {
    constexpr int FIRST = ATOMS_AT[X::SIDE];
#pragma unroll
    for (int atom = 0; atom < K_BLOCK_SCALES * ATOMS_DOWN<X>; atom++)
        copy_to_tensor_memory(tensor + FIRST_SCALE_COLUMN<X> + atom * ATOM_COLUMNS,
                              describe<16>(stage + FIRST + atom * ATOM_BYTES));
}

// One thread calls this.
DEVICE void start_products(u32 tensor, u32 stage, bool accumulate) {
    copy_atoms<B>(tensor, stage);
    copy_atoms<A>(tensor, stage);
#pragma unroll
    for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
        const int word = k_block * K_BLOCK_SCALES / 4;
        tensor_mma<K_BLOCK_SCALES>(
            tensor, describe<128>(stage + B::AT + 32 * k_block), describe<128>(stage + A::AT + 32 * k_block),
            describe_mma(k_block * K_BLOCK_SCALES % 4), tensor + FIRST_SCALE_COLUMN<B> + word * ATOM_COLUMNS,
            tensor + FIRST_SCALE_COLUMN<A> + word * ATOMS_DOWN<A> * ATOM_COLUMNS, accumulate || k_block > 0);
    }
}

#endif
