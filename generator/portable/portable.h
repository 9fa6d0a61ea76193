// The GEMM families on cp.async. Two are templates/portable/gemm.cu; that of sm_100a has a main loop of its own.
#ifndef BSM_PORTABLE_H
#define BSM_PORTABLE_H

#include "search/family.h"

extern const bsm_family bsm_portable, bsm_sm100_block_scaled, bsm_sm120_block_scaled;

// The band is a launch argument.
typedef enum {
    PORTABLE_TILE,
    PORTABLE_WARPS,
    PORTABLE_SLICES,
    PORTABLE_STAGES,
    PORTABLE_ISA,
    PORTABLE_BAND,
    PORTABLE_PARAM_COUNT
} bsm_portable_slot;
_Static_assert((int)PORTABLE_PARAM_COUNT <= BSM_PARAMS_MAX, "raise BSM_PARAMS_MAX");

void bsm_portable_enumerate(bsm_enumeration *e);
bool bsm_portable_is_pointless(const bsm_kernel *kernel, const bsm_device *device);
double bsm_portable_estimate_us(const bsm_kernel *kernel, const bsm_device *device);
void bsm_portable_write_prelude(const bsm_kernel *kernel, bsm_buffer *source);
bsm_portable_args bsm_portable_args_of(const bsm_problem *problem, const bsm_checked_operands *operands,
                                       const int tile[2]);
void bsm_portable_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                       bsm_plan *plan);

#endif
