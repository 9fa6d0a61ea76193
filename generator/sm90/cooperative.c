// All warpgroups share one tile. This allows the largest tiles, which move the fewest bytes for each FLOP.
#include "base/numbers.h"
#include "sm90/sm90.h"

static const bsm_param *const params[] = {
    SM90_PARAM(TILE),    SM90_PARAM(WARPGROUPS), SM90_PARAM(MMA_N),       SM90_PARAM(CHAIN),
    SM90_PARAM(CLUSTER), SM90_PARAM(SPLIT),      SM90_PARAM(STORE_SLOTS), SM90_PARAM(EXPAND),
    SM90_PARAM(TILES),   SM90_PARAM(STAGGER),    SM90_LAUNCH_PARAMS,      NULL,
};

static void enumerate(bsm_enumeration *e) {
    static const struct { int rows, digit; } heights[] = {{128, 0}, {64, 1}, {256, 2}, {192, 2}};
    const int64_t tallest = bsm_work_summary_of(e->problem)->largest[BSM_ALONG_M];
    for (int i = 0; i < BSM_COUNT(heights); i++) {
        if (heights[i].rows > bsm_round_up(BSM_MAX(tallest, 1), SM90_MMA_M)) continue;
        for (int columns = 16; columns <= 256; columns += 8)
            bsm_sm90_offer_tile(e, heights[i].rows, columns,
                                (bsm_level){0, 0, heights[i].digit, bsm_sm90_width_digit(columns)});
    }
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.consumers = 1;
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
