// The second GEMM of experts for a few tokens, with their weighted sum. A block takes some columns of one token through
// all of its experts at once, with WARPS warps for each. So the sum needs no launch of its own, and has a fixed order.
#include "prelude.cuh"

#include "experts/choices.cuh"
#include "streaming/main_loop.cuh"

static_assert(PARTS == 1 && SPLIT == 1 && GATE == NO_GATE);

// For a choice that names no expert here it lies past N, so that none of its scales or biases are read.
DEVICE Tile tile_of(const Args &args, int choice, int first_column) {
    const int group = group_of(args.choices, choice);
    return group < args.groups ? Tile{group, {choice, first_column}} : Tile{0, {choice, args.sides[1]}};
}

// A team's first lanes take its sums through the epilogue, and leave them weighted in its first warp's buffer.
DEVICE void weigh_sums(FourColumns<Args, Tile, Vectors> &columns, u32 team, float weight, bool is_chosen) {
    const u32 first = sum_at(team * WARPS, 0, own_column());
    const float4 row = columns.apply(0, RowSums(0, [&](u32) { return total_of<WARPS>(first, WARP_BYTES); }));
    const float values[] = {row.x, row.y, row.z, row.w};
#pragma unroll
    for (int i = 0; i < 4; i++) store_shared(first + 4 * i, is_chosen ? __fmul_rn(weight, values[i]) : 0);
}

extern "C" __global__ __launch_bounds__(CHOICES *THREADS, BLOCKS_PER_SM) //
    void blocksmith_gemm(const __grid_constant__ Args args) {
    if (WAITS_FIRST) wait_for_previous_kernel();
    const u32 team = u32(warp_uniform(warp())) / WARPS;
    const bool finishes = threadIdx.x % THREADS < ROW_THREADS;
#pragma unroll 1
    for (u32 turn = blockIdx.x; turn < args.sides[0] / CHOICES * args.tiles[1]; turn += gridDim.x) {
        const int token = turn / args.tiles[1], first_column = turn % args.tiles[1] * TILE_N;
        const Tile tile = tile_of(args, token * CHOICES + team, first_column);
        const bool is_chosen = tile.first[1] < args.sides[1];
        const Vectors vectors = {args, tile};
        Sums sums = {};
        float weight = 0;
        if (is_chosen) {
            sum_steps(sums, args, tile, 1, warp_uniform(warp()) % WARPS, [&] {
                weight = weight_of(args.choices, token, team);
                if (finishes) vectors.prefetch(0, own_column());
            });
        }
        wait_for_previous_kernel();
        FourColumns columns(args, tile, vectors, own_column());
        share_sums(sums, 1);
        if (finishes) weigh_sums(columns, team, weight, is_chosen);
        __syncthreads();
        const Tile output = {0, {token, first_column}};
        if (threadIdx.x < ROW_THREADS)
            FourColumns(args, output, vectors, own_column())
                .store_row(0, total_of<CHOICES>(sum_at(0, 0, own_column()), WARPS * WARP_BYTES));
        if (!PERSISTENT) break;
        __syncthreads();
    }
}
