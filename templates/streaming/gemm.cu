// The streaming GEMM, dense or grouped.
#include "prelude.cuh"

#include "portable/scheduler.cuh"
#include "streaming/main_loop.cuh"

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) //
    void blocksmith_gemm(const __grid_constant__ Args args) {
    if (WAITS_FIRST) wait_for_previous_kernel();
    Scheduler scheduler(args, SPLIT);
    Reduction reduction;
    for (Tile tile; scheduler.next(tile);) {
        compute_tile(args, tile, tile, min(TILE_M, tile.end_along(args, 0) - tile.first[0]), reduction);
        if (!PERSISTENT) break; // a loop costs registers for all that ptxas hoists out of it
    }
    if (GROUPING != UNGROUPED) wait_for_previous_kernel(); // even with no tile, it must not end before that one
}
