// What the prelude's constants mean for A, for B and for the warps.
//
// A wgmma multiplies 64 "rows" by a multiple of 8 "columns". A gives the rows, unless SWAP makes it give the columns,
// which suits a small M. A stage holds one step of K: usually 128 bytes, which is one swizzled line for each row.
#ifndef BSM_SM90_OPERANDS_CUH
#define BSM_SM90_OPERANDS_CUH

#include "arch/sm90.cuh"
#include "epilogue/gate.cuh"
#include "sm90/args.h"

using Args = bsm_launch_args;

constexpr int LINE_BYTES = 128, MMA_M = 64;

template <int WHICH> struct Operand {
    static constexpr int SIDE = WHICH;
    static constexpr int EXTENT = TILE[SIDE];
    static constexpr int ELEMENT_BYTES = BITS_OF<TYPE[SIDE]> == 16 ? 2 : 1; // to TMA, a pair of e2m1 is one element
    static constexpr int ROW_BYTES = STEP_BYTES[SIDE], STEP_K = ROW_BYTES / ELEMENT_BYTES;
    static constexpr bool IS_K_MAJOR = K_MAJOR[SIDE];
    static constexpr int AT = SIDE * TILE[0] * STEP_BYTES[0]; // within a stage
    static constexpr int CLUSTER_SIDE = CLUSTER[SIDE];
    static constexpr int SHARERS = MULTICASTS ? CLUSTER[1 - SIDE] : 1; // the blocks that load a tile of it together
};

using A = Operand<0>;
using B = Operand<1>;
using Rows = Operand<SWAP>;
using Columns = Operand<!SWAP>;

constexpr int CLUSTER_TILES = CLUSTER[0] * CLUSTER[1], CLUSTER_BLOCKS = CLUSTER_TILES * SPLIT;
constexpr int MULTICAST_BLOCKS = A::SHARERS * B::SHARERS;

// A consumer is the warpgroups that share a tile, each taking ROW_BLOCKS of it. Two consumers take tiles in turns.
constexpr int CONSUMER_WARPS = 4 * CONSUMER_WARPGROUPS, MATH_WARPS = CONSUMERS * CONSUMER_WARPS;
constexpr int ROW_BLOCKS = Rows::EXTENT / MMA_M / CONSUMER_WARPGROUPS, COLUMN_BLOCKS = Columns::EXTENT / MMA_N;

DEVICE int lane() { return threadIdx.x % 32; }

struct MathWarp {
    u32 consumer, index; // within that consumer

    // Rows within the tile: the first of one of the warpgroup's row blocks, and the warp's own first in it.
    DEVICE u32 block_row(int block) const {
        return ((CONSUMER_WARPGROUPS > 1 ? index / 4 : 0) * ROW_BLOCKS + block) * MMA_M;
    }
    DEVICE u32 own_row(int block) const { return block_row(block) + index % 4 * 16; }
};

#endif
