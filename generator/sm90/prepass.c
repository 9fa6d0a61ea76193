// Hopper's tensor cores take neither 4 bits nor microscales. A prepass may rewrite such operands in the workspace.
#include "base/numbers.h"
#include "sm90/mainloop.h"

enum {
    ALIGNMENT = 256, // rows that start on L2's lines load faster
    STEP_BYTES = 2 * SM90_DECODED_STEP,
    WARPS = BSM_PREPASS_THREADS / 32,
    BLOCKS_PER_SM = 8,
};

// ---- What is expanded

static int usual_expansion(const bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    if (kernel->sm90.swap)
        return kernel->sm90.tile[0] <= 32 || bsm_sm90_has_two_terms(problem) ? SM90_EXPAND_NONE : SM90_EXPAND_A;
    return bsm_is_microscaled(problem->a) && !problem->batch_invariant ? SM90_EXPAND_BOTH : SM90_EXPAND_B;
}

static const char *against_expansion(const bsm_kernel *kernel, int expand) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    if (expand == SM90_EXPAND_FP8 && !bsm_may_sum_in_fp8(problem)) return "expand=fp8 needs MX on both sides";
    if (l->expands[1] && bsm_is_grouped(problem)) return "a grouped op cannot expand B";
    if (!l->swap && !l->expands[1]) return "a microscaled B must be expanded, unless the family swaps the operands";
    if (bsm_sm90_has_two_terms(problem) && expand != SM90_EXPAND_NONE) return "fp16 beside MX allows only expand=none";
    if (bsm_sm90_leaves_rows_coded(kernel)) return NULL;
    if (problem->batch_invariant) return "batch_invariant needs one operand to be decoded in registers";
    if (l->expands[0] != bsm_is_microscaled(problem->a))
        return "once B is expanded, A must be too if it is microscaled, and only then";
    return NULL;
}

bool bsm_sm90_may_expand_packed(const bsm_problem *problem) {
    return bsm_is_packed(problem) && bsm_format_of(problem->a)->scaled && bsm_packs_scales(problem->b) &&
           bsm_promotion_interval(problem) == SM90_DECODED_STEP && !bsm_is_grouped(problem) &&
           !problem->batch_invariant;
}

static const bsm_prepass EXPANSION = {"blocksmith_expand", BSM_PREPASS_THREADS, BSM_EXPAND_SHARED_BYTES};

static bsm_status resolve_packed_expansion(bsm_kernel *kernel) {
    if (kernel->config.values[SM90_EXPAND][0] != SM90_EXPAND_B || !bsm_sm90_may_expand_packed(&kernel->problem))
        return BSM_REFUSE("packed weights allow only expand=b, for mxfp4, int4-g128 or int4-row beside FP8, and with "
                          "neither groups nor batch_invariant");
    kernel->sm90.expands[BSM_SIDE_B] = true;
    kernel->prepass = EXPANSION;
    return BSM_OK;
}

bsm_status bsm_sm90_resolve_expansion(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    if (!bsm_sm90_has_plain_microscales(&kernel->problem)) {
        if (kernel->config.values[SM90_EXPAND][0] == BSM_AUTO) return BSM_OK;
        return bsm_is_packed(&kernel->problem) ? resolve_packed_expansion(kernel)
                                               : BSM_REFUSE("expand is for microscaled formats and packed weights");
    }
    const int expand = bsm_settle(kernel, SM90_EXPAND, usual_expansion(kernel));
    l->expands[0] = expand != SM90_EXPAND_NONE && expand != SM90_EXPAND_B;
    l->expands[1] = expand != SM90_EXPAND_NONE && expand != SM90_EXPAND_A;
    const char *rule = against_expansion(kernel, expand);
    if (rule) return BSM_REFUSE("%s", rule);
    bsm_sm90_set_types(l, bsm_decoded_type(&kernel->problem), bsm_decoded_type(&kernel->problem));
    if (expand != SM90_EXPAND_NONE) kernel->prepass = EXPANSION;
    return BSM_OK;
}

// ---- The workspace

typedef struct {
    int64_t steps, groups[2], rows[2];
    int64_t scales_at[2], expanded_at[2], bytes; // from an aligned start
} workspace;

static workspace lay_out(const bsm_problem *problem, int64_t m, const bool expands[2], bool has_row_scales) {
    workspace w = {.steps = bsm_ceil_div(problem->k, SM90_DECODED_STEP), .bytes = sizeof(bsm_fallback)};
    for (int side = 0; side < 2; side++) {
        if (!expands[side]) continue;
        const bsm_matrix_shape shape = bsm_shape_of(problem, m, side ? BSM_B : BSM_A);
        w.groups[side] = shape.groups;
        w.rows[side] = shape.rows;
        w.scales_at[side] = w.bytes;
        w.expanded_at[side] = bsm_round_up(w.bytes + (has_row_scales ? 4 * shape.rows : 0), ALIGNMENT);
        w.bytes = w.expanded_at[side] + shape.groups * shape.rows * w.steps * STEP_BYTES;
    }
    return w;
}

// Whole strips of FP8 follow their scales, which lie step by step.
static workspace lay_out_packed(const bsm_problem *problem) {
    const int64_t steps = bsm_ceil_div(problem->k, SM90_DECODED_STEP), rows = bsm_round_up(problem->n, BSM_STRIP_ROWS);
    return (workspace){.steps = steps,
                       .groups[BSM_SIDE_B] = 1,
                       .rows[BSM_SIDE_B] = rows,
                       .expanded_at[BSM_SIDE_B] = 4 * rows * steps,
                       .bytes = (4 + SM90_DECODED_STEP) * rows * steps};
}

static workspace workspace_of(const bsm_kernel *kernel, int64_t m) {
    if (bsm_is_packed(&kernel->problem)) return lay_out_packed(&kernel->problem);
    return lay_out(&kernel->problem, m, kernel->sm90.expands, bsm_sm90_folds(kernel));
}

size_t bsm_sm90_workspace_limit(const bsm_problem *problem) {
    if (bsm_sm90_may_expand_packed(problem)) return (size_t)(lay_out_packed(problem).bytes + ALIGNMENT);
    if (!bsm_sm90_has_plain_microscales(problem)) return 0;
    return (size_t)(lay_out(problem, problem->m, (bool[]){true, !bsm_is_grouped(problem)}, true).bytes + ALIGNMENT);
}

size_t bsm_sm90_workspace_bytes(const bsm_kernel *kernel, int64_t m) {
    return kernel->prepass.name ? (size_t)(workspace_of(kernel, m).bytes + ALIGNMENT) : 0;
}

// ---- The launch

// At a time, a warp folds a row, or expands eight steps or one of a strip. The operands share the blocks by their work.
static unsigned share_blocks(const bsm_kernel *kernel, const workspace *w, bsm_expansion x[2]) {
    const int steps_at_a_time = bsm_is_packed(&kernel->problem) ? BSM_STRIP_ROWS : 8;
    int64_t wanted[2];
    for (int side = 0; side < 2; side++) {
        const int64_t lines = w->groups[side] * w->rows[side];
        wanted[side] = bsm_ceil_div(
            bsm_sm90_folds(kernel) ? lines : bsm_ceil_div(lines * BSM_MAX(w->steps, 1), steps_at_a_time), WARPS);
    }
    const int64_t all = wanted[0] + wanted[1], room = BSM_MIN(all, kernel->sm90.prepass_blocks);
    for (int side = 0; side < 2; side++)
        x[side].blocks = wanted[side] ? (unsigned)BSM_MAX(1, wanted[side] * room / all) : 0;
    x[1].first_block = x[0].blocks;
    return x[0].blocks + x[1].blocks;
}

// Blocks that start early all pile onto the few SMs that the previous kernel has left free, and then work there alone.
// Asking for more shared memory than they need holds each SM to about its share.
void bsm_sm90_size_prepass(bsm_kernel *kernel, const bsm_device *device) {
    if (!kernel->prepass.name) return;
    int most = BLOCKS_PER_SM * device->sm_count;
    if (kernel->problem.sm_limit) most = BSM_MIN(most, kernel->problem.sm_limit);
    if (bsm_sm90_folds(kernel)) most = BSM_MIN(most, BSM_FOLD_BLOCKS_MAX);
    kernel->sm90.prepass_blocks = most;

    const workspace w = workspace_of(kernel, kernel->problem.m);
    bsm_expansion x[2];
    const int blocks = (int)share_blocks(kernel, &w, x);
    const int share = BSM_MAX(2, (int)bsm_ceil_div(blocks, device->sm_count));
    if (blocks > share && share < BLOCKS_PER_SM)
        kernel->prepass.shared_bytes = device->shared_bytes / (share + 1) + BSM_RESERVED_SHARED_BYTES;
}

void bsm_sm90_plan_prepass(const bsm_kernel *kernel, const bsm_checked_operands *operands, bsm_plan *plan) {
    bsm_launch_args *gemm = &plan->main.args.gemm;
    const workspace w = workspace_of(kernel, operands->given->m);
    char *start = (char *)operands->given->workspace + (-(uintptr_t)operands->given->workspace & (ALIGNMENT - 1));
    bsm_prepass_args args = {.fallback = (bsm_fallback *)start,
                             .k = (unsigned)kernel->problem.k,
                             .steps = (unsigned)w.steps,
                             .release_early = gemm->release_early};
    gemm->fallback = args.fallback;
    for (int side = 0; side < 2; side++) {
        if (!kernel->sm90.expands[side]) continue;
        const bsm_expansion x = args.operands[side] =
            (bsm_expansion){.elements = gemm->operands[side],
                            .scales = gemm->scales[side],
                            .expanded = start + w.expanded_at[side],
                            .row_scales = (float *)(start + w.scales_at[side]),
                            .groups = (unsigned)w.groups[side],
                            .rows = (unsigned)w.rows[side]};
        const int64_t stride = w.steps * (bsm_sm90_folds(kernel) ? STEP_BYTES : SM90_DECODED_STEP);
        gemm->operands[side] = (bsm_view){x.expanded, x.groups > 1 ? x.rows * stride : 0, stride, 1};
        if (bsm_sm90_folds(kernel)) gemm->epilogue_scales[side] = (bsm_view){x.row_scales, .row_stride = 1};
        if (bsm_sm90_expands_packed(kernel))
            gemm->scales[side] = (bsm_view){x.row_scales, .row_stride = 1, .column_stride = x.rows};
    }
    plan->prepass.blocks = gemm->prepass_blocks = share_blocks(kernel, &w, args.operands);
    plan->prepass.args.prepass = args;
    plan->prepass.map_count = 0;
    plan->prepass.dependent = plan->main.dependent;
}
