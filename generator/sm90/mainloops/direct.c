// The main loop that sums in the tensor cores: 16-bit operands, expanded ones, and FP8 with fast accumulation.
#include "sm90/fit.h"
#include "sm90/mainloop.h"

static bool takes_as_they_are(const bsm_problem *problem) {
    return !bsm_format_of(problem->b)->scaled || problem->fast_accum;
}

static bool applies(const bsm_kernel *kernel) {
    if (!bsm_is_microscaled(kernel->problem.b)) return takes_as_they_are(&kernel->problem);
    return !bsm_sm90_leaves_rows_coded(kernel) && !bsm_sm90_folds(kernel);
}

static void offer(bsm_enumeration *e, bsm_config config, bsm_level level) {
    const bsm_problem *problem = e->problem;
    if (bsm_is_microscaled(problem->b))
        config.values[SM90_EXPAND][0] = bsm_is_microscaled(problem->a) ? SM90_EXPAND_BOTH : SM90_EXPAND_B;
    if (bsm_is_microscaled(problem->b) || takes_as_they_are(problem)) bsm_sm90_offer_variant(e, config, level);
}

static void add_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    if (kernel->sm90.expands[1]) costs->tensor += costs->passes * costs->pass * (FITTED(expanded_pass) - 1);
    // In ping-pong, one warpgroup alone keeps the tensor cores busy, and frees each stage as soon as its MMAs end.
    if (kernel->sm90.consumers > 1) costs->stall_share = FITTED(pingpong_stalls);
}

const bsm_sm90_mainloop bsm_sm90_direct = {
    .name = "direct",
    .type_name = "DirectMainloop<>",
    .applies = applies,
    .offer = offer,
    .add_costs = add_costs,
};
