// The one argument of a conversion's kernels. The host's C and the kernels' C++ both include this.
#ifndef BSM_CONVERT_ARGS_H
#define BSM_CONVERT_ARGS_H

#include "experts/args.h"

// The first pass of two fills the workspace with the amaxes of its blocks, repeated as need be.
enum { BSM_AMAX_THREADS = 1024, BSM_AMAX_SLOTS = 256, BSM_CONVERT_SHARED_BYTES = 4 * 32 };

// A block that sorts tokens has the rows of its own token in shared memory.
enum { BSM_DESTINATION_BYTES = 4 * 32 };

// A norm has a partial sum in shared memory for each span of a row that one warp loads at once.
enum { BSM_NORM_SPAN = 32 * 8 };

typedef struct {
    bsm_view a, d, a_scales, d_scales;
    float *tensor_scale; // FP8's one scale, or NVFP4's global one, which may be null
    unsigned *amaxes;
    unsigned long long a_policy, d_policy;
    unsigned rows, columns;             // of elements; for convert_scales, of scales
    unsigned scale_rows, scale_columns; // that are written, with a tiled layout's padding
    unsigned tiles;
    unsigned prefetch_tiles; // of each block, fetched into L2 before the previous kernel has ended
    bsm_divisor tiles_across;
    int release_early;
    float epsilon;
    bsm_view norm_weight, residual, new_residual;
    bsm_clamp clamp;
    bsm_choices choices;
    bsm_lookahead lookahead; // each slice has a block of its own, at the grid's end
} bsm_convert_args;

#endif
