// The tuner: compile on all cores, check and time in a worker, retime the finalists, store the winner.
#ifndef BSM_TUNE_H
#define BSM_TUNE_H

#include "harness/statistics.h"
#include "search/space.h"
#include "store.h"

typedef struct bsm_tuner bsm_tuner;

typedef struct {
    bsm_store *store;  // writable; NULL keeps nothing, which suits a check
    const char *arch;  // NULL tunes on the GPU; otherwise nothing is run, and winners are stored unmeasured
    int device;        // the GPU's ordinal
    int jobs;          // compiles at once; 0 means one for each core
    double deadline_s; // for one candidate in the worker; 0 derives it from the problem's size
    bool retune;       // measure again what the cache already holds
    void (*progress)(void *context, int done, int total); // called after each candidate; may be NULL
    void (*failed)(void *context, const char *config, const char *stage, const char *reason); // may be NULL
    void *context;
} bsm_tuner_options;

typedef struct {
    bsm_config winner;
    bsm_timing timing; // zero if unmeasured
    bool kept_incumbent;
    bool cut_short; // by its time limit
    int passed;     // candidates that were right, in this run or an earlier one
    int failed;     // likewise
    int resumed;    // of those two, how many came from the cache
    int compiled;   // cubins
    double seconds;
    int64_t compiler_bytes; // the compiling processes' peak memory, since the tuner was opened
} bsm_outcome;

// Starts the worker, unless options->arch is set. Like the compilers it is a helper, so main() must call
// bsm_serve_if_helper().
bsm_status bsm_tuner_open(const bsm_tuner_options *options, bsm_tuner **tuner);
void bsm_tuner_close(bsm_tuner *tuner);

// The device for which to build spaces.
const bsm_device *bsm_tuner_device(const bsm_tuner *tuner);

typedef enum {
    BSM_TIME_ALL,
    BSM_TIME_PROMISING, // a pruned search, as waves.h describes
    // Neither times nor stores results; with options->arch it only compiles. Wrong candidates are counted in the
    // outcome, not returned as an error.
    BSM_CHECK_ALL,
} bsm_effort;

// The problems that come later, for which idle cores compile. The tuner advances `next` past those that it has seen.
typedef struct {
    const bsm_problem *next, *end;
    bsm_status (*list_candidates)(const void *context, const bsm_problem *problem, const bsm_device *device,
                                  bsm_space *space);
    const void *context;
} bsm_outlook;

typedef struct {
    const bsm_space *space; // ranked, and not empty
    bsm_effort effort;
    bool may_vary;        // a pruned search may leave the space, for variations of its fastest
    bsm_method method;    // of timing a short problem
    double seconds;       // 0 is no limit. One candidate is timed whatever the limit.
    bsm_outlook *outlook; // or NULL
} bsm_assignment;

// A tuning fails if no candidate passes.
bsm_status bsm_tuner_run(bsm_tuner *tuner, const bsm_assignment *assignment, bsm_outcome *outcome);

#endif
