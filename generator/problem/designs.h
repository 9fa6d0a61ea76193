// The choice between the two designs of a layer of experts for a few tokens. Sorted, it reads each expert once.
// Unsorted, it needs two launches fewer, but reads an expert for each token that chose it.
#ifndef BSM_DESIGNS_H
#define BSM_DESIGNS_H

#include "problem/layer.h"

enum { BSM_UNSORTED_TOKENS_MAX = 16 };

// False unless a layer leaves its design open, and the unsorted one may win at its M.
bool bsm_unsorted_rival_of(const bsm_problem *layer, bsm_problem *rival);

// The measured time of a part, or NaN.
typedef double bsm_part_timer(void *context, const bsm_problem *part);

// Gives the layer with the design that was measured faster at its M, or else as it is.
bsm_problem bsm_with_faster_design(const bsm_problem *layer, bsm_part_timer *time_of, void *context);

#endif
