#include "winner.h"

#include "base/status.h"

bsm_status bsm_prepare_winner(const char *cache, const bsm_problem *problem, bsm_origin last_origin, bsm_gemm **gemm) {
    const bsm_prepare_options options = {.size = sizeof options, .last_origin = last_origin, .no_compile = 1};
    bsm_cache *opened = NULL;
    BSM_TRY(bsm_open(cache, NULL, &opened));
    const bsm_status status = bsm_prepare(opened, problem, &options, gemm);
    bsm_close(opened);
    return status;
}
