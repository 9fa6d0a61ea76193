// How the warps of a streaming kernel share a tile.
#ifndef BSM_STREAMING_WARPS_CUH
#define BSM_STREAMING_WARPS_CUH

#include "arch/mma_sync.cuh"
#include "packed/decoders.cuh"
#include "portable/tile.cuh"

// A warp's rows of B lie in one strip, so a wider tile, or one in halves, has several parts. Each part has a team of
// warps, which take turns at its steps.
constexpr int PARTS = TILE_N / PART_ROWS, PART_WARPS = WARPS / PARTS, TEAM = SPLIT * PART_WARPS, THREADS = 32 * WARPS;
constexpr int ROW_GROUPS = TILE_M / 8, SLABS = PART_ROWS / packed::SLAB_ROWS; // an MMA takes one of each

DEVICE u32 warp() { return threadIdx.x / 32; }

// A warp's part of a tile, as a tile of its own. One that lies past N is moved back, and its sums are never stored.
DEVICE Tile part_of(const Args &args, Tile tile) {
    if constexpr (PARTS > 1)
        tile.first[1] =
            min(row_at<1>(args, tile, warp_uniform(warp()) % PARTS * PART_ROWS), (args.sides[1] - 1) & -PART_ROWS);
    return tile;
}

// A warp's own shared memory. It holds a step of A, and at last the warp's sums.
DEVICE u32 buffer_of(u32 warp) { return shared_base() + warp * WARP_BYTES; }

struct WeightStep {
    u32 codes[2][SLABS][packed::HALF_WORDS];
    packed::Scales scales[SLABS];
};

#endif
