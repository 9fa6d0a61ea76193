// The check of the conversions, which have one right answer. verify.c calls it.
#ifndef BSM_EXACT_H
#define BSM_EXACT_H

#include "verify.h"

// Makes an image of each output of set 0 as it must become, with its guards and padding.
bsm_status bsm_exact_compute_reference(bsm_workload *w);

// Compares the outputs with their images, and the guard behind `workspace_bytes` with the poison.
bsm_status bsm_exact_verify(bsm_workload *w, size_t workspace_bytes, bsm_check_result *check);

#endif
