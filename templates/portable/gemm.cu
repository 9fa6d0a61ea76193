// The portable GEMM: a scheduler, a main loop and an epilogue, on cp.async and mma.sync.
#include "portable/epilogue.cuh"
#include "portable/main_loop.cuh"

extern "C" __global__ __launch_bounds__(THREADS, 1) void blocksmith_gemm(const __grid_constant__ Args args) {
    Scheduler scheduler(args);
    for (Tile tile; scheduler.next(tile);) {
        Accumulator sum = {};
        sum_tile(args, tile, sum);
        share_sums(sum);
        store_sums(args, tile);
    }
}
