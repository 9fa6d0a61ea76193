// The weight that a token gives to one of its experts. That of the shared expert is 1.
#ifndef BSM_EXPERTS_CHOICE_WEIGHT_CUH
#define BSM_EXPERTS_CHOICE_WEIGHT_CUH

#include "experts/args.h"
#include "prelude.cuh"

DEVICE float weight_of(const bsm_choices &choices, u32 token, u32 slot) {
    if (slot == TOP_K) return 1;
    return __fmul_rn(choices.scale,
                     read_element<FP32>(choices.weights.data, token * choices.weights.row_stride + slot));
}

#endif
