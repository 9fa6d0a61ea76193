// The main loop for FP8, which adds each step's sum in fp32 and applies its block scales, if any.
#include "base/numbers.h"
#include "search/prelude.h"
#include "sm90/fit.h"
#include "sm90/mainloop.h"

static bool takes(const bsm_problem *problem) {
    return bsm_format_of(problem->b)->scaled && !bsm_is_microscaled(problem->b) && !problem->fast_accum;
}

static bool applies(const bsm_kernel *kernel) { return takes(&kernel->problem); }

static void offer(bsm_enumeration *e, bsm_config config, bsm_level level) {
    if (takes(e->problem)) bsm_sm90_offer_chains(e, config, level);
}

void bsm_sm90_offer_chains(bsm_enumeration *e, bsm_config config, bsm_level level) {
    static const int chains[] = {1, 4};
    for (int i = 0; i < BSM_COUNT(chains); i++) {
        config.values[SM90_CHAIN][0] = chains[i];
        bsm_sm90_offer_variant(e, config, level);
    }
}

bsm_status bsm_sm90_resolve_promotion(bsm_kernel *kernel) {
    kernel->sm90.chain = bsm_settle(kernel, SM90_CHAIN, 1);
    bsm_sm90_resolve_block_scales(kernel);
    return BSM_OK;
}

// A chain keeps two partial sums.
int bsm_sm90_promotion_registers(const bsm_kernel *kernel, int mma_n) {
    return (kernel->sm90.chain > 1 ? 2 : 1) * mma_n / 2 + bsm_sm90_block_scale_registers(kernel);
}

void bsm_sm90_add_promotion_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (l->chain > 1) {
        enum { CHAIN_START = 100 }; // measured against the same configs without a chain
        costs->waits += FITTED(chained_step);
        if (l->warpgroups > 1) costs->startup += CHAIN_START;
    } else {
        costs->tensor += costs->passes * costs->pass * FITTED(unchained);
        costs->waits += costs->passes / l->warpgroups * (FITTED(pass_wait) + FITTED(promotion_per_column) * l->mma_n);
    }
    if (bsm_sm90_scales_each_column(kernel)) { // each sum needs a product of scales of its own
        const double products = FITTED(column_scale) * l->rows / SM90_MMA_M * l->columns;
        costs->tensor += products;
        costs->waits += products / l->warpgroups;
    }
}

// The rotated loop gains 1% to 3% with two full passes, and loses with other tiles. It adds one pass of FMAs to each
// tile, which only a long K repays.
static bool rotates(const bsm_kernel *kernel) {
    enum { FULL_PASS = 128, LEAST_K = 3072 };
    const bsm_sm90_layout *l = &kernel->sm90;
    return l->chain == 1 && l->warpgroups == 2 && l->mma_n == FULL_PASS &&
           bsm_sm90_row_blocks(l) * l->columns == 2 * FULL_PASS && kernel->problem.k >= LEAST_K;
}

void bsm_sm90_write_promotion(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_write_int(source, "CHAIN", kernel->sm90.chain);
    bsm_write_bool(source, "ROTATES", rotates(kernel));
    bsm_sm90_write_block_scales(kernel, source);
}

const bsm_sm90_mainloop bsm_sm90_promote = {
    .name = "promote",
    .type_name = "PromoteMainloop",
    .applies = applies,
    .offer = offer,
    .add_costs = bsm_sm90_add_promotion_costs,
    .resolve = bsm_sm90_resolve_promotion,
    .registers = bsm_sm90_promotion_registers,
    .write_prelude = bsm_sm90_write_promotion,
    .plan = bsm_sm90_plan_block_scales,
};
