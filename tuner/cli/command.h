// The CLI's commands, and what they share.
#ifndef BSM_COMMAND_H
#define BSM_COMMAND_H

#include "candidates.h"
#include "model_flags.h"
#include "store.h"

#include <limits.h>

#define BSM_DEFAULT_ARCH "sm_90a"

// What the flags asked for. A command reads only the parts that its row in dispatch.c lists.
typedef struct {
    bsm_problem_list problems;
    const bsm_model_flags *model_flags; // has the layers of --model
    bsm_candidates candidates;
    const char *arch; // NULL means the GPU
    int device;
    bool device_named;
    const char *devices, *shard, *m_range; // as typed, or NULL
    const char *cache;                     // NULL means the default
    const char *output;                    // NULL means standard output
    bsm_flag_values files;                 // the arguments that are not flags
    int max_ratio;                         // 0 means any
    int jobs;
    bsm_method method;
    bool method_named;
    double deadline_s, budget_s;
    bool retune, require_gpu, measured, all, winners_only, dry_run;
    bsm_table_format format;
} bsm_request;

// Returns the exit status, and has reported any failure.
typedef int bsm_command(const bsm_request *request);

bsm_command bsm_command_tune, bsm_command_check, bsm_command_check_card, bsm_command_shapes, bsm_command_space,
    bsm_command_emit, bsm_command_cache_ls, bsm_command_cache_explain, bsm_command_cache_cover, bsm_command_cache_merge,
    bsm_command_cache_diff, bsm_command_cache_export, bsm_command_cache_import, bsm_command_cache_build,
    bsm_command_cache_retune, bsm_command_cache_prune, bsm_command_report, bsm_command_doctor;

// Runs the command that the arguments name. They start after the program's name.
typedef int bsm_dispatcher(int count, char *const *arguments);
bsm_dispatcher bsm_cli_dispatch;

// The main() of a program that tunes: it is also its own worker, and fails if its output was lost.
int bsm_main(int argc, char *const *argv, bsm_dispatcher *dispatch);

// Notes a failure's message, and returns the exit status.
int bsm_report(bsm_status status);

// Prints a listing, unless the command has failed with nothing to show, and frees it. Returns the final exit status.
int bsm_finish_listing(const bsm_request *request, bsm_table *listing, int exit_status);

// Goes on after a problem that fails, unless the cause would fail the rest too. Returns the exit status.
typedef bsm_status bsm_problem_task(void *context, const bsm_problem *problem);
int bsm_for_each_problem(const bsm_request *request, bsm_problem_task *task, void *context);

// The same in two steps, for workers that take turns at one list. Set `list` and leave the rest zero.
typedef struct {
    const bsm_problem_list *list;
    int taken, failures;
    bool any_succeeded;
    bsm_status stopped_by;
} bsm_queue;

void bsm_queue_work(bsm_queue *queue, bsm_problem_task *task, void *context);
int bsm_queue_finish(const bsm_queue *queue);

bsm_status bsm_describe_gpu(int ordinal, bsm_device *device);

// For commands that run nothing: --arch, else the GPU, else the default architecture with a note.
bsm_status bsm_device_to_describe(const bsm_request *request, bsm_device *device);

typedef struct {
    char text[PATH_MAX];
} bsm_path;

bsm_status bsm_cache_path(const bsm_request *request, bsm_path *path);

typedef enum {
    BSM_CONSULT, // read-only. As in the runtime, a missing default cache is an empty one, which leaves the store NULL.
    BSM_READ,    // read-only, and it must exist
    BSM_CHANGE,  // it must exist
    BSM_CREATE,
} bsm_cache_use;

bsm_status bsm_open_cache(const bsm_request *request, bsm_cache_use use, bsm_store **store);

// Sends a text to --output or standard output once it is whole, so that a slow reader never keeps a cache locked.
typedef bsm_status bsm_text_writer(const bsm_request *request, FILE *text);
bsm_status bsm_write_output(const bsm_request *request, bsm_text_writer *writer);

// Adds the cells before_us, after_us and change_percent, with blanks for what was not measured or cannot be compared.
void bsm_table_change(bsm_table *table, bsm_timing before, bsm_timing after);
// Adds a cell that says how the time was taken, which is blank for a time that was not measured.
void bsm_table_method(bsm_table *table, bsm_timing timing);
// Adds the cells time_us and spread_us, which are blank for a time that was not measured.
void bsm_table_time(bsm_table *table, double time_us, double spread_us);
// Adds the cells tflops and gb_per_s, likewise.
void bsm_table_rates(bsm_table *table, const bsm_problem *problem, double time_us);

#endif
