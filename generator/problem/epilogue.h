// What a gate, a residual and a quantized D ask of a GEMM's problem and of its tiles.
#ifndef BSM_EPILOGUE_H
#define BSM_EPILOGUE_H

#include "problem/problem.h"

// The part of bsm_problem_finish that only they need.
bsm_status bsm_epilogue_finish(bsm_problem *problem);

// The rule that a GEMM's or a quantizer's gate breaks, or NULL.
const char *bsm_against_gate(const bsm_problem *problem);

static inline int bsm_sums_per_output(const bsm_problem *problem) { return problem->gate ? 2 : 1; }

// Whether an output needs more than its own sum.
static inline bool bsm_combines_columns(const bsm_problem *problem) { return problem->gate || problem->d_format; }

// Whether it could be the d_format of a D with so many columns.
bool bsm_epilogue_can_quantize(bsm_format format, int64_t columns);

// Of D's elements.
bsm_type bsm_stored_type(const bsm_problem *problem);

// The quantize problem that would make the GEMM's D of its unrounded result.
bsm_problem bsm_output_quantizer(const bsm_problem *problem);

// A tile's rows of B come in multiples of this, so that it holds each gate's up and whole blocks of D.
int bsm_tile_unit(const bsm_problem *problem);
bsm_status bsm_check_tile_unit(const bsm_problem *problem, int tile_n);

// How a tile's rows of an operand share fp32 block scales.
typedef struct {
    int block_rows; // that share one in memory; 1 if there are none
    int granule;    // the most rows of the tile that never straddle two blocks
} bsm_scale_sharing;

bsm_scale_sharing bsm_scale_sharing_of(const bsm_problem *problem, bsm_side side, int tile_rows);

#endif
