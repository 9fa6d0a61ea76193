// The check of the conversions, which have one right answer. verify.c calls it.
#ifndef BSM_EXACT_H
#define BSM_EXACT_H

#include "verify.h"

// Makes an image of each output of set 0 as it must become, with its guards and padding.
bsm_status bsm_exact_compute_reference(bsm_workload *w);

// For a GEMM that quantizes D. Its images take so much of check_memory, and must be made anew before each comparison.
size_t bsm_exact_image_bytes(const bsm_workload *w);
bsm_status bsm_exact_admit_product(const bsm_workload *w, const bsm_expected_outputs *expected);

// Compares the outputs with their images, and the guard behind `workspace_bytes` with the poison.
bsm_status bsm_exact_verify(bsm_workload *w, size_t workspace_bytes, bsm_check_result *check);

#endif
