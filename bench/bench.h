// The benchmark's commands, and what their flags asked for.
#ifndef BSM_BENCH_H
#define BSM_BENCH_H

#include "cli/command.h"
#include "cli/problem_flags.h"

typedef struct {
    bsm_request request; // each command fills in the problems
    bsm_problem_flags given;
    bsm_flag_values suites, levels;
    const char *output;
    bool no_tune, no_peers;
} bsm_bench;

// Returns the exit status, and has reported any failure.
typedef int bsm_bench_command(bsm_bench *bench);

bsm_bench_command bsm_bench_compare, bsm_bench_overhead;

#endif
