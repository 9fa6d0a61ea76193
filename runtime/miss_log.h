// A CSV file of the problems that a cache was not tuned for, which `blocksmith tune --shapes` reads.
// Any number of threads and processes may share one.
#ifndef BSM_MISS_LOG_H
#define BSM_MISS_LOG_H

#include "lookup.h"

// Creates the file if need be, and refuses one that is something else. The caller frees `absolute_path`.
bsm_status bsm_miss_log_open(const char *path, char **absolute_path);

// Adds what the table, which may be empty, misses from problem->m to max_m. A log that cannot grow stays as it is.
void bsm_miss_log_add(const char *path, const bsm_problem *problem, int64_t max_m, const bsm_dispatch_table *table);

#endif
