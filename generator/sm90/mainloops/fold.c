// The main loop for MX operands that a prepass has folded to FP8. It promotes their sums, and has a 16-bit fallback.
#include "sm90/fit.h"
#include "sm90/mainloop.h"

static void offer(bsm_enumeration *e, bsm_config config, bsm_level level) {
    const bsm_problem *problem = e->problem;
    if (bsm_is_microscaled(problem->b) && bsm_may_sum_in_fp8(problem))
        bsm_sm90_offer_chains(e, bsm_sm90_with(config, SM90_EXPAND, SM90_EXPAND_FP8), level);
}

static bsm_type folded_type(bsm_format format) {
    return bsm_format_of(format)->element == BSM_E5M2 ? BSM_E5M2 : BSM_E4M3;
}

static bsm_status resolve(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    bsm_sm90_set_types(l, folded_type(kernel->problem.a), folded_type(kernel->problem.b));
    l->epilogue_scaling[0] = l->epilogue_scaling[1] = BSM_PER_ROW;
    l->state_registers = 4;
    kernel->prepass = (bsm_prepass){"blocksmith_fold", BSM_PREPASS_THREADS, 0};
    return bsm_sm90_resolve_promotion(kernel);
}

static void add_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    bsm_sm90_add_promotion_costs(kernel, costs);
    costs->startup += FITTED(fold);
    costs->prepass_slowness = FITTED(fold_slowness);
    costs->workspace_share = 0.5; // the rest is for the fallback
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_type wide = bsm_decoded_type(&kernel->problem);
    bsm_sm90_write_promotion(kernel, source);
    bsm_sm90_write_mma(&kernel->sm90, wide, wide, source);
}

const bsm_sm90_mainloop bsm_sm90_fold = {
    .name = "fold",
    .type_name = "FoldMainloop",
    .has_own_prepass = true,
    .applies = bsm_sm90_folds,
    .offer = offer,
    .add_costs = add_costs,
    .resolve = resolve,
    .registers = bsm_sm90_promotion_registers,
    .write_prelude = write_prelude,
};
