// The ops that are not GEMMs: quantize, dequantize and convert_scales.
#ifndef BSM_CONVERSION_H
#define BSM_CONVERSION_H

#include "problem/experts.h"

// The part of bsm_problem_finish that only they need.
bsm_status bsm_conversion_finish(bsm_problem *problem);

enum { BSM_FUSED_K_UNIT = 8, BSM_NORM_K_MAX = 16384 };

// Whether a norm, a gate or a sort by expert comes with the quantizer.
static inline bool bsm_has_prologue(const bsm_problem *problem) {
    return problem->norm || problem->gate || bsm_dispatches(problem);
}

// What quantize reads, or dequantize writes.
bsm_type bsm_unquantized_type(const bsm_problem *problem);

// The rows that share a scale, or BSM_WHOLE.
int bsm_block_rows(const bsm_problem *problem);

// Whether the input's largest magnitude must be known before anything can be written.
bool bsm_takes_two_passes(const bsm_problem *problem);

#endif
