// Turns a look-up's choices into loaded kernels, and falls back from those that fail.
#ifndef BSM_LOAD_H
#define BSM_LOAD_H

#include "handles.h"

// Fills a gemm whose problem, max_m and context are set. That context must be current.
bsm_status bsm_load_kernels(bsm_cache *cache, const bsm_device *device, const bsm_prepare_options *options,
                            bsm_gemm *gemm);

void bsm_unload_kernels(bsm_gemm *gemm);

#endif
