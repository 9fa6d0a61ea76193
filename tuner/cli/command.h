// The CLI's commands, and what they share.
#ifndef BSM_COMMAND_H
#define BSM_COMMAND_H

#include "candidates.h"
#include "problem_list.h"
#include "store.h"

#include <limits.h>

#define BSM_DEFAULT_ARCH "sm_90a"

// What the flags asked for. A command reads only the parts that its row in dispatch.c lists.
typedef struct {
    bsm_problem_list problems;
    bsm_candidates candidates;
    const char *arch; // NULL means the GPU
    int device;
    bool device_named;
    const char *cache; // NULL means the default
    int jobs;
    double deadline_s;
    bool retune, require_gpu;
    bsm_table_format format;
} bsm_request;

// Returns the exit status, and has reported any failure.
typedef int bsm_command(const bsm_request *request);

bsm_command bsm_command_tune, bsm_command_check, bsm_command_space, bsm_command_emit, bsm_command_cache_ls,
    bsm_command_cache_explain, bsm_command_doctor;

// Runs the command that the arguments name. They start after the program's name.
int bsm_cli_main(int count, char *const *arguments);

// Notes a failure's message, and returns the exit status.
int bsm_report(bsm_status status);

// Prints a listing, unless the command has failed with nothing to show, and frees it. Returns the final exit status.
int bsm_finish_listing(const bsm_request *request, bsm_table *listing, int exit_status);

// Goes on after a problem that fails, unless the cause would fail the rest too. Returns the exit status.
typedef bsm_status bsm_problem_task(void *context, const bsm_problem *problem);
int bsm_for_each_problem(const bsm_request *request, bsm_problem_task *task, void *context);

bsm_status bsm_describe_gpu(int ordinal, bsm_device *device);

// For commands that run nothing: --arch, else the GPU, else the default architecture with a note.
bsm_status bsm_device_to_describe(const bsm_request *request, bsm_device *device);

typedef struct {
    char text[PATH_MAX];
} bsm_path;

bsm_status bsm_cache_path(const bsm_request *request, bsm_path *path);

// Adds the cells time_us and spread_us, which are blank for a time that was not measured.
void bsm_table_time(bsm_table *table, double time_us, double spread_us);
// Adds the cells tflops and gb_per_s, likewise.
void bsm_table_rates(bsm_table *table, const bsm_problem *problem, double time_us);

#endif
