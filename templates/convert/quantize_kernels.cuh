// Quantization. A tile stays in registers from its load to its store, so each element is read once. Only a scale
// for the whole tensor, or for a row that is longer than the tile, takes a second reading.
#ifndef BSM_CONVERT_QUANTIZE_KERNELS_CUH
#define BSM_CONVERT_QUANTIZE_KERNELS_CUH

#include "convert/quantize_tile.cuh"
#include "lookahead.cuh"

// Whatever defines load() defines this too. It runs before the previous kernel has ended.
DEVICE void prefetch_parameters(const bsm_convert_args &args, Place first);

// The first pass. Its blocks are few and large, so that each warp of the second can read all their amaxes for itself:
// nothing has to be zeroed beforehand, and no block waits for another.
extern "C" __global__ __launch_bounds__(BSM_AMAX_THREADS,
                                        1) void find_amax(const __grid_constant__ bsm_convert_args args) {
    if constexpr (TWO_PASSES) {
        constexpr int TILES_AT_ONCE = BSM_AMAX_THREADS / THREADS;
        follow_previous_kernel(args);
        const u32 first = threadIdx.x / THREADS * gridDim.x + blockIdx.x;
        const u32 amax = amax_among<BSM_AMAX_THREADS>(amax_of_tiles(args, first, gridDim.x * TILES_AT_ONCE));
        const u32 slot = blockIdx.x + threadIdx.x * gridDim.x;
        if (slot < BSM_AMAX_SLOTS) args.amaxes[slot] = amax;
    }
}

DEVICE float amax_from_prepass(const bsm_convert_args &args) {
    static_assert(BSM_AMAX_SLOTS == 2 * 32 * 4);
    const uint4 *fours = reinterpret_cast<const uint4 *>(args.amaxes) + threadIdx.x % 32;
    const auto largest = [](uint4 four) { return max(max(four.x, four.y), max(four.z, four.w)); };
    return __uint_as_float(amax_among<32>(max(largest(fours[0]), largest(fours[32]))));
}

// A second pass goes backwards, to begin with what the first left in L2.
extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void quantize(const __grid_constant__ bsm_convert_args args) {
    const auto place_of = [&](u32 turn) { return place_in(args, TWO_PASSES ? args.tiles - 1 - turn : turn); };
    u32 turn = blockIdx.x;
    if (turn >= args.tiles) return look_ahead(args.lookahead, turn - args.tiles, [](u32 n) { return n ? -1 : 0; });
    Place first = place_of(turn);
    prefetch_parameters(args, first);
    follow_previous_kernel(args);
    Tile tile;
    load(tile, args, first);
    const auto tensor_scale = scale_of_tensor(args, TWO_PASSES ? amax_from_prepass(args) : 0);
#pragma unroll 1
    for (;;) {
        quantize_tile(tile, args, first, tensor_scale);
        if ((turn += gridDim.x) >= args.tiles) return;
        first = place_of(turn);
        load(tile, args, first);
    }
}

#endif
