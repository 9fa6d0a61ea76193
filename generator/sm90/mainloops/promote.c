// The main loop for FP8, which adds each step's sum in fp32 and applies its block scales, if any.
#include "base/numbers.h"
#include "search/prelude.h"
#include "sm90/fit.h"
#include "sm90/mainloop.h"

static bool is_block_scaled(const bsm_kernel *kernel) {
    return bsm_format_of(kernel->problem.b)->scaling == BSM_PER_BLOCK;
}

// The rows that share a scale.
static int scale_rows(const bsm_kernel *kernel, int side) {
    return is_block_scaled(kernel) ? bsm_operand_of(&kernel->problem, (bsm_side)side).block_rows : 1;
}

// The most rows of a tile that never straddle two scale blocks.
static int granule(const bsm_kernel *kernel, int side) {
    return bsm_power_of_two_in(kernel->sm90.tile[side], scale_rows(kernel, side));
}

static bool takes(const bsm_problem *problem) {
    return bsm_format_of(problem->b)->scaled && !bsm_is_microscaled(problem->b) && !problem->fast_accum;
}

static bool applies(const bsm_kernel *kernel) { return takes(&kernel->problem); }

static void offer(bsm_enumeration *e, const bsm_device *device, bsm_config config, bsm_level level) {
    if (takes(bsm_enumerated_problem(e))) bsm_sm90_offer_chains(e, device, config, level);
}

void bsm_sm90_offer_chains(bsm_enumeration *e, const bsm_device *device, bsm_config config, bsm_level level) {
    static const int chains[] = {1, 4};
    for (int i = 0; i < BSM_COUNT(chains); i++) {
        config.values[SM90_CHAIN][0] = chains[i];
        bsm_sm90_offer_variant(e, device, &config, level);
    }
}

static bsm_status resolve(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    l->chain = bsm_settle(kernel, SM90_CHAIN, 1);
    l->scale_warps = is_block_scaled(kernel);
    for (int side = 0; side < 2 && l->scale_warps; side++)
        l->step_scale_bytes[side] = 4 * l->tile[side] / granule(kernel, side);
    return BSM_OK;
}

// A chain keeps two partial sums.
static int registers(const bsm_kernel *kernel, int mma_n) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const int column_granule = granule(kernel, !l->swap);
    const int column_scales = l->columns / (column_granule == 1 ? 4 : column_granule);
    const int scales = is_block_scaled(kernel) ? 2 * bsm_sm90_row_blocks(l) + column_scales : 0;
    return (l->chain > 1 ? 2 : 1) * mma_n / 2 + scales;
}

static void add_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (l->chain > 1) {
        costs->waits += FITTED(chained_step);
    } else {
        costs->tensor += costs->passes * costs->pass * FITTED(unchained);
        costs->waits += costs->passes / l->warpgroups * (FITTED(pass_wait) + FITTED(promotion_per_column) * l->mma_n);
    }
    if (is_block_scaled(kernel) && granule(kernel, !l->swap) == 1) { // each sum needs a product of scales of its own
        const double products = FITTED(column_scale) * l->rows / SM90_MMA_M * l->columns;
        costs->tensor += products;
        costs->waits += products / l->warpgroups;
    }
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_write_int(source, "CHAIN", kernel->sm90.chain);
    bsm_write_bool(source, "BLOCK_SCALED", is_block_scaled(kernel));
    bsm_write_ints(source, "SCALE_ROWS", (int[]){scale_rows(kernel, 0), scale_rows(kernel, 1)});
    bsm_write_ints(source, "SCALE_GRANULE", (int[]){granule(kernel, 0), granule(kernel, 1)});
    bsm_write_ints(source, "STEP_SCALES_AT", kernel->sm90.step_scales_at);
}

static bool is_aligned_column(const bsm_kernel *kernel, const bsm_launch_args *args, bsm_side side) {
    const bsm_view *scales = &args->scales[side];
    const int64_t strides = scales->group_stride | (args->steps > 1 ? scales->column_stride : 0);
    return scales->row_stride == 1 && (uintptr_t)scales->data % 16 == 0 && strides % 4 == 0 &&
           !bsm_sm90_is_off_the_grid(&kernel->problem, side);
}

// Decides which scales come by TMA, and how many lanes copy the others.
static void plan(const bsm_kernel *kernel, bsm_launch_args *args) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!is_block_scaled(kernel)) return;
    args->bulk_scales = l->tile[0] * l->tile[1] >= 128 * 128; // measured: smaller tiles lose by it
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++)
        args->bulk_scales &= scale_rows(kernel, side) > 1 || is_aligned_column(kernel, args, side);
    args->scale_lanes = 1;
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const bool in_bulk = args->bulk_scales && scale_rows(kernel, side) == 1;
        const int rows = BSM_MIN(args->sides[side], l->tile[side]);
        const int lanes = in_bulk ? args->sides[side] % 4 : (int)bsm_ceil_div(rows, granule(kernel, side));
        args->scale_lanes = BSM_MAX(args->scale_lanes, BSM_MIN(lanes, 32));
    }
}

const bsm_sm90_mainloop bsm_sm90_promote = {
    .name = "promote",
    .type_name = "PromoteMainloop",
    .applies = applies,
    .offer = offer,
    .add_costs = add_costs,
    .resolve = resolve,
    .registers = registers,
    .write_prelude = write_prelude,
    .plan = plan,
};
