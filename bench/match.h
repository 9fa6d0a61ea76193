// A match: our winners for one problem and the peers, each checked against the reference, then timed in one race.
#ifndef BSM_MATCH_H
#define BSM_MATCH_H

#include "bench.h"
#include "blas.h"
#include "blocksmith.h"
#include "harness/race.h"
#include "peers.h"

// The GPU on which matches are run.
typedef struct {
    bsm_harness harness;
    bsm_method method;
    bool has_peers;
    bsm_blas *blas;         // NULL if it is not among them
    bsm_origin last_origin; // exact, unless it is changed after opening
} bsm_arena;

// Peers that cannot be opened are noted, and are no failure. Close the arena even if this fails.
bsm_status bsm_arena_open(const bsm_bench *bench, bsm_arena *arena);
void bsm_arena_close(bsm_arena *arena);

typedef struct {
    bsm_timing timing; // zero if it was not timed
    bsm_line text;     // our config, or what was amiss with a peer
} bsm_score;

// Takes one winner from each cache, and fills one of `ours` for each. If one of ours is missing or wrong, the match
// fails. A peer that refuses the problem gets no time. One that misses our error bound keeps its time, since cuBLAS
// makes no such promise and dropping it would flatter us.
bsm_status bsm_run_match(bsm_arena *arena, const bsm_problem *problem, const char *const *caches, int cache_count,
                         bsm_score *ours, bsm_score peers[BSM_PEER_COUNT]);

// NaN, which a table leaves blank, if it was not timed.
double bsm_time_of(const bsm_score *score);

// A geometric mean, which passes over NaN. A zeroed one is empty.
typedef struct {
    double log_sum;
    int count;
} bsm_mean;

void bsm_mean_add(bsm_mean *mean, double ratio);
double bsm_mean_of(const bsm_mean *mean); // NaN if it is empty

#endif
