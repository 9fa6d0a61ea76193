// Two warpgroups take tiles in turns, so that one's epilogue hides under the other's MMAs. This pays when K is short,
// and at the power limit.
#include "sm90/sm90.h"

static const bsm_param *const params[] = {
    SM90_PARAM(TILE),    SM90_PARAM(MMA_N),       SM90_PARAM(CHAIN),
    SM90_PARAM(CLUSTER), SM90_PARAM(STORE_SLOTS), SM90_PARAM(EXPAND),
    SM90_PARAM(TILES),   SM90_LAUNCH_PARAMS,      NULL,
};

static void enumerate(bsm_enumeration *e) {
    const int64_t tallest = bsm_work_summary_of(e->problem)->largest[BSM_ALONG_M];
    for (int row_blocks = 1; row_blocks <= 3 && (int64_t)(row_blocks - 1) * SM90_MMA_M < tallest; row_blocks++)
        for (int columns = 64; columns <= 256; columns += 8)
            bsm_sm90_offer_tile(e, row_blocks * SM90_MMA_M, columns,
                                (bsm_level){1, 0, row_blocks == 2 ? 0 : row_blocks, bsm_sm90_width_digit(columns)});
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.consumers = 2;
    return bsm_sm90_resolve(kernel, device);
}

const bsm_family bsm_sm90_pingpong = {
    .name = "sm90_pingpong",
    .summary = "two warpgroups take tiles in turns",
    .params = params,
    .enumerate = enumerate,
    .resolve = resolve,
    BSM_SM90_FAMILY,
};
