// The workspace of a kernel that expands its operands, and the helper that fills it.
#include "base/numbers.h"
#include "sm90/sm90.h"

enum {
    ALIGNMENT = 256, // rows that start on L2's lines load faster
    STEP_BYTES = 2 * SM90_DECODED_STEP,
    WARPS = BSM_EXPAND_THREADS / 32,
    BLOCKS_PER_SM = 8,
};

typedef struct {
    int64_t steps, groups[2], rows[2];
    int64_t factors_at[2], expanded_at[2], bytes; // from an aligned start
} workspace;

static workspace workspace_of(const bsm_kernel *kernel, int64_t m) {
    workspace w = {.steps = bsm_ceil_div(kernel->problem.k, SM90_DECODED_STEP), .bytes = sizeof(bsm_guard)};
    for (int side = 0; side < 2; side++) {
        if (!kernel->sm90.expands[side]) continue;
        const bsm_matrix_shape shape = bsm_shape_of(&kernel->problem, m, side ? BSM_B : BSM_A);
        w.groups[side] = shape.groups;
        w.rows[side] = shape.rows;
        w.factors_at[side] = w.bytes;
        w.expanded_at[side] = bsm_round_up(w.bytes + (kernel->sm90.fold ? 4 * shape.rows : 0), ALIGNMENT);
        w.bytes = w.expanded_at[side] + shape.groups * shape.rows * w.steps * STEP_BYTES;
    }
    return w;
}

size_t bsm_sm90_workspace_bytes(const bsm_kernel *kernel, int64_t m) {
    return kernel->helper.name ? (size_t)(workspace_of(kernel, m).bytes + ALIGNMENT) : 0;
}

// A warp folds a row, or expands eight steps, at a time. The operands share the blocks by their work.
static unsigned share_blocks(const bsm_kernel *kernel, const workspace *w, bsm_expansion x[2]) {
    int64_t wanted[2];
    for (int side = 0; side < 2; side++) {
        const int64_t lines = w->groups[side] * w->rows[side];
        wanted[side] = bsm_ceil_div(kernel->sm90.fold ? lines : bsm_ceil_div(lines * BSM_MAX(w->steps, 1), 8), WARPS);
    }
    const int64_t all = wanted[0] + wanted[1], room = BSM_MIN(all, kernel->sm90.helper_blocks);
    for (int side = 0; side < 2; side++)
        x[side].blocks = wanted[side] ? (unsigned)BSM_MAX(1, wanted[side] * room / all) : 0;
    x[1].first_block = x[0].blocks;
    return x[0].blocks + x[1].blocks;
}

// Blocks that start early all pile onto the few SMs that the previous kernel has left free, and then work there alone.
// Asking for more shared memory than they need holds each SM to about its share.
void bsm_sm90_resolve_helper(bsm_kernel *kernel, const bsm_device *device) {
    if (!kernel->helper.name) return;
    const int limit = kernel->problem.sm_limit ? kernel->problem.sm_limit : BSM_VERDICTS;
    kernel->sm90.helper_blocks = BSM_MIN(BSM_MIN(limit, BLOCKS_PER_SM * device->sm_count), BSM_VERDICTS - 1);

    const workspace w = workspace_of(kernel, kernel->problem.m);
    bsm_expansion x[2];
    const int blocks = (int)share_blocks(kernel, &w, x);
    const int share = BSM_MAX(2, (int)bsm_ceil_div(blocks, device->sm_count));
    if (blocks > share && share < BLOCKS_PER_SM)
        kernel->helper.shared_bytes = device->shared_bytes / (share + 1) + SM90_RESERVED_SHARED_BYTES;
}

void bsm_sm90_plan_expansion(const bsm_kernel *kernel, const bsm_checked_operands *operands, bsm_plan *plan) {
    bsm_launch_args *gemm = &plan->main.args.gemm;
    const workspace w = workspace_of(kernel, operands->given->m);
    char *start = (char *)operands->given->workspace + (-(uintptr_t)operands->given->workspace & (ALIGNMENT - 1));
    bsm_expand_args args = {.guard = (bsm_guard *)start,
                            .k = (unsigned)kernel->problem.k,
                            .steps = (unsigned)w.steps,
                            .release_early = gemm->release_early};
    gemm->guard = args.guard;
    for (int side = 0; side < 2; side++) {
        if (!kernel->sm90.expands[side]) continue;
        const bsm_expansion x = args.operands[side] = (bsm_expansion){.elements = gemm->operands[side],
                                                                      .scales = gemm->scales[side],
                                                                      .expanded = start + w.expanded_at[side],
                                                                      .factors = (float *)(start + w.factors_at[side]),
                                                                      .groups = (unsigned)w.groups[side],
                                                                      .rows = (unsigned)w.rows[side]};
        const int64_t stride = w.steps * (kernel->sm90.fold ? STEP_BYTES : SM90_DECODED_STEP);
        gemm->operands[side] = (bsm_view){x.expanded, x.groups > 1 ? x.rows * stride : 0, stride, 1};
        if (kernel->sm90.fold) gemm->factors[side] = (bsm_view){x.factors, .row_stride = 1};
    }
    plan->helper.blocks = share_blocks(kernel, &w, args.operands);
    plan->helper.args.expand = args;
    plan->helper.map_count = 0;
    plan->helper.dependent = plan->main.dependent;
}
