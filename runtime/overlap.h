// Whether the buffers of a launch share memory.
#ifndef BSM_OVERLAP_H
#define BSM_OVERLAP_H

#include "problem/operands.h"

// The bytes of a strided buffer: counts[0] lines of line_bytes each, in each of counts[1] groups.
typedef struct {
    uintptr_t start;
    int64_t line_bytes;
    int64_t counts[2], stride_bytes[2]; // strides are never negative
} bsm_footprint;

// The answer is exact: views that interleave without sharing a byte do not overlap.
bool bsm_footprints_overlap(const bsm_footprint *a, const bsm_footprint *b);

// Refuses a launch in which an output, or the `workspace_bytes` that it uses of the workspace, overlaps any other
// buffer. The exception is a C or a residual that is also its sum. It runs on the launch path, so it does not allocate.
bsm_status bsm_check_overlap(const bsm_problem *problem, const bsm_checked_operands *operands, size_t workspace_bytes);

#endif
