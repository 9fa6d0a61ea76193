// The races that follow the first trials, and who enters each. Times that were taken one by one only choose entrants.
#ifndef BSM_HEATS_H
#define BSM_HEATS_H

#include "entries.h"

typedef struct {
    int leaders;  // the most that enter for their time
    double reach; // how much slower than the fastest an entrant may have been
    int fewest;   // that enter however slow, so that one lucky trial cannot win unopposed
    int rivals;   // the most that enter as the fastest of another family, or height of tile
    int rounds;
    int graph_us; // 0 gives graphs the benchmarks' length
} bsm_heat;

typedef struct {
    int count;
    bsm_heat in_order[2];
} bsm_finals;

const bsm_finals *bsm_finals_for(const bsm_problem *problem, bool is_pruned);

extern const bsm_heat bsm_hasty_heat; // for a search that has run out of time

// The entries still in the running.
typedef struct {
    bsm_entry **members;
    int count;
} bsm_field;

// Leaves out the variations that gained nothing, which would take other kernels' places. The caller frees `members`.
bsm_status bsm_first_field(const bsm_entries *entries, bsm_field *field);

// Keeps the heat's entrants, fastest first. The incumbent is one whatever its time, unless it has failed.
void bsm_narrow(bsm_field *field, const bsm_heat *heat, const bsm_entry *incumbent);

#endif
