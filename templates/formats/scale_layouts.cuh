// Where microscales lie. Four that follow each other along K share an aligned word in both tiled layouts.
#ifndef BSM_SCALE_LAYOUTS_CUH
#define BSM_SCALE_LAYOUTS_CUH

#include "types.cuh"

template <Layout LAYOUT> constexpr bool IS_TILED = LAYOUT == TILED_128X4 || LAYOUT == TILED_8X4;

// From one word of a row's scales to the next.
template <Layout LAYOUT> constexpr int SCALE_WORD_STRIDE = LAYOUT == TILED_128X4 ? 512 : LAYOUT == TILED_8X4 ? 32 : 4;

// `stride` spans a row, or a row of tiles.
template <Layout LAYOUT> DEVICE i64 first_scale_of(u32 row, i64 stride) {
    if constexpr (LAYOUT == TILED_128X4) return row / 128 * stride + (row % 32 * 16 + row / 32 % 4 * 4);
    if constexpr (LAYOUT == TILED_8X4) return row / 8 * stride + row % 8 * 4;
    return row * stride;
}

template <Layout LAYOUT> DEVICE i64 scale_past_first(u32 column) {
    return LAYOUT == ROW_MAJOR ? column : i64(column / 4) * SCALE_WORD_STRIDE<LAYOUT> + column % 4;
}

// The first `count` scales of a word, and zeros. A buffer's last word may lie partly outside it, where no copy may
// point.
DEVICE float gather_word(const u8 *from, int count) {
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < count) word |= u32(from[i]) << 8 * i;
    return __uint_as_float(word);
}

// Where TensorRT-LLM's shuffle puts a row of weights, and its scales.
DEVICE u32 shuffled(u32 row) { return row / 32 * 32 + row % 4 * 8 + row % 32 / 4; }

#endif
