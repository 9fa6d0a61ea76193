// Everything that a Hopper config decides about its threads and its shared memory. The kernels compute none of it:
// they get it as constants, or as arguments where it follows from the number of stages. Pairs are for A and B.
#ifndef BSM_SM90_LAYOUT_H
#define BSM_SM90_LAYOUT_H

// templates/types.cuh lists the same names in the same order.
typedef enum { BSM_UNSCALED, BSM_PER_TENSOR, BSM_PER_ROW, BSM_PER_BLOCK } bsm_scaling;

typedef struct {
    // The work. `rows` and `columns` are the tile as wgmma sees it.
    int tile[2], cluster[2], split, fixed_tiles;
    int swap, rows, columns;
    int teams, warpgroups; // in a team
    int mma_n, chain, promote;
    int burst; // of wgmmas on rows that were decoded together
    int gather, k_major[2];
    int type[2], step_bytes[2], step_k; // of a row in shared memory; and the elements of K in a step
    int expands[2], fold, decode_rows;  // of microscaled problems, as is wide_type
    int decode_in_order;                // of K, so that the columns need no rewriting
    int wide_type;
    int two_terms; // each value of A becomes the sum of two bf16 ones
    int scaling[2], scale_rows[2], scale_granule[2];
    int piece_columns, warp_pieces, store_slots;

    // The warps
    int loader_warps;                        // of operands; scales and vectors have one more each
    int decoder_crews, decoder_crew;         // and the warps of each
    int helper_blocks;                       // at most
    int loader_registers, compute_registers; // after setmaxnreg; 0 if it is not needed
    int blocks_by_registers;

    // Shared memory, in order: store slots, inbox, vectors, ring, stage notes, barriers, roster
    int inbox_at, inbox_bytes, inbox_in_ring;
    int vectors_at, vector_bytes, tile_scales_at[2], bias_at;
    int ring_at, stage_bytes, stages;
    int halves; // whether those of a stage fill and empty apart
    int stage_notes_at, note_bytes, step_scales_at[2];
    int scale_span, scale_lap_bytes; // of microscales: the steps that are fetched together, and where odd laps' lie
    int barriers_at, roster_bytes;
} bsm_sm90_layout;

#endif
