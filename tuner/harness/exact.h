// The judge of the conversions, which have one right answer. judge.c calls it.
#ifndef BSM_EXACT_H
#define BSM_EXACT_H

#include "judge.h"

// Makes an image of each output of set 0 as it must become, with its guards and padding.
bsm_status bsm_exact_compute_reference(bsm_workload *w);

// Compares the outputs with their images, and the guard behind `workspace_bytes` with the poison.
bsm_status bsm_exact_judge(bsm_workload *w, size_t workspace_bytes, bsm_judgement *judgement);

#endif
