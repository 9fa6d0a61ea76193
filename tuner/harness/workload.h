// A problem's operands on the GPU, filled with seeded data, and the judge of what a kernel makes of them.
#ifndef BSM_WORKLOAD_H
#define BSM_WORKLOAD_H

#include "harness.h"
#include "harness_args.h"
#include "operands.h"

typedef struct {
    uint64_t seed;
    int sets;                        // copies with different data, so that timing reads memory and not L2; 0 means 1
    int64_t padding[BSM_ROLE_COUNT]; // elements added to each stride
    bool positive;                   // operands of one sign, on which truncation errors add up
    bool bare_inputs;                // no guards round inputs, so that a memory checker sees every stray read
    int64_t first_judged_row;        // spares a huge problem most of its reference
} bsm_workload_options;

// One matrix in every set. Guards and padding hold NaN.
typedef struct {
    CUdeviceptr memory;
    size_t guard_bytes, set_bytes;
    int64_t stride;
    bsm_array array; // of set 0
} bsm_workload_part;

typedef struct {
    bsm_harness *harness;
    bsm_problem problem;
    bsm_workload_options options;
    bsm_workload_part parts[BSM_ROLE_COUNT];
    CUdeviceptr judgement; // the verdict, then the reference of set 0
} bsm_workload;

typedef struct {
    bool right;
    double worst; // the largest error among the right outputs, as a share of what is allowed
    bsm_line why; // if it is not right
} bsm_judgement;

// How many sets the timing method asks for: enough to cycle through five times L2.
int bsm_timing_sets(const bsm_problem *problem, const bsm_device *device);

bsm_status bsm_workload_create(bsm_harness *harness, const bsm_problem *problem, const bsm_workload_options *options,
                               bsm_workload *workload);
void bsm_workload_destroy(bsm_workload *workload);

bsm_operands bsm_workload_operands(const bsm_workload *workload, int set);

// Done once; the first judgement does it if need be.
bsm_status bsm_workload_compute_reference(bsm_workload *w);

// Fills set 0's output and its guards with NaN.
bsm_status bsm_workload_poison(const bsm_workload *workload);

// Compares set 0's output with the reference, element by element, and its guards and padding with the poison.
bsm_status bsm_workload_judge(bsm_workload *w, bsm_judgement *judgement);

// Poisons, launches and judges.
bsm_status bsm_workload_check(bsm_workload *workload, const bsm_launcher *launcher, bsm_judgement *judgement);

#endif
