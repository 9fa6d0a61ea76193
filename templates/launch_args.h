// A GEMM kernel's one argument. The host's C and the kernels' C++ both include this.
#ifndef BSM_LAUNCH_ARGS_H
#define BSM_LAUNCH_ARGS_H

typedef struct __attribute__((aligned(64))) {
    unsigned long long opaque[16];
} bsm_tensor_map;

// For x below 2^31, x / value is x * multiplier >> shift.
typedef struct {
    unsigned value, multiplier, shift;
} bsm_divisor;

// Element (group, row, column) of a matrix, where an operand's columns run along K. Strides count elements.
typedef struct {
    void *data;
    long long group_stride, row_stride, column_stride;
} bsm_view;

// Tiles are counted in patches: the tiles of the blocks that multicast to each other.
typedef struct {
    unsigned patches;
    unsigned whole_patches; // the rest have their K split over a cluster
    unsigned patches_m, patches_n;
    bsm_divisor per_group, per_band;
    bsm_divisor band, last_band; // heights along M
} bsm_schedule;

typedef struct {
    bsm_tensor_map operand_maps[2], d_map;
    bsm_schedule schedule;
    int rows[2]; // M and N
    int k, steps;
    unsigned stages;
    unsigned stage_notes_at; // each stage's barriers and scales, which lie behind the ring
    unsigned barriers_at;
    int release_early;  // let the next kernel start at once, not after the last load
    int prefetch_steps; // of B, fetched before the previous kernel has ended
    int constant_b;     // whether those may go to shared memory, or only to L2
    float alpha, beta;
    unsigned long long operand_policies[2], d_policy;
    bsm_view operands[2], scales[2], c, d;
} bsm_launch_args;

#endif
