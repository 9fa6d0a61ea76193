// The main loop for packed weights, which the math warps decode in registers.
#include "base/numbers.h"
#include "problem/packing.h"
#include "search/prelude.h"
#include "sm90/fit.h"
#include "sm90/mainloop.h"

#include <math.h>

static bool applies(const bsm_kernel *kernel) { return !bsm_sm90_expands_packed(kernel); }

static bool promotes(const bsm_kernel *kernel) { return bsm_promotion_interval(&kernel->problem) > 0; }

static int halves_of(const bsm_sm90_layout *l) { return l->step_k / BSM_PACKED_HALF_K; }

static bsm_status resolve(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    const bsm_packing packing = bsm_packing_of(&kernel->problem);
    if (l->cluster[0] > 1) return BSM_REFUSE("packed weights cannot be multicast");

    // Whole steps of a wide tile would leave room for too few stages.
    l->step_k = l->columns > 128 && !promotes(kernel) ? BSM_PACKED_HALF_K : BSM_PACKED_STEP_K;
    l->type[BSM_SIDE_B] = bsm_fragment_type(&kernel->problem);
    l->by_tma[BSM_SIDE_B] = false;
    l->step_bytes[BSM_SIDE_A] = (int)bsm_bytes_of(l->type[BSM_SIDE_A], l->step_k);
    l->step_bytes[BSM_SIDE_B] =
        (int)bsm_ceil_div(packing.step_scales + halves_of(l) * packing.half_codes, BSM_STRIP_ROWS);
    bsm_sm90_resolve_block_scales(kernel);
    return BSM_OK;
}

static int registers(const bsm_kernel *kernel, int mma_n) {
    const bsm_problem *p = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const int codes = halves_of(l) * bsm_type_of(bsm_format_of(p->b)->element)->bits,
              decoder = 6 + 3 * (int)p->zero_points;
    const int batch_k = promotes(kernel) ? bsm_promotion_interval(p) : l->step_k;
    const int fragments = (int)bsm_bytes_of(l->type[BSM_SIDE_B], batch_k) / 8;
    return codes + decoder + fragments + (promotes(kernel) ? mma_n / 2 + bsm_sm90_block_scale_registers(kernel) : 0);
}

static void add_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool decodes = bsm_format_of(kernel->problem.b)->element != l->type[BSM_SIDE_B];
    const double halves = decodes * halves_of(l), decoding = FITTED(packed_half) * halves * l->rows / SM90_MMA_M;
    costs->tensor *= FITTED(packed_slowness);
    costs->tensor = fmax(costs->tensor, decoding) + FITTED(packed_overlap) * fmin(costs->tensor, decoding);
    costs->waits += FITTED(packed_wait) * halves * bsm_sm90_row_blocks(l);
    costs->startup += FITTED(packed_start) + FITTED(packed_queue) * costs->queue;
    costs->between_tiles += FITTED(decoded_tile);
    if (!promotes(kernel)) return;
    const double promotions =
        (double)l->rows / SM90_MMA_M * BSM_PACKED_STEP_K / bsm_promotion_interval(&kernel->problem);
    costs->tensor += promotions * l->columns * FITTED(packed_promotion);
    costs->waits += promotions / l->warpgroups *
                    (FITTED(pass_wait) * l->columns / l->mma_n + FITTED(promotion_per_column) * l->columns);
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_write_int(source, "STAGE_HALVES", halves_of(&kernel->sm90));
    bsm_sm90_write_block_scales(kernel, source);
    bsm_write_decoder(&kernel->problem, source);
}

const bsm_sm90_mainloop bsm_sm90_packed = {
    .name = "packed",
    .type_name = "PackedMainloop",
    .rows_from_registers = true,
    .is_for_packed_b = true,
    .applies = applies,
    .offer = bsm_sm90_offer_variant,
    .add_costs = add_costs,
    .resolve = resolve,
    .registers = registers,
    .write_prelude = write_prelude,
    .plan = bsm_sm90_plan_block_scales,
};
