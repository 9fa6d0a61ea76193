// The one argument of a Hopper GEMM, and that of its prepass. The host's C and the kernels' C++ both include this.
#ifndef BSM_SM90_ARGS_H
#define BSM_SM90_ARGS_H

#include "args.h"

typedef struct __attribute__((aligned(64))) {
    unsigned long long opaque[16];
} bsm_tensor_map;

// The schedule counts cluster tiles: the tiles of the blocks that multicast to each other. Where the routing decides
// their number, the counts are upper bounds.
typedef struct {
    unsigned tiles;
    unsigned whole_tiles; // the rest have their K split over a cluster
    unsigned tiles_m, tiles_n;
    bsm_divisor per_group, per_band;
    bsm_divisor per_strip;       // a strip is a line of tiles across the ragged dimension
    bsm_divisor band, last_band; // the heights of raster groups
} bsm_schedule;

enum { BSM_HEAD_START_THREADS = 128, BSM_HEAD_START_PIECE = 256 };

// What head_start.cuh fetches. It lies together, since each further line of the arguments costs a miss. The rows of
// packed weights are their strips.
typedef struct {
    const char *b;
    unsigned long long policy;
    unsigned rows, stride; // in bytes
    unsigned steps, step_bytes;
    unsigned log2_pieces; // of each run
} bsm_head_start;

enum { BSM_PREPASS_THREADS = 256, BSM_EXPAND_SHARED_BYTES = 64 * BSM_PREPASS_THREADS };
enum { BSM_FOLD_BLOCKS_MAX = 32 * 32 }; // one warp reads all their flags in one load

// An operand on its way into the workspace, where each row has 256 bytes for each step of 128 elements. Packed weights
// have 128, and a scale for each step.
typedef struct {
    bsm_view elements, scales;
    void *expanded;
    float *row_scales;
    unsigned groups, rows;
    unsigned first_block, blocks; // of the prepass's grid
} bsm_expansion;

typedef struct {
    bsm_expansion operands[2];
    struct bsm_fallback *fallback;
    unsigned k, steps;
    int release_early;
} bsm_prepass_args;

// What the fold leaves in the workspace for its GEMM, which expands the operands itself if they could not be folded.
typedef struct bsm_fallback {
    unsigned gave_up[BSM_FOLD_BLOCKS_MAX / 32]; // a bit for each block of the fold
    unsigned tasks_taken, tasks_left;           // of that expansion
    bsm_prepass_args expansion;
} bsm_fallback;

typedef struct {
    bsm_tensor_map operand_maps[2][2], d_map; // for whole slices of each operand, and for a shorter last one
    bsm_head_start head_start;
    bsm_schedule schedule;
    int sides[3];       // M, N and K
    int loaded_rows[2]; // of A and B; the slice in which they end has the shorter box
    int scale_lanes;    // the lanes that copy a step's block scales one by one
    int bulk_scales;    // whether the scales of single rows come by TMA instead, but for a last few
    int steps, groups;
    unsigned stages;
    unsigned metadata_at; // each stage's barriers and scales, which lie behind the stages
    unsigned barriers_at; // the block's other barriers, and behind them the tile queue and the group table
    int release_early;    // let the next kernel start before the first load, not after the last
    int stagger;          // the steps by which a warpgroup ends its tile ahead of the next
    int prefetch_steps;   // of B, fetched before the previous kernel has ended
    int constant_b;       // whether those may go to shared memory, or only to L2
    float alpha, beta;
    unsigned long long operand_policies[2], d_policy;
    bsm_view operands[2], bias, d;
    bsm_view scales[2]; // those that change along K
    bsm_view epilogue_scales[2];
    const int *routing, *row_tokens;
    bsm_fallback *fallback;
    bsm_epilogue_args epilogue;
    unsigned prepass_blocks;
} bsm_launch_args;

#endif
