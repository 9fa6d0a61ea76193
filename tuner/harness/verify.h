// The check of what a kernel makes of a workload's set 0.
#ifndef BSM_VERIFY_H
#define BSM_VERIFY_H

#include "workload.h"

typedef struct {
    bool right;
    double worst; // the largest error among the right outputs, as a share of what is allowed
    bsm_line why; // if it is not right
} bsm_check_result;

// Done once; the first check does it if need be.
bsm_status bsm_workload_compute_reference(bsm_workload *w);

// Fills the output, its guards and the workspace with NaN.
bsm_status bsm_workload_poison(const bsm_workload *workload);

// Compares the output with the reference, element by element, and its guards and padding with the poison.
bsm_status bsm_workload_verify(bsm_workload *w, bsm_check_result *check);

// Poisons, launches and checks. It also sees a write just past the kernel's share of the workspace.
bsm_status bsm_workload_check(bsm_workload *workload, const bsm_launcher *launcher, bsm_check_result *check);

#endif
