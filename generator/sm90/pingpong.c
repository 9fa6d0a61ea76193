// Two warpgroups take tiles in turns, so that one's epilogue hides under the other's MMAs. This pays when K is short.
#include "sm90/sm90.h"

static const bsm_param *const params[] = {
    &bsm_sm90_params[SM90_TILE],
    &bsm_sm90_params[SM90_MMA_N],
    &bsm_sm90_params[SM90_CHAIN],
    &bsm_sm90_params[SM90_CLUSTER],
    &bsm_sm90_params[SM90_STORE_SLOTS],
    &bsm_sm90_params[SM90_EXPAND],
    &bsm_sm90_params[SM90_TILES],
    &bsm_sm90_params[SM90_STAGES],
    &bsm_sm90_params[SM90_BAND],
    &bsm_sm90_params[SM90_PDL],
    &bsm_sm90_params[SM90_PREFETCH],
    &bsm_sm90_params[SM90_EVICT],
    NULL,
};

static void enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device) {
    const int64_t tallest = bsm_census_of(problem)->largest[BSM_ALONG_M];
    for (int slabs = 1; slabs <= 3 && (int64_t)(slabs - 1) * SM90_SLAB < tallest; slabs++)
        for (int columns = 64; columns <= 256; columns += 8)
            bsm_sm90_offer_tile(enumeration, device, &bsm_sm90_pingpong, slabs * SM90_SLAB, columns,
                                (bsm_level){1, 0, slabs == 2 ? 0 : slabs, bsm_sm90_width_digit(columns)});
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.teams = 2;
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
