// A problem's operands on the GPU, filled with seeded data.
#ifndef BSM_WORKLOAD_H
#define BSM_WORKLOAD_H

#include "harness.h"
#include "harness/args.h"
#include "problem/operands.h"
#include "problem/work.h"

// What the padding of inputs holds.
typedef enum { BSM_PAD_FF, BSM_PAD_00, BSM_PAD_7F, BSM_PAD_RANDOM } bsm_filler;

typedef struct {
    uint64_t seed;
    int sets;                        // copies with different data, so that timing reads memory and not L2; 0 means 1
    int64_t padding[BSM_ROLE_COUNT]; // elements added to each stride
    bsm_filler filler;
    bool positive;             // operands of one sign, on which truncation errors add up
    int tilt;                  // A's microscales vary along K by this many binades either way, and B's compensate
    bool many_global_scales;   // one for each row of B
    bool bare_inputs;          // no guards round inputs, so that a memory checker sees every stray read
    int64_t first_checked_row; // spares a huge problem most of its reference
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
    bsm_weights weights;      // of a packed B: those of set 0, unpacked
    CUdeviceptr workspace;    // enough for any kernel, and a guard; all sets share it
    int64_t sorted_rows;      // of a quantizer with a top_k: those that some choice takes
    bsm_box *boxes;           // of a grouped op: what the routing gives each group
    CUdeviceptr check_memory; // the mismatches, then the reference of set 0
} bsm_workload;

// How many sets the timing method asks for: enough to cycle through five times L2.
int bsm_timing_sets(const bsm_problem *problem, const bsm_device *device);

// A grouped op is routed as its load says.
bsm_status bsm_workload_create(bsm_harness *harness, const bsm_problem *problem, const bsm_workload_options *options,
                               bsm_workload *workload);
void bsm_workload_destroy(bsm_workload *workload);

// Gives each group this share of the side that is cut, as far as there is room. The buffers stay where they are.
bsm_status bsm_workload_route(bsm_workload *w, const int64_t *counts);

// Makes up the unpacked weights of one set.
bsm_status bsm_workload_fill_weights(const bsm_workload *w, const bsm_weights *weights, int set);

bsm_operands bsm_workload_operands(const bsm_workload *workload, int set);

bsm_reference_clamp bsm_workload_clamp(const bsm_workload *w);

static inline bool bsm_workload_writes(const bsm_workload *w, bsm_role role) {
    return w->parts[role].memory && bsm_is_written(&w->problem, role);
}

// Enough blocks for a warp to take each run of so many of the problem's rows, or as many as fill the GPU.
int64_t bsm_workload_blocks(const bsm_workload *w, int64_t rows);

// Enqueues one of the harness's kernels on that many blocks.
static inline bsm_status bsm_workload_run(const bsm_workload *w, const char *name, int64_t rows, void *args) {
    return bsm_harness_run(w->harness, name, bsm_workload_blocks(w, rows), 0, args);
}

static inline void *bsm_pointer_to(CUdeviceptr address) { return (void *)address; } // NOLINT(performance-no-int-to-ptr)

#endif
