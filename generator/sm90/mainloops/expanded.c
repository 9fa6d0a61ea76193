// The main loop for packed 4-bit weights that a prepass has expanded to FP8. It promotes their sums.
#include "search/prelude.h"
#include "sm90/mainloop.h"

enum { LEAST_TILES_ALONG_M = 4 }; // with fewer, the prepass costs more than all the decoding that it saves

static void offer(bsm_enumeration *e, bsm_config config, bsm_level level) {
    const bsm_problem *problem = e->problem;
    const int tile_m = config.values[SM90_TILE][0];
    if (bsm_sm90_may_expand_packed(problem) && tile_m >= 128 && problem->m >= (int64_t)LEAST_TILES_ALONG_M * tile_m)
        bsm_sm90_offer_chains(e, bsm_sm90_with(config, SM90_EXPAND, SM90_EXPAND_B), level);
}

static bsm_status resolve(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    bsm_sm90_set_types(l, l->type[BSM_SIDE_A], bsm_fragment_type(&kernel->problem));
    return bsm_sm90_resolve_promotion(kernel);
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_sm90_write_promotion(kernel, source);
    bsm_write_decoder(&kernel->problem, source);
}

const bsm_sm90_mainloop bsm_sm90_expanded = {
    .name = "expanded",
    .type_name = "PromoteMainloop",
    .has_own_prepass = true,
    .is_for_packed_b = true,
    .applies = bsm_sm90_expands_packed,
    .offer = offer,
    .add_costs = bsm_sm90_add_promotion_costs,
    .resolve = resolve,
    .registers = bsm_sm90_promotion_registers,
    .write_prelude = write_prelude,
    .plan = bsm_sm90_plan_block_scales,
};
