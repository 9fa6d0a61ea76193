// Everything that a Hopper config decides about its threads and its shared memory. The kernels compute none of it:
// they get it as constants, or as arguments where it follows from the number of stages. Pairs are for A and B.
#ifndef BSM_SM90_LAYOUT_H
#define BSM_SM90_LAYOUT_H

#include "problem/format.h"

typedef struct bsm_sm90_mainloop bsm_sm90_mainloop;

typedef struct {
    // The work. `rows` and `columns` are the tile as wgmma sees it.
    int tile[2], cluster[2], split;
    int sharers[2]; // the blocks that multicast one tile of A, and of B
    bool fixed_tiles;
    int swap, rows, columns;
    int consumers, warpgroups; // of each consumer
    int mma_n, stagger;
    int subtile_columns, warp_subtiles, store_slots; // of epilogues/by_subtiles.cuh
    bool streams_d;                                  // past L2
    int amax_sharers;                                // of epilogues/cluster_amax.cuh, or 1
    int batch_rows;                                  // of epilogues/by_rows.cuh, or 0
    bsm_scaling epilogue_scaling[2];

    // The operands' way into shared memory
    bool is_unaligned, k_major[2];
    bool expands[2];    // in the workspace, by a prepass
    int prepass_blocks; // at most

    // What the main loop's `resolve` decides. It finds the usual values here.
    const bsm_sm90_mainloop *mainloop;
    bsm_type type[2];
    int step_k, step_bytes[2]; // the elements of K in a stage, and the bytes of one row there
    bool by_tma[2], is_swizzled[2];
    int chain;               // 0 in a loop that has none
    int stage_parts;         // that fill and empty apart
    int step_scale_bytes[2]; // in a stage's metadata
    int scale_warps, transform_warps, transform_registers;
    int state_registers; // that a math thread keeps from tile to tile

    // The warps
    int loader_warps;
    int producer_registers, math_registers; // after setmaxnreg; 0 if it is not needed
    int blocks_by_registers;

    // Shared memory, in order: store slots or a batch of rows, reduction buffer, mailboxes, vectors, stages, their
    // metadata, barriers, tile queue, group table
    int store_slot_bytes; // of one slot for each warp
    int reduction_at, reduction_bytes;
    bool reduction_in_stages;
    int mailboxes_at;
    int vectors_at, vector_bytes, tile_scales_at[2], bias_at;
    int stages_at, stage_bytes, stages;
    int metadata_at, metadata_bytes, step_scales_at[2];
    int barriers_at, tile_queue_bytes, group_table_bytes;
} bsm_sm90_layout;

#endif
