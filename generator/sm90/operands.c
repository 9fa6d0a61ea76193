// Which main loop a kernel has, and the form in which each operand reaches it.
#include "sm90/mainloop.h"

const bsm_sm90_mainloop *const bsm_sm90_mainloops[] = {
    &bsm_sm90_direct, &bsm_sm90_promote, &bsm_sm90_decode, &bsm_sm90_fold, &bsm_sm90_packed, &bsm_sm90_expanded, NULL};

void bsm_sm90_set_types(bsm_sm90_layout *l, bsm_type a, bsm_type b) {
    l->type[BSM_SIDE_A] = a;
    l->type[BSM_SIDE_B] = b;
    l->step_k = 8 * SM90_LINE_BYTES / bsm_type_of(b)->bits;
    l->step_bytes[BSM_SIDE_A] = l->step_bytes[BSM_SIDE_B] = SM90_LINE_BYTES;
}

static bool is_in_halves(const bsm_kernel *kernel, bsm_side side) {
    return side == BSM_SIDE_B && kernel->problem.gate == BSM_GATE_HALVES;
}

int bsm_sm90_slices(const bsm_kernel *kernel, bsm_side side) {
    const int sharers = kernel->sm90.sharers[side];
    return sharers == 1 && is_in_halves(kernel, side) && kernel->sm90.k_major[side] ? 2 : sharers;
}

// What comes in strips of 64 rows must not have gates and ups in one.
static bsm_status check_halves(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool is_decoded = l->swap && (bsm_is_packed(&kernel->problem) || bsm_sm90_leaves_rows_coded(kernel));
    if ((is_decoded || !l->k_major[BSM_SIDE_B]) && l->tile[1] % (2 * SM90_MMA_M))
        return BSM_REFUSE("in halves, this B needs a tile whose N is a multiple of %d", 2 * SM90_MMA_M);
    if (is_decoded && !bsm_is_packed(&kernel->problem) && kernel->problem.n % l->tile[1])
        return BSM_REFUSE("in halves, this B needs a tile that divides N");
    if (l->k_major[BSM_SIDE_B] && bsm_sm90_slices(kernel, BSM_SIDE_B) % 2)
        return BSM_REFUSE("%d blocks cannot share a B in halves", l->cluster[0]);
    return BSM_OK;
}

static bsm_status resolve_loading(bsm_kernel *kernel, bsm_side side) {
    bsm_sm90_layout *l = &kernel->sm90;
    const bsm_operand_info x = bsm_operand_of(&kernel->problem, side);
    const int sharers = l->sharers[side];
    l->k_major[side] = l->is_unaligned || x.layout != BSM_COLUMN_MAJOR;
    l->by_tma[side] = side == BSM_SIDE_B || !kernel->problem.gather;
    l->is_swizzled[side] = true;
    l->epilogue_scaling[side] = bsm_epilogue_scaling(&kernel->problem, side);
    if (l->is_unaligned && sharers > 1) return BSM_REFUSE("unaligned operands cannot be multicast");
    if (!l->by_tma[side] && sharers > 1) return BSM_REFUSE("gathered rows cannot be multicast");
    if (!l->k_major[side] && l->tile[side] % SM90_MMA_M)
        return BSM_REFUSE("a column-major %s needs a multiple of %d rows in a tile", x.name, SM90_MMA_M);
    if ((l->k_major[side] ? l->tile[side] : SM90_MMA_M) % (8 * sharers))
        return BSM_REFUSE("the tile of %s cannot be cut into %d slices of whole swizzle patterns", x.name, sharers);
    return is_in_halves(kernel, side) ? check_halves(kernel) : BSM_OK;
}

bsm_status bsm_sm90_resolve_operands(bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    bsm_sm90_layout *l = &kernel->sm90;
    kernel->template_name = "sm90/gemm.cu";
    l->is_unaligned = problem->unaligned_ab;
    l->stage_parts = 1;
    bsm_sm90_set_types(l, bsm_format_of(problem->a)->element, bsm_format_of(problem->b)->element);
    BSM_TRY(bsm_sm90_resolve_expansion(kernel));
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) BSM_TRY(resolve_loading(kernel, side));

    for (const bsm_sm90_mainloop *const *loop = bsm_sm90_mainloops; *loop; loop++)
        if (bsm_sm90_is_for(*loop, &kernel->problem) && (*loop)->applies(kernel)) l->mainloop = *loop;
    if (!l->mainloop) return BSM_REFUSE("no main loop takes these formats");
    kernel->mainloop = l->mainloop->name;

    if (kernel->config.values[SM90_DECODERS][0] != BSM_AUTO &&
        kernel->config.values[SM90_EXPAND][0] != SM90_EXPAND_NONE)
        return BSM_REFUSE("decoders are for microscaled formats with expand=none");
    if (bsm_is_packed(problem) && !l->swap) return BSM_REFUSE("packed weights need sm90_swap or streaming");
    if (l->mainloop->resolve) BSM_TRY(l->mainloop->resolve(kernel));
    if (bsm_settle(kernel, SM90_CHAIN, 1) > 1 && !l->chain)
        return BSM_REFUSE("chain is for FP8 sums that are promoted, of weights that need no decoding");
    return BSM_OK;
}
