// Sorts the choices alone, for a GEMM that gathers its rows.
#include "arch/sm90.cuh"
#include "arch/streaming.cuh"
#include "experts/sort.cuh"

extern "C" __global__ __launch_bounds__(THREADS, 1) void sort(const __grid_constant__ bsm_experts_args args) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    sort_all_choices(args.choices);
}
