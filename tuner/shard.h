// One process's share of a sweep. Every process works it out alone, so there is nothing to schedule.
#ifndef BSM_SHARD_H
#define BSM_SHARD_H

#include "problem_list.h"

enum { BSM_SHARDS_MAX = 100000 };

typedef struct {
    int index, count;
} bsm_shard;

// Reads "i/n", where i counts from 0.
bsm_status bsm_shard_parse(const char *text, bsm_shard *shard);

// From the task of a Slurm array, the rank under mpirun or srun, or both. With neither, it is 0/1.
bsm_status bsm_shard_of_environment(bsm_shard *shard);

// This process's rank among those that were launched on its machine, or 0.
int bsm_local_rank(void);

// Fills an empty list, and keeps the problems' order. The shares are disjoint, and about equal in work.
bsm_status bsm_shard_problems(bsm_shard shard, const bsm_problem_list *all, bsm_problem_list *share);

// Turns tuned.db into tuned.shard-0-of-4.db, in place.
bsm_status bsm_shard_path(bsm_shard shard, char *path, size_t size);

#endif
