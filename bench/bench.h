// The benchmark's commands, and what their flags asked for.
#ifndef BSM_BENCH_H
#define BSM_BENCH_H

#include "cli/command.h"
#include "cli/problem_flags.h"

typedef enum { BSM_TENSORWISE, BSM_ROWWISE, BSM_BLOCKWISE, BSM_RECIPE_COUNT } bsm_recipe;
extern const char *const bsm_recipe_names[BSM_RECIPE_COUNT];

typedef struct {
    bsm_request request; // each command fills in the problems. Its method serves both for tuning and for racing.
    bsm_problem_flags given;
    bsm_flag_values suites, levels;
    const char *output;
    bool no_tune, no_peers;
    bsm_recipe recipe;
    const char *generator;
    int limit, peak_tflops; // 0 if not given
} bsm_bench;

// Returns the exit status, and has reported any failure.
typedef int bsm_bench_command(bsm_bench *bench);

bsm_bench_command bsm_bench_compare, bsm_bench_overhead, bsm_bench_levels, bsm_bench_recipes, bsm_bench_nvfp4,
    bsm_bench_per_tensor, bsm_bench_search;

#endif
