// Inputs that try a quantizer harder than the harness's normal ones.
#ifndef BSM_TESTS_SAMPLES_H
#define BSM_TESTS_SAMPLES_H

#include "rig.h"

typedef enum {
    NORMAL,
    NEGATIVE,
    TINY,
    HUGE,
    TIES,       // and their neighbours
    EVERY_SIZE, // each row has its own exponent
    ZERO_BLOCKS,
    ALL_ZERO,
    NOT_FINITE,
    SAMPLE_KINDS
} sample_kind;

// Replaces A in a workload of quantize, before its first check.
void fill_with(const bsm_workload *workload, sample_kind kind);

// Reads the start of one of set 0's matrices.
void download(const bsm_workload *workload, bsm_role role, void *to, size_t bytes);

#endif
