// The one argument of a GEMM kernel, and that of its helper. The host's C and the kernels' C++ both include this.
#ifndef BSM_LAUNCH_ARGS_H
#define BSM_LAUNCH_ARGS_H

typedef struct __attribute__((aligned(64))) {
    unsigned long long opaque[16];
} bsm_tensor_map;

// What PTX's createpolicy gives for a whole range.
#define BSM_EVICT_NORMAL 0x1000000000000000ULL
#define BSM_EVICT_FIRST 0x12F0000000000000ULL

// For x below 2^31, x / value is x * multiplier >> shift.
typedef struct {
    unsigned value, multiplier, shift;
} bsm_divisor;

// Element (group, row, column) of a matrix, where an operand's columns run along K. Strides count elements.
// If it is tiled, `row_stride` spans a row of tiles.
typedef struct {
    void *data;
    long long group_stride, row_stride, column_stride;
} bsm_view;

// Tiles are counted in patches: the tiles of the blocks that multicast to each other. Where the routing decides their
// number, the counts are upper bounds.
typedef struct {
    unsigned patches;
    unsigned whole_patches; // the rest have their K split over a cluster
    unsigned patches_m, patches_n;
    bsm_divisor per_group, per_band;
    bsm_divisor per_strip;       // across the side that is cut into groups
    bsm_divisor band, last_band; // heights along M
} bsm_schedule;

enum { BSM_EXPAND_THREADS = 256, BSM_EXPAND_SHARED_BYTES = 64 * BSM_EXPAND_THREADS };
enum { BSM_VERDICTS = 2048 };

// An operand on its way into the workspace, where each row has 256 bytes for each step of 128 elements.
typedef struct {
    bsm_view elements, scales;
    void *expanded;
    float *factors;
    unsigned groups, rows;
    unsigned first_block, blocks; // of the grid
} bsm_expansion;

typedef struct {
    bsm_expansion operands[2];
    struct bsm_guard *guard;
    unsigned k, steps;
    int release_early;
} bsm_expand_args;

// What a fold leaves in the workspace for its GEMM, which expands the operands itself if they could not be folded.
typedef struct bsm_guard {
    unsigned char verdicts[BSM_VERDICTS]; // whether each block of the fold gave up, repeated to fill the array
    unsigned pieces_taken, pieces_left;   // of that expansion
    bsm_expand_args expansion;
} bsm_guard;

typedef struct {
    bsm_tensor_map operand_maps[2][2], d_map; // for whole slices of each operand, and for a shorter last one
    bsm_schedule schedule;
    int sides[3];       // M, N and K
    int loaded_rows[2]; // of A and B; the slice in which they end has the shorter box
    int scale_lanes;    // that copy a step's scales one by one
    int bulk_scales;    // whether those of single rows come by TMA instead, but for a last few
    int steps, groups;
    unsigned stages;
    unsigned stage_notes_at; // each stage's barriers and scales, which lie behind the ring
    unsigned barriers_at;    // and the roster behind them
    int release_early;       // let the next kernel start before the first load, not after the last
    int prefetch_steps;      // of B, fetched before the previous kernel has ended
    int constant_b;          // whether those may go to shared memory, or only to L2
    float alpha, beta;
    unsigned long long operand_policies[2];
    bsm_view operands[2], c, d;
    bsm_view scales[2];  // those that change along K
    bsm_view factors[2]; // and those that do not
    const int *routing;
    bsm_guard *guard;
} bsm_launch_args;

#endif
