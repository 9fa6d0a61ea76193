// The arguments of the kernels round a layer of experts. The host's C and the kernels' C++ both include this.
#ifndef BSM_EXPERTS_ARGS_H
#define BSM_EXPERTS_ARGS_H

#include "args.h"

// A choice is one of a token's experts. Up to so many, each block of a quantizer finds its own token's rows. More are
// sorted by a prepass, in which a thread takes one.
enum { BSM_UNSORTED_CHOICES_MAX = 2048, BSM_SORT_THREADS = 1024 };

typedef struct {
    bsm_view ids, weights, positions;
    const int *map;
    int *ends;       // of the groups' rows
    int *row_tokens; // or null
    unsigned tokens, groups, experts;
    float scale;
} bsm_choices;

// Of route, sort and combine.
typedef struct {
    bsm_choices choices;
    bsm_view a, d;
    const float *bias;
    unsigned columns, tiles;
    bsm_divisor tiles_across;
} bsm_experts_args;

#endif
