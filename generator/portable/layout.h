// What a portable GEMM's config resolves to. Pairs are for A and B.
#ifndef BSM_PORTABLE_LAYOUT_H
#define BSM_PORTABLE_LAYOUT_H

#include <stdbool.h>

// How elements get from shared memory to the tensor cores.
typedef enum {
    PORTABLE_AS_STORED,
    PORTABLE_WIDENED,      // FP8, to fp16
    PORTABLE_DECODED,      // microscaled, to 16 bits
    PORTABLE_BLOCK_SCALED, // microscaled, as stored
    PORTABLE_TENSOR_MEMORY // as stored, by tcgen05
} bsm_portable_route;

typedef struct {
    bsm_portable_route route;
    bool imitates_mma; // the card lacks that route's MMA, and makes it of others
    bool promote;
    int tile[2], warps[2], slices, stages;
    int step_k;
    int elements_at[2], scales_at[2], stage_bytes; // within a stage
    int sums_pitch;                                // in the epilogue, from one row of fp32 sums to the next

    // With tensor memory
    int atoms_at[2]; // within a stage
    int barriers_at, tensor_columns;
} bsm_portable_layout;

#endif
