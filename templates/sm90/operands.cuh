// What the prelude's constants mean for A, for B and for the threads.
//
// wgmma multiplies slabs of 64 "rows" by a multiple of 8 "columns". A gives the rows, unless SWAP makes it give the
// columns, which suits a small M. A step is 128 bytes of K: one swizzled line of shared memory for each row. With
// DECODE_ROWS it is 128 elements instead: packed codes for the rows, and two lines for the columns.
#ifndef BSM_SM90_OPERANDS_CUH
#define BSM_SM90_OPERANDS_CUH

#include "arch/sm90.cuh"
#include "formats/chunks.cuh"
#include "prelude.cuh"
#include "sm90/args.h"

using Args = bsm_launch_args;

constexpr int LINE_BYTES = 128, SLAB = 64;

template <int WHICH> struct Operand {
    static constexpr int SIDE = WHICH;
    static constexpr int EXTENT = TILE[SIDE];
    static constexpr int ELEMENT_BYTES = BITS_OF<TYPE[SIDE]> == 16 ? 2 : 1; // to TMA, a pair of e2m1 is one element
    static constexpr int ROW_BYTES = STEP_BYTES[SIDE], STEP_K = ROW_BYTES / ELEMENT_BYTES;
    static constexpr bool IS_K_MAJOR = K_MAJOR[SIDE];
    static constexpr int AT = SIDE * TILE[0] * STEP_BYTES[0]; // within a stage
    static constexpr int SHARERS = CLUSTER[1 - SIDE];         // blocks that need the same tile of it

    static constexpr Scaling SCALED = SCALING[SIDE];
    static constexpr int BLOCK_ROWS = SCALE_ROWS[SIDE];
    // Tiles may straddle scale blocks, so a stage holds a scale for each granule: a run of rows that never does.
    static constexpr int GRANULE = SCALE_GRANULE[SIDE];
    static constexpr int SCALES_AT = STEP_SCALES_AT[SIDE]; // within a stage's notes
    static constexpr int VECTOR_AT = TILE_SCALES_AT[SIDE]; // within a team's vectors

    // As the caller holds it, where either operand is microscaled.
    using Source = Run<SOURCE_TYPE[SIDE], MICROSCALE[SIDE], WIDE_TYPE>;
    static constexpr Layout SCALES_LIE = SCALE_LAYOUT[SIDE];
    static DEVICE u32 stored_row(u32 row) { return SIDE == 1 && B_IS_SHUFFLED ? shuffled(row) : row; }
};

using A = Operand<0>;
using B = Operand<1>;
using Rows = Operand<SWAP>;
using Columns = Operand<!SWAP>;

constexpr int PATCH_BLOCKS = CLUSTER[0] * CLUSTER[1], CLUSTER_BLOCKS = PATCH_BLOCKS * SPLIT;
constexpr bool BLOCK_SCALED = B::SCALED == PER_BLOCK, HAS_STEP_SCALES = BLOCK_SCALED || DECODE_ROWS;
constexpr bool HAS_VECTORS = B::SCALED == PER_TENSOR || B::SCALED == PER_ROW || ADDEND == VECTOR;

// A team of warpgroups computes a tile, each taking SLABS of its rows. Two teams take tiles in turns.
constexpr int TEAM_WARPS = 4 * TEAM_WARPGROUPS, COMPUTE_WARPS = TEAMS * TEAM_WARPS;
constexpr int SLABS = Rows::EXTENT / SLAB / TEAM_WARPGROUPS, PANELS = Columns::EXTENT / MMA_N;

DEVICE int lane() { return threadIdx.x % 32; }

// A computing warp's place in its team.
struct Seat {
    u32 team, warp;

    DEVICE u32 slab_row(int slab) const { return ((TEAM_WARPGROUPS > 1 ? warp / 4 : 0) * SLABS + slab) * SLAB; }
    DEVICE u32 warp_row(int slab) const { return slab_row(slab) + warp % 4 * 16; }
};

// A thread's share of a tile. Value i of a slab lies i / 2 % 2 * 8 + lane / 4 rows below the warp's first,
// in column i / 4 * 8 + lane % 4 * 2 + i % 2.
struct Accumulator {
    float panels[SLABS][PANELS][MMA_N / 2];

    DEVICE float &at(int slab, int i) { return panels[slab][i / (MMA_N / 2)][i % (MMA_N / 2)]; }
};

#endif
