// Runs a command's problems on one GPU or several. Each GPU is a lane, with a thread and a tuner of its own.
// Cards of one kind share the problems out, and each kind of card gets all of them.
#ifndef BSM_LANES_H
#define BSM_LANES_H

#include "command.h"
#include "tune.h"

typedef struct bsm_crew bsm_crew;

typedef struct {
    const bsm_request *request;
    bsm_table *listing;
    void *context; // the job's
    int gpu;
    bsm_store *store; // NULL if the job has no cache
    bsm_tuner *tuner;
    bsm_crew *crew;
} bsm_lane;

// Lanes take turns, except inside bsm_lane_run, so a task needs no lock for what they share.
typedef bsm_status bsm_lane_task(bsm_lane *lane, const bsm_problem *problem);

typedef struct {
    const bsm_request *request;
    const char *cache; // may be NULL. It is not created unless there is a device to work for.
    bsm_lane_task *task;
    bsm_table *listing;
    void *context;
    const char *without_gpu; // how to compile the kernels on a machine that has none
} bsm_job;

// Returns the exit status, and has reported any failure.
int bsm_run_lanes(const bsm_job *job);

// Runs the lane's tuner, and shows its progress.
bsm_status bsm_lane_run(bsm_lane *lane, const bsm_assignment *assignment, bsm_outcome *outcome);

// The problem that follows the lane's own, or NULL.
const bsm_problem *bsm_lane_next_problem(const bsm_lane *lane);

// The seconds of --budget that the lane's problem may take: 0 with no budget, and less once it is spent.
double bsm_lane_time_limit(const bsm_lane *lane);

// Adds the cell `gpu`, which is blank without --devices.
void bsm_table_gpu(const bsm_lane *lane);

#endif
