// B takes wgmma's 64-row side and A its narrow one, so a tile may be 8 rows of A. With K split over a cluster, this
// keeps every SM loading when M is small.
#include "numbers.h"
#include "sm90.h"

enum { TILE_M_MAX = 128 };

static const bsm_param *const params[] = {
    &bsm_sm90_params[SM90_TILE],
    &bsm_sm90_params[SM90_WARPGROUPS],
    &bsm_sm90_params[SM90_MMA_N],
    &bsm_sm90_params[SM90_CHAIN],
    &bsm_sm90_params[SM90_CLUSTER],
    &bsm_sm90_params[SM90_SPLIT],
    &bsm_sm90_params[SM90_STORE_SLOTS],
    &bsm_sm90_params[SM90_STAGES],
    &bsm_sm90_params[SM90_BAND],
    &bsm_sm90_params[SM90_PDL],
    &bsm_sm90_params[SM90_PREFETCH],
    &bsm_sm90_params[SM90_EVICT],
    NULL,
};

// Tiles that cover M in one or two even parts.
static void enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device) {
    for (int parts = 1; parts <= (problem->m > 16 ? 2 : 1); parts++) {
        const int64_t part = bsm_ceil_div(BSM_MAX(problem->m, 1), parts);
        const int64_t tile_m = bsm_round_up(part, part > 32 ? 16 : 8);
        for (int slabs = 1; slabs <= 4 && tile_m <= TILE_M_MAX; slabs++)
            bsm_sm90_offer_tile(enumeration, device, &bsm_sm90_swap, (int)tile_m, slabs * SM90_SLAB,
                                (bsm_level){0, 0, slabs - 1, 2 * (parts - 1)});
    }
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    kernel->sm90.teams = 1;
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
