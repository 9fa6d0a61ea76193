// The one argument of the kernels that prepare weights. The host's C and the kernels' C++ both include this.
#ifndef BSM_WEIGHTS_ARGS_H
#define BSM_WEIGHTS_ARGS_H

#include "args.h"

typedef struct {
    bsm_view codes, scales, zero_points;
    bsm_view other; // the packed strips, or the 16-bit values
    unsigned rows, k;
} bsm_weights_args;

#endif
