// Hopper's main loops. Each is a descriptor in mainloops/, and a header in templates/sm90/mainloops/.
#ifndef BSM_SM90_MAINLOOP_H
#define BSM_SM90_MAINLOOP_H

#include "sm90/sm90.h"

// The cost model's account of a kernel, in nanoseconds. A main loop adds its own costs to the last two groups.
typedef struct {
    double passes, pass; // in one step; a pass is 64 rows by mma_n columns by 128 bytes of K
    double queue;        // how long memory takes over all that the pipelines may ask for at once

    // Of one step: the tensor cores, the SM's intake, and one warpgroup's chain of waits.
    double tensor, intake, waits;
    double stall_share; // how much of those waits, and of memory's latency, holds up a step

    double startup, between_tiles;
    double prepass_slowness, workspace_share; // the last is how much of the workspace is usually written
} bsm_sm90_costs;

struct bsm_sm90_mainloop {
    const char *name;      // and so its header's
    const char *type_name; // in that header
    bool rows_from_registers;
    bool has_own_prepass; // in its header, where the others share sm90/expand.cu
    bool is_for_packed_b; // a loop is asked only about the problems that it is for

    // Whether the problem and the config's text ask for this loop. Exactly one loop must say so.
    bool (*applies)(const bsm_kernel *kernel);
    // Offers the config's variants that use this loop, through bsm_sm90_offer_variant().
    void (*offer)(bsm_enumeration *e, bsm_config config, bsm_level level);
    void (*add_costs)(const bsm_kernel *kernel, bsm_sm90_costs *costs);

    // The rest may be NULL.

    // Changes what layout.h leaves to the main loop, or refuses the config.
    bsm_status (*resolve)(bsm_kernel *kernel);
    // A math thread's registers beside its sums.
    int (*registers)(const bsm_kernel *kernel, int mma_n);
    // All the registers that a math thread should get, or 0 for what it needs plus a margin.
    int (*wanted_registers)(const bsm_kernel *kernel);
    bsm_status (*check_stages)(const bsm_kernel *kernel);
    // Writes the constants and the further wgmmas that its header needs.
    void (*write_prelude)(const bsm_kernel *kernel, bsm_buffer *source);
    void (*plan)(const bsm_kernel *kernel, bsm_launch_args *args);
};

extern const bsm_sm90_mainloop bsm_sm90_direct, bsm_sm90_promote, bsm_sm90_decode, bsm_sm90_fold, bsm_sm90_packed,
    bsm_sm90_expanded;
extern const bsm_sm90_mainloop *const bsm_sm90_mainloops[]; // ends with NULL

static inline bool bsm_sm90_is_for(const bsm_sm90_mainloop *loop, const bsm_problem *problem) {
    return loop->is_for_packed_b == bsm_is_packed(problem);
}

// Offers a config with each number of stages and each refinement that the level holds. The second also varies `tiles`.
void bsm_sm90_offer_stages(bsm_enumeration *e, const bsm_config *config, bsm_level level);
void bsm_sm90_offer_variant(bsm_enumeration *e, bsm_config config, bsm_level level);

static inline bsm_config bsm_sm90_with(bsm_config config, bsm_sm90_slot slot, int value) {
    config.values[slot][0] = value;
    return config;
}

// Gives both operands a step of 128 bytes in this type.
void bsm_sm90_set_types(bsm_sm90_layout *layout, bsm_type a, bsm_type b);

// ---- mainloops/promote.c: its hooks, which the loops behind a prepass to FP8 share

void bsm_sm90_offer_chains(bsm_enumeration *e, bsm_config config, bsm_level level); // each `chain`, with its variants
bsm_status bsm_sm90_resolve_promotion(bsm_kernel *kernel);
int bsm_sm90_promotion_registers(const bsm_kernel *kernel, int mma_n);
void bsm_sm90_add_promotion_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs);
void bsm_sm90_write_promotion(const bsm_kernel *kernel, bsm_buffer *source);

// ---- wgmma.c: the wrappers of the wgmmas that a kernel issues

void bsm_sm90_declare_mmas(bsm_buffer *source);
void bsm_sm90_write_mma(const bsm_sm90_layout *layout, bsm_type row_type, bsm_type column_type, bsm_buffer *source);

// ---- block_scales.c: fp32 scales that change along K

void bsm_sm90_resolve_block_scales(bsm_kernel *kernel);
int bsm_sm90_block_scale_registers(const bsm_kernel *kernel);
bool bsm_sm90_scales_each_column(const bsm_kernel *kernel);
void bsm_sm90_write_block_scales(const bsm_kernel *kernel, bsm_buffer *source);
void bsm_sm90_plan_block_scales(const bsm_kernel *kernel, bsm_launch_args *args);

// ---- prepass.c: the kernel that rewrites microscaled or packed operands in the workspace

// Whether the operands are microscaled and lie as their format has them.
static inline bool bsm_sm90_has_plain_microscales(const bsm_problem *problem) {
    return bsm_is_microscaled(problem->b) && !bsm_is_packed(problem);
}

// Whether packed weights can become FP8 with one scale for each step, and would then give the same sums.
bool bsm_sm90_may_expand_packed(const bsm_problem *problem);

static inline bool bsm_sm90_expands_packed(const bsm_kernel *kernel) {
    return bsm_is_packed(&kernel->problem) && kernel->sm90.expands[BSM_SIDE_B];
}

// Settles `expand`, and so which operands the prepass takes.
bsm_status bsm_sm90_resolve_expansion(bsm_kernel *kernel);
void bsm_sm90_size_prepass(bsm_kernel *kernel, const bsm_device *device);
// Also points the GEMM's arguments at what the prepass writes.
void bsm_sm90_plan_prepass(const bsm_kernel *kernel, const bsm_checked_operands *operands, bsm_plan *plan);

static inline bool bsm_sm90_folds(const bsm_kernel *kernel) {
    return kernel->config.values[SM90_EXPAND][0] == SM90_EXPAND_FP8;
}

// Whether the operand that gives wgmma's rows is still microscaled when it reaches shared memory.
static inline bool bsm_sm90_leaves_rows_coded(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    return !bsm_is_packed(&kernel->problem) && bsm_is_microscaled(l->swap ? kernel->problem.b : kernel->problem.a) &&
           !l->expands[l->swap];
}

// Beside MX, which needs bf16's range, each fp16 value of A becomes the sum of two bf16 ones.
static inline bool bsm_sm90_has_two_terms(const bsm_problem *problem) {
    return problem->a == BSM_FORMAT_FP16 && bsm_decoded_type(problem) == BSM_BF16;
}

#endif
