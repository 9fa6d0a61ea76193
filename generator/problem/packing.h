// Packed weights: which pairs of formats have them, and their size. docs/packing.md has the order of the bytes.
#ifndef BSM_PACKING_H
#define BSM_PACKING_H

#include "problem/problem.h"

// A strip is 64 rows. Along K it falls into steps of two halves, and its last step may lack the second.
enum { BSM_STRIP_ROWS = 64, BSM_PACKED_STEP_K = 128, BSM_PACKED_HALF_K = 64 };

// In bytes, for one strip. Scales count with their zero points.
typedef struct {
    int row_scales;  // at the strip's start
    int step_scales; // in each step's middle
    int half_codes;
    int64_t strip;
} bsm_packing;

// These take a GEMM, a pack or an unpack.
bsm_packing bsm_packing_of(const bsm_problem *problem);
const char *bsm_against_packing(const bsm_problem *problem);   // the rule that its formats or its K break, or NULL
const char *bsm_against_streaming(const bsm_problem *problem); // of its weights straight into registers

static inline bool bsm_is_packed(const bsm_problem *problem) { return problem->b_layout == BSM_PACKED; }
static inline bool bsm_is_repacking(const bsm_problem *p) { return p->op == BSM_OP_PACK || p->op == BSM_OP_UNPACK; }

// Whether a format's scales lie among its packed codes. Those in fp32 stay an operand of their own.
bool bsm_packs_scales(bsm_format format);

// Whether this pair has kernels for packed weights alone.
bool bsm_needs_packing(bsm_format a, bsm_format b);

// The elements of K that are summed apart, then scaled and added in fp32. It is 0 if the weights carry their scales
// into the MMAs, which then keep the whole sum.
int bsm_promotion_interval(const bsm_problem *problem);

// The type in which the MMAs get the weights.
bsm_type bsm_fragment_type(const bsm_problem *problem);

#endif
