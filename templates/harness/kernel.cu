// One of the harness's kernels, which the host names as CHOSEN_KERNEL. Compiling them all would take longer than a
// short search does.
#define KERNEL DEVICE void

#include "harness/conversions.cuh"
#include "harness/gemm.cuh"
#include "harness/packing.cuh"

template <class Args> __device__ Args argument_of(void (*)(const Args &));
using ChosenArgs = decltype(argument_of(CHOSEN_KERNEL));

extern "C" __global__ __launch_bounds__(BSM_HARNESS_THREADS, 2) void harness(const __grid_constant__ ChosenArgs args) {
    CHOSEN_KERNEL(args);
}
