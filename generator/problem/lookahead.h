// Which weights a layer's first part fetches into L2 for the GEMM behind it.
#ifndef BSM_LOOKAHEAD_H
#define BSM_LOOKAHEAD_H

#include "problem/layer.h"

typedef struct {
    const char *data;
    int64_t group_bytes, group_stride;
    int64_t wanted_bytes; // about what memory delivers before that GEMM starts
} bsm_next_weights;

// False for any other part, and where there are so many tokens that the fetches would only delay its own.
bool bsm_next_weights_of(const bsm_layer_parts *parts, int part, const bsm_checked_operands *layer, int64_t tokens,
                         bsm_next_weights *next);

// In at most so many slices.
bsm_lookahead bsm_lookahead_of(const bsm_next_weights *next, unsigned slices);

#endif
