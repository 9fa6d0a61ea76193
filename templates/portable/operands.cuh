// What the prelude's constants mean for A, for B and for the warps.
//
// mma.sync multiplies 16 rows by 8 columns. B always gives the rows, so a tile may have as few as 8 rows of A. A stage
// holds one step of K for each of SLICES sets of warps, and a warp takes its step in four K blocks.
#ifndef BSM_PORTABLE_OPERANDS_CUH
#define BSM_PORTABLE_OPERANDS_CUH

#include "prelude.cuh"

#include "arch/mma_sync.cuh"
#include "arch/sm120.cuh"
#include "formats/chunks.cuh"
#include "portable/scheduler.cuh"

constexpr int THREADS = 32 * WARPS[0] * WARPS[1] * SLICES;
constexpr bool BLOCK_SCALED = HAS_BLOCK_SCALES[1];
constexpr int K_BLOCKS = 4, K_BLOCK_SIZE = STEP_K / K_BLOCKS, STAGE_K = STEP_K * SLICES;

template <int WHICH> struct Operand {
    static constexpr int SIDE = WHICH, EXTENT = TILE[SIDE];
    static constexpr int ROW_GROUPS = EXTENT / WARPS[SIDE] / 8; // a warp's rows, in eights
    static constexpr Type ELEMENT = TYPE[SIDE];
    static constexpr int BITS = BITS_OF<ELEMENT>, UNIT = 128 / BITS; // the elements in 16 bytes

    // A stage holds lines that run the way they do in global memory.
    static constexpr bool IS_K_MAJOR = K_MAJOR[SIDE];
    static constexpr int LINES = IS_K_MAJOR ? EXTENT : STAGE_K, UNITS = (IS_K_MAJOR ? STAGE_K : EXTENT) / UNIT;
    static constexpr int LINE_BYTES = 16 * UNITS, AT = ELEMENTS_AT[SIDE];

    // Units trade places within 128 bytes, so that the lines that are read together lie in different banks.
    static DEVICE u32 unit_at(u32 line, u32 unit) {
        constexpr int WIDTH = UNITS < 8 ? UNITS : 8, READ_TOGETHER = DECODE ? BITS / 4 : 1;
        return AT + line * LINE_BYTES + 16 * (unit ^ line / (8 / WIDTH) * READ_TOGETHER % WIDTH);
    }

    static DEVICE u32 stored_row(u32 row) { return SIDE == 1 && B_IS_SHUFFLED ? shuffled(row) : row; }

    static constexpr Type SCALE = MICROSCALE[SIDE];
    static constexpr bool IS_MICROSCALED = SCALE != FP32;
    static constexpr Layout SCALES_LAYOUT = SCALE_LAYOUT[SIDE];
    static constexpr int BLOCK_ROWS = SCALE_ROWS[SIDE], GRANULE = SCALE_GRANULE[SIDE],
                         BLOCK_K = SCALE == E4M3 ? 16 : 32;
    static constexpr int SCALES_AT = STEP_SCALES_AT[SIDE];
    using Source = Chunk<ELEMENT, SCALE, WIDE_TYPE>;
};

using A = Operand<0>;
using B = Operand<1>;

// This warp's place in the tile.
template <class X> DEVICE u32 first_row_of_warp() {
    constexpr int BELOW = X::SIDE ? WARPS[0] : 1, COUNT = WARPS[X::SIDE];
    return threadIdx.x / 32 / BELOW % COUNT * 8 * X::ROW_GROUPS;
}
DEVICE u32 slice_of_warp() { return threadIdx.x / (THREADS / SLICES) % SLICES; }

// A thread's share of a tile. A row block is two row groups of B.
struct Accumulator {
    static constexpr int ROW_BLOCKS = B::ROW_GROUPS / 2;

    float values[ROW_BLOCKS][A::ROW_GROUPS][4];

    // Calls visit(row block, row group, i) for each value.
    template <class Visit> static DEVICE void for_each(Visit visit) {
#pragma unroll
        for (int i = 0; i < ROW_BLOCKS * A::ROW_GROUPS * 4; i++)
            visit(i / 4 / A::ROW_GROUPS, i / 4 % A::ROW_GROUPS, i % 4);
    }

    // Within the tile.
    static DEVICE u32 m_of(int row_group, int i) {
        return first_row_of_warp<A>() + lane() % 4 * 2 + 8 * row_group + i % 2;
    }
    static DEVICE u32 n_of(int row_block, int i) {
        return first_row_of_warp<B>() + lane() / 4 + 16 * row_block + i / 2 * 8;
    }
};

#endif
