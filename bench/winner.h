// A tuned kernel, reached as a user reaches it: through the public API alone.
#ifndef BSM_WINNER_H
#define BSM_WINNER_H

#include "blocksmith.h"

// Opens the cache and prepares the problem's winner from its stored cubin. No later step may stand in for it.
bsm_status bsm_prepare_winner(const char *cache, const bsm_problem *problem, bsm_origin last_origin, bsm_gemm **gemm);

#endif
