// What the kernels share that run ahead of a GEMM, and rewrite its operands in the workspace.
#ifndef BSM_SM90_PREPASS_CUH
#define BSM_SM90_PREPASS_CUH

#include "sm90/operands.cuh"

constexpr int PREPASS_WARPS = BSM_PREPASS_THREADS / 32;

// Each operand has some of the blocks. Their warps call work(own index, count).
template <class X, class Work> DEVICE void in_own_warps(const bsm_prepass_args &args, Work work) {
    const bsm_expansion &x = args.operands[X::SIDE];
    const u32 block = blockIdx.x - x.first_block;
    if (block < x.blocks) work(block * PREPASS_WARPS + threadIdx.x / 32, x.blocks * PREPASS_WARPS);
}

// By default the GEMM starts once our inputs are ready, so that it prefetches while we work and not before.
DEVICE void follow_previous_kernel(const bsm_prepass_args &args) {
    if (args.release_early) let_main_kernel_start();
    wait_for_previous_kernel();
    let_main_kernel_start();
}

#endif
