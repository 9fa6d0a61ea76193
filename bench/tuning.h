// Tuning for a benchmark. The tuner is closed again on return, so its worker holds no context during a race.
#ifndef BSM_TUNING_H
#define BSM_TUNING_H

#include "bench.h"

typedef struct {
    double seconds; // from listing the candidates to storing the winner: all but CUDA's start-up
    int candidates;
    int64_t compiler_bytes; // the compiling processes' peak memory
} bsm_tuning_cost;

// Tunes every problem into the request's cache, going on after one that fails. Returns the exit status, and sums the
// cost of those that got a winner.
int bsm_tune_problems(const bsm_bench *bench, bsm_tuning_cost *cost);

enum { BSM_LEVELS_MAX = 16 };

// The levels to tune from cold, each with a cache of its own in a temporary folder.
typedef struct {
    const char *names[BSM_LEVELS_MAX];
    bsm_level levels[BSM_LEVELS_MAX];
    const char *caches[BSM_LEVELS_MAX];
    int count;
    char *folder;
} bsm_cold_levels;

// Takes the levels of --level, or else `defaults`, which ends with NULL. Close them even if this fails.
bsm_status bsm_cold_levels_open(const bsm_bench *bench, const char *const *defaults, bsm_cold_levels *cold);
void bsm_cold_levels_close(bsm_cold_levels *cold);

// Empties one level's cache, and tunes into it with a new tuner, which has compiled nothing yet.
bsm_status bsm_tune_cold(const bsm_bench *bench, const bsm_cold_levels *cold, int index, const bsm_problem *problem,
                         bsm_tuning_cost *cost);

#endif
