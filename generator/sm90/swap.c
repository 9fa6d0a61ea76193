// B takes wgmma's 64-row side and A its narrow one, so a tile may be 8 rows of A. With K split over a cluster, this
// keeps every SM loading when M is small.
#include "base/numbers.h"
#include "sm90/sm90.h"

static const bsm_param *const params[] = {
    SM90_PARAM(TILE),
    SM90_PARAM(WARPGROUPS),
    SM90_PARAM(MMA_N),
    SM90_PARAM(CHAIN),
    SM90_PARAM(CLUSTER),
    SM90_PARAM(SPLIT),
    SM90_PARAM(STORE_SLOTS),
    SM90_PARAM(EXPAND),
    SM90_PARAM(DECODERS),
    SM90_PARAM(TILES),
    SM90_PARAM(STAGGER),
    SM90_LAUNCH_PARAMS,
    NULL,
};

// Four row blocks are a usual choice where they are decoded, and so need little room and bandwidth. They also are for
// an even part of a few hundred rows, which no other family can take.
static void offer_height(bsm_enumeration *e, int64_t tile_m, int digit, bool is_even_part) {
    const bsm_problem *problem = e->problem;
    const bool is_decoded = bsm_is_packed(problem) || (bsm_is_microscaled(problem->b) && tile_m > SM90_MMA_M);
    const int highest = is_even_part || is_decoded ? 2 : 3;
    const int fewest = (int)bsm_ceil_div(bsm_tile_unit(problem), SM90_MMA_M);
    for (int row_blocks = 1; row_blocks <= 4; row_blocks++) {
        const bool shares_block_of_d = row_blocks < fewest;
        const int rows_digit = shares_block_of_d ? 1 : BSM_MIN(row_blocks - fewest, highest);
        bsm_sm90_offer_tile(e, (int)tile_m, row_blocks * SM90_MMA_M, (bsm_level){0, 0, rows_digit, digit});
    }
}

// The other families round M up to a multiple of 64, which wastes much of a few hundred rows.
static void offer_even_parts(bsm_enumeration *e, int64_t m) {
    enum { USUAL_HEIGHT = 128, PARTS_MAX = 4 };
    offer_height(e, USUAL_HEIGHT, 2, false);
    for (int64_t parts = bsm_ceil_div(m, 256); parts <= PARTS_MAX && m % SM90_MMA_M; parts++)
        for (int unit = 8; unit <= 16; unit *= 2) // only the larger allows TMA stores
            offer_height(e, bsm_round_up(bsm_ceil_div(m, parts), unit), 2, true);
}

// Only here can a microscaled or packed B be decoded in registers, which pays at any M.
static void enumerate(bsm_enumeration *e) {
    const bsm_problem *problem = e->problem;
    const int64_t tallest = BSM_MAX(bsm_work_summary_of(problem)->largest[BSM_ALONG_M], 1);
    const bool decodes = bsm_sm90_decodes_b(problem), is_grouped = bsm_is_grouped(problem);
    const int64_t most = decodes ? 256 : 128;
    for (int parts = 1; parts <= (tallest > 16 ? 2 : 1); parts++) {
        const int64_t part = bsm_ceil_div(tallest, parts), tile_m = bsm_round_up(part, part > 32 ? 16 : 8);
        if (tile_m <= most) offer_height(e, tile_m, 2 * (parts - 1), false);
    }
    if (!decodes && !is_grouped) {
        if (tallest > 2 * most) offer_even_parts(e, tallest);
        return;
    }
    for (int tile_m = is_grouped ? 8 : 32; tile_m <= BSM_MIN(most, 2 * tallest - 1); tile_m += BSM_MIN(tile_m, 32))
        offer_height(e, tile_m, tile_m & (tile_m - 1) ? 2 : 1, false);
    if (problem->alignment) offer_height(e, 8, 0, false); // which divides any alignment
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.consumers = 1;
    kernel->sm90.swap = true;
    return bsm_sm90_resolve(kernel, device);
}

const bsm_family bsm_sm90_swap = {
    .name = "sm90_swap",
    .summary = "A and B change sides, for a small M; K may be split over a cluster",
    .params = params,
    .enumerate = enumerate,
    .resolve = resolve,
    BSM_SM90_FAMILY,
};
