// `tune` and `check`: the commands that compile and run candidates.
#include "command.h"

#include "lookup.h"
#include "numbers.h"
#include "progress.h"
#include "tune.h"

typedef struct {
    const bsm_request *request;
    bsm_tuner *tuner;
    bsm_progress progress;
    bsm_table listing;
    int failed_candidates;
} session;

static void show_progress(void *context, int done, int total) {
    bsm_progress_step(&((session *)context)->progress, done, total);
}

static void report_candidate(void *context, const char *config, const char *stage, const char *reason) {
    session *run = context;
    bsm_progress_erase(&run->progress);
    bsm_note("%s: %s failed (%s): %s", run->progress.label.text, config, stage, reason);
}

// A ladder of M may well start at 0.
static bool skip_if_empty(const bsm_problem *problem) {
    const bool empty = bsm_is_empty(problem);
    if (empty) bsm_note("%s is empty, so it needs no kernel", bsm_problem_text(problem).text);
    return empty;
}

typedef bsm_status tuner_action(bsm_tuner *tuner, const bsm_space *space, bsm_outcome *outcome);

static bsm_status run_candidates(session *run, const bsm_problem *problem, tuner_action *action, bsm_outcome *outcome) {
    const bsm_request *request = run->request;
    bsm_space space = {0};
    bsm_status status = bsm_candidates_for(&request->candidates, problem, bsm_tuner_device(run->tuner), &space);
    if (status == BSM_OK) {
        bsm_progress_task(&run->progress, (int)(problem - request->problems.problems), bsm_problem_text(problem).text);
        bsm_progress_step(&run->progress, 0, space.count);
        status = action(run->tuner, &space, outcome);
        bsm_progress_erase(&run->progress);
    }
    bsm_space_free(&space);
    return status;
}

static int run_problems(session *run, bsm_store *store, bsm_problem_task *task) {
    const bsm_request *request = run->request;
    const bsm_tuner_options options = {.store = store,
                                       .arch = request->arch,
                                       .device = request->device,
                                       .jobs = request->jobs,
                                       .deadline_s = request->deadline_s,
                                       .retune = request->retune,
                                       .progress = show_progress,
                                       .failed = report_candidate,
                                       .context = run};
    const bsm_status status = bsm_tuner_open(&options, &run->tuner);
    if (status != BSM_OK) {
        const int exit_status = bsm_report(status);
        if (status == BSM_ERROR_NO_DRIVER) bsm_note("to compile kernels without a GPU, pass --arch " BSM_DEFAULT_ARCH);
        return exit_status;
    }

    run->progress = bsm_progress_start(request->problems.count);
    const int exit_status = bsm_for_each_problem(request, task, run);
    bsm_tuner_close(run->tuner);
    return exit_status;
}

// ---- tune

static const char *const winner_columns[] = {"problem",    "time_us", "spread_us", "tflops",   "gb_per_s",
                                             "candidates", "failed",  "resumed",   "compiled", "seconds",
                                             "result",     "config",  NULL};

static const char *result_name(const bsm_outcome *outcome) {
    if (outcome->time_us <= 0) return "unmeasured";
    return outcome->kept_incumbent ? "kept" : "new";
}

static bsm_status tune_problem(void *context, const bsm_problem *problem) {
    session *run = context;
    bsm_outcome outcome;
    if (skip_if_empty(problem)) return BSM_OK;
    BSM_TRY(run_candidates(run, problem, bsm_tuner_tune, &outcome));

    bsm_table *listing = &run->listing;
    bsm_table_text(listing, bsm_problem_text(problem).text);
    bsm_table_time(listing, outcome.time_us, outcome.spread_us);
    bsm_table_rates(listing, problem, outcome.time_us);
    bsm_table_integer(listing, outcome.passed + outcome.failed);
    bsm_table_integer(listing, outcome.failed);
    bsm_table_integer(listing, outcome.resumed);
    bsm_table_integer(listing, outcome.compiled);
    bsm_table_number(listing, outcome.seconds, 1);
    bsm_table_text(listing, result_name(&outcome));
    bsm_table_text(listing, bsm_config_text(&outcome.winner).text);
    return BSM_OK;
}

int bsm_command_tune(const bsm_request *request) {
    bsm_path path;
    bsm_store *store;
    bsm_status status = bsm_cache_path(request, &path);
    if (status == BSM_OK) status = bsm_store_status(bsm_store_open(path.text, true, &store));
    if (status != BSM_OK) return bsm_report(status);

    session run = {.request = request, .listing = {.columns = winner_columns}};
    const int exit_status = run_problems(&run, store, tune_problem);
    bsm_store_close(store);
    if (run.listing.count > 0 && request->arch)
        bsm_note("with --arch nothing was run or timed: %s holds the cost model's choices", path.text);
    else if (run.listing.count > 0)
        bsm_note("the winners are in %s", path.text);
    return bsm_finish_listing(request, &run.listing, exit_status);
}

// ---- check

static const char *const check_columns[] = {"problem", "candidates", "passed", "failed", "seconds", "checked", NULL};

static bsm_status check_problem(void *context, const bsm_problem *problem) {
    session *run = context;
    bsm_outcome outcome;
    if (skip_if_empty(problem)) return BSM_OK;
    BSM_TRY(run_candidates(run, problem, bsm_tuner_check, &outcome));
    run->failed_candidates += outcome.failed;

    bsm_table *listing = &run->listing;
    bsm_table_text(listing, bsm_problem_text(problem).text);
    bsm_table_integer(listing, outcome.passed + outcome.failed);
    bsm_table_integer(listing, outcome.passed);
    bsm_table_integer(listing, outcome.failed);
    bsm_table_number(listing, outcome.seconds, 1);
    bsm_table_text(listing, run->request->arch ? "compilation only" : "results");
    return BSM_OK;
}

int bsm_command_check(const bsm_request *request) {
    session run = {.request = request, .listing = {.columns = check_columns}};
    const int exit_status = run_problems(&run, NULL, check_problem);
    return bsm_finish_listing(request, &run.listing, BSM_MAX(exit_status, run.failed_candidates > 0));
}
