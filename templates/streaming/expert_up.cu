// The first GEMM of experts for a few tokens. Each choice is a row of its own, so nothing is sorted or copied, and a
// block needs only one id before it loads its weights.
#include "prelude.cuh"

#include "experts/choices.cuh"
#include "streaming/main_loop.cuh"

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) //
    void blocksmith_gemm(const __grid_constant__ Args args) {
    if (WAITS_FIRST) wait_for_previous_kernel();
    Reduction reduction;
#pragma unroll 1
    for (u32 turn = blockIdx.x / SPLIT; turn < args.sides[0] * CHOICES * args.tiles[1]; turn += gridDim.x / SPLIT) {
        const int choice = turn / args.tiles[1], first_column = turn % args.tiles[1] * TILE_N;
        const int group = warp_uniform(group_of(args.choices, choice));
        const Tile input = {group, {choice / CHOICES, first_column}}, output = {group, {choice, first_column}};
        if (group < args.groups) compute_tile(args, input, output, 1, reduction);
        if (!PERSISTENT) break;
    }
    wait_for_previous_kernel(); // even with no tile, it must not end before that one
}
