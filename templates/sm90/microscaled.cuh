// Microscaled operands as the caller holds them, for the main loops and prepasses that decode them.
#ifndef BSM_SM90_MICROSCALED_CUH
#define BSM_SM90_MICROSCALED_CUH

#include "formats/chunks.cuh"
#include "sm90/operands.cuh"

template <class X> using ChunkOf = Chunk<SOURCE_TYPE[X::SIDE], MICROSCALE[X::SIDE], WIDE_TYPE>;
template <class X> constexpr Layout SCALE_LAYOUT_OF = SCALE_LAYOUT[X::SIDE];

template <class X> DEVICE u32 stored_row(u32 row) { return X::SIDE == 1 && B_IS_SHUFFLED ? shuffled(row) : row; }

// Decodes a warp's chunks, four for each of eight rows, into two boxes of swizzled lines. K is left in the order in
// which a thread's own chunk feeds wgmma from registers.
template <class Source> DEVICE void stage_chunks(const Source &chunk, u32 first_line, u32 box_bytes) {
#pragma unroll
    for (int i = 0; i < 4 * Source::TERMS; i++) {
        u32 pairs[4];
        chunk.decode(i % 4, pairs, i / 4);
        const u32 row = lane() % 8, unit = i % 2 * 4 + lane() / 8;
        store_matrices<false>(first_line + i / 2 * box_bytes + row * LINE_BYTES + (unit ^ row) * 16, pairs[0], pairs[1],
                              pairs[2], pairs[3]);
    }
}

#endif
