// Runs a command's problems on one GPU or several. Each GPU has a device worker: a thread with a tuner of its own.
// Cards of one kind share the problems out, and each kind of card gets all of them.
#ifndef BSM_DEVICE_WORKERS_H
#define BSM_DEVICE_WORKERS_H

#include "command.h"
#include "tune.h"

typedef struct {
    const bsm_request *request;
    bsm_table *listing;
    void *context; // the job's
    int gpu;
    bsm_store *store; // NULL if the job has no cache
    bsm_tuner *tuner;
} bsm_device_worker;

// Device workers hold one lock except inside bsm_device_tune, so a task needs none for what they share.
typedef bsm_status bsm_device_task(bsm_device_worker *worker, const bsm_problem *problem);

typedef struct {
    const bsm_request *request;
    const char *cache; // may be NULL. The file is not created unless there is a device to work for.
    bsm_device_task *task;
    bsm_table *listing;
    void *context;
    const char *without_gpu; // how to compile the kernels on a machine that has none
} bsm_job;

// Returns the exit status, and has reported any failure.
int bsm_run_on_devices(const bsm_job *job);

// Runs the worker's tuner, and shows its progress.
bsm_status bsm_device_tune(bsm_device_worker *worker, const bsm_assignment *assignment, bsm_outcome *outcome);

// The problems that follow the worker's own, and that its tuner has yet to see.
bsm_outlook *bsm_device_outlook(bsm_device_worker *worker);

// The seconds of --budget that the worker's problem may take: 0 with no budget, and negative once it is spent.
double bsm_device_time_limit(const bsm_device_worker *worker);

// Adds the cell `gpu`, which is blank without --devices.
void bsm_table_gpu(const bsm_device_worker *worker);

#endif
