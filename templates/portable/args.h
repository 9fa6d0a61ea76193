// The one argument of a portable or a streaming GEMM. The host's C and the kernels' C++ both include this.
#ifndef BSM_PORTABLE_ARGS_H
#define BSM_PORTABLE_ARGS_H

#include "experts/args.h"

typedef struct {
    int sides[3]; // M, N and K
    int groups;
    unsigned tiles[2]; // that cover M and N
    unsigned band;     // tiles along M that walk along N together
    float alpha, beta;
    bsm_view operands[2], bias, d;
    bsm_view scales[2]; // those that change along K
    bsm_view epilogue_scales[2];
    const int *routing, *row_tokens;

    // Of the streaming kernel
    unsigned long long weight_policy;
    int release_early;  // let the next kernel start at once, not as blocks exit
    int prefetch_steps; // that a warp fetches into L2 behind its first one

    bsm_epilogue_args epilogue;
    bsm_choices choices; // of expert_up and expert_down
} bsm_portable_args;

#endif
