// Rewriting microscaled operands in the workspace, for the kernels that run ahead of a GEMM.
#ifndef BSM_SM90_EXPAND_CUH
#define BSM_SM90_EXPAND_CUH

#include "sm90/loaders.cuh"

constexpr int EXPAND_WARPS = BSM_EXPAND_THREADS / 32;

// Each operand has some of the blocks. Calls work(first, step) in their warps, to loop with.
template <class X, class Work> DEVICE void in_own_warps(const bsm_expand_args &args, Work work) {
    const bsm_expansion &x = args.operands[X::SIDE];
    const u32 block = blockIdx.x - x.first_block;
    if (block < x.blocks) work(block * EXPAND_WARPS + threadIdx.x / 32, x.blocks * EXPAND_WARPS);
}

// By default the next kernel starts once our inputs are ready, so that it prefetches while we work and not before.
DEVICE void follow_previous_kernel(const bsm_expand_args &args) {
    if (args.release_early) let_next_kernel_start();
    wait_for_previous_kernel();
    let_next_kernel_start();
}

// ---- To 16 bits, exactly

// As stage_runs(), but in the order of K.
template <class Source> DEVICE void stage_runs_in_order(const Source &run, u32 first_line, u32 box_bytes) {
#pragma unroll
    for (int eighth = 0; eighth < 4; eighth++) {
        u32 pairs[4], words[4];
        run.decode(eighth, pairs);
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i < 2 ? 0x5410 : 0x7632);
        const u32 row = lane() / 4, unit = lane() % 2 * 4 + eighth;
        store_shared4(first_line + lane() / 2 % 2 * box_bytes + row * LINE_BYTES + (unit ^ row) * 16, words);
    }
}

// Four threads take one step of a row. A warp's eight steps pass through shared memory, and leave in whole lines.
template <class X> DEVICE void expand(const bsm_expand_args &args) {
    constexpr u32 BOX_BYTES = 8 * LINE_BYTES;
    const bsm_expansion &x = args.operands[X::SIDE];
    const u32 steps = x.groups * x.rows * args.steps, boxes = shared_base() + threadIdx.x / 32 * 2 * BOX_BYTES;
    in_own_warps<X>(args, [&](u32 warp, u32 warps) {
        for (u32 first = 8 * warp; first < steps; first += 8 * warps) {
            const u32 step = first + lane() / 4, line = step / args.steps, number = step % args.steps * 4 + lane() % 4;
            const u32 group = GROUPING == MASKED ? line / x.rows : 0;
            typename X::Source run;
            run.template load<X::SCALES_LIE>(x.elements, x.scales, group, X::stored_row(line - group * x.rows), number,
                                             step < steps && number * RUN < args.k);
            if (FOLD && step < steps && number == 0) x.factors[line] = 1;
            if constexpr (DECODE_ROWS)
                stage_runs(run, boxes, BOX_BYTES);
            else
                stage_runs_in_order(run, boxes, BOX_BYTES);
            __syncwarp();
#pragma unroll
            for (u32 row = lane() / 16; row < 8; row += 2) {
                const u32 from = boxes + lane() / 8 % 2 * BOX_BYTES + row * LINE_BYTES + (lane() % 8 ^ row) * 16;
                if (first + row < steps)
                    static_cast<uint4 *>(x.expanded)[u64(first + row) * 16 + lane() % 16] = load_shared_words(from);
            }
            __syncwarp();
        }
    });
}

#endif
