// All warpgroups share one tile. This allows the largest tiles, which move the fewest bytes for each FLOP.
#include "base/numbers.h"
#include "sm90/sm90.h"

static const bsm_param *const params[] = {
    &bsm_sm90_params[SM90_TILE],        &bsm_sm90_params[SM90_WARPGROUPS], &bsm_sm90_params[SM90_MMA_N],
    &bsm_sm90_params[SM90_CHAIN],       &bsm_sm90_params[SM90_CLUSTER],    &bsm_sm90_params[SM90_SPLIT],
    &bsm_sm90_params[SM90_STORE_SLOTS], &bsm_sm90_params[SM90_EXPAND],     &bsm_sm90_params[SM90_TILES],
    &bsm_sm90_params[SM90_STAGES],      &bsm_sm90_params[SM90_BAND],       &bsm_sm90_params[SM90_PDL],
    &bsm_sm90_params[SM90_PREFETCH],    &bsm_sm90_params[SM90_EVICT],      NULL,
};

static void enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device) {
    static const struct { int rows, digit; } heights[] = {{128, 0}, {64, 1}, {256, 2}, {192, 2}};
    const int64_t tallest = bsm_census_of(problem)->largest[BSM_ALONG_M];
    for (int i = 0; i < BSM_COUNT(heights); i++) {
        if (heights[i].rows > bsm_round_up(BSM_MAX(tallest, 1), SM90_SLAB)) continue;
        for (int columns = 16; columns <= 256; columns += 8)
            bsm_sm90_offer_tile(enumeration, device, &bsm_sm90_cooperative, heights[i].rows, columns,
                                (bsm_level){0, 0, heights[i].digit, bsm_sm90_width_digit(columns)});
    }
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.teams = 1;
    return bsm_sm90_resolve(kernel, device);
}

const bsm_family bsm_sm90_cooperative = {
    .name = "sm90_cooperative",
    .summary = "warpgroups share a tile; the last wave may split K",
    .params = params,
    .enumerate = enumerate,
    .resolve = resolve,
    BSM_SM90_FAMILY,
};
