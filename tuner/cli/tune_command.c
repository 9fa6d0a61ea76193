// `tune` and `check`: the commands that compile and run candidates.
#include "base/numbers.h"
#include "device_workers.h"
#include "order.h"
#include "shard.h"
#include "step_summary.h"

#define PASS_ARCH "pass --arch " BSM_DEFAULT_ARCH

// A list of M may well start at 0.
static bool skip_if_empty(const bsm_problem *problem) {
    const bool empty = bsm_is_empty(problem);
    if (empty) bsm_note("%s is empty, so it needs no kernel", bsm_problem_text(problem).text);
    return empty;
}

static bsm_status run_candidates(bsm_device_worker *worker, const bsm_problem *problem, bool only_checks,
                                 double seconds, bsm_outcome *outcome) {
    bsm_errand errand;
    bsm_status status = bsm_errand_for(&worker->request->candidates, problem, bsm_device_outlook(worker),
                                       bsm_tuner_device(worker->tuner), &errand);
    if (only_checks) errand.assignment.effort = BSM_CHECK_ALL;
    errand.assignment.seconds = seconds;
    errand.assignment.method = worker->request->method;
    if (status == BSM_OK) status = bsm_device_tune(worker, &errand.assignment, outcome);
    bsm_errand_free(&errand);
    return status;
}

// ---- tune

typedef struct {
    int cut_short, not_reached; // the problems that --budget cost
    bsm_device card;            // the first that finished one
} tally;

static const char *const winner_columns[] = {"problem", "time_us", "spread_us", "tflops",  "gb_per_s", "candidates",
                                             "failed",  "resumed", "compiled",  "seconds", "gpu",      "result",
                                             "config",  "timing",  "layer",     NULL};

// A model has hundreds of problems with long texts, so a person gets them by their layers' names.
static const char *const brief_columns[] = {"layer", "m", "dtype", "time_us", "spread_us", "tflops", "gb_per_s", NULL};

static const char *result_name(const bsm_outcome *outcome) {
    if (outcome->timing.time_us <= 0) return "unmeasured";
    return outcome->kept_incumbent ? "kept" : "new";
}

// Empty if no layer of a model has the problem.
static bsm_line layer_name(const bsm_request *request, const bsm_problem *problem) {
    bsm_layer_part part;
    const bsm_layer *layer = bsm_find_layer(&request->model_flags->model, problem, &(int64_t){1}, &part);
    return layer ? bsm_kernel_name(layer, &part) : (bsm_line){0};
}

static void list_briefly(const bsm_device_worker *worker, const bsm_problem *problem, const bsm_outcome *outcome) {
    bsm_table *listing = worker->listing;
    const bsm_line name = layer_name(worker->request, problem);
    bsm_table_text(listing, name.text[0] ? name.text : bsm_problem_text(problem).text);
    bsm_table_integer(listing, problem->m);
    bsm_table_text(listing, bsm_problem_dtype(problem).text);
    bsm_table_time(listing, outcome->timing.time_us, outcome->timing.spread_us);
    bsm_table_rates(listing, problem, outcome->timing.time_us);
}

static void list_winner(const bsm_device_worker *worker, const bsm_problem *problem, const bsm_outcome *outcome) {
    bsm_table *listing = worker->listing;
    bsm_table_text(listing, bsm_problem_text(problem).text);
    bsm_table_time(listing, outcome->timing.time_us, outcome->timing.spread_us);
    bsm_table_rates(listing, problem, outcome->timing.time_us);
    bsm_table_integer(listing, outcome->passed + outcome->failed);
    bsm_table_integer(listing, outcome->failed);
    bsm_table_integer(listing, outcome->resumed);
    bsm_table_integer(listing, outcome->compiled);
    bsm_table_number(listing, outcome->seconds, 1);
    bsm_table_gpu(worker);
    bsm_table_text(listing, result_name(outcome));
    bsm_table_text(listing, bsm_config_text(&outcome->winner).text);
    bsm_table_method(listing, outcome->timing);
    const bsm_line name = layer_name(worker->request, problem);
    bsm_table_text(listing, name.text[0] ? name.text : NULL);
}

static bsm_status tune_problem(bsm_device_worker *worker, const bsm_problem *problem) {
    bsm_outcome outcome;
    if (skip_if_empty(problem)) return BSM_OK;
    tally *run = worker->context;
    const double seconds = bsm_device_time_limit(worker);
    run->not_reached += seconds < 0;
    if (seconds < 0) return BSM_OK;
    BSM_TRY(run_candidates(worker, problem, false, seconds, &outcome));
    run->cut_short += outcome.cut_short;
    if (!run->card.card[0]) run->card = *bsm_tuner_device(worker->tuner);
    (worker->listing->columns == brief_columns ? list_briefly : list_winner)(worker, problem, &outcome);
    return BSM_OK;
}

// Leaves `ordered` empty if the given order stands.
static bsm_status choose_order(const bsm_request *request, bsm_problem_list *ordered) {
    if (request->budget_s > 0) return bsm_order_coarse_to_fine(&request->problems, ordered);
    const bool times_a_model = request->model_flags->model.count > 0 && !request->arch;
    return times_a_model ? bsm_order_conversions_first(&request->problems, ordered) : BSM_OK;
}

static int tune_within_budget(const bsm_request *request, const char *cache, bsm_table *listing, tally *run) {
    bsm_request plan = *request;
    bsm_problem_list ordered = {0};
    int exit_status = bsm_report(choose_order(request, &ordered));
    if (ordered.count > 0) plan.problems = ordered;
    if (exit_status == 0)
        exit_status = bsm_run_on_devices(&(bsm_job){&plan, cache, tune_problem, listing, run, PASS_ARCH});
    bsm_problem_list_free(&ordered);
    if (run->cut_short + run->not_reached > 0)
        bsm_note("--budget cut %d searches short, and left %d problems out; run this again to go on", run->cut_short,
                 run->not_reached);
    return BSM_MAX(exit_status, run->not_reached > 0);
}

static int tune_into(const bsm_request *request, const char *cache) {
    const bool is_brief = request->model_flags->model.count > 0 && request->format == BSM_AS_TABLE;
    bsm_table listing = {.columns = is_brief ? brief_columns : winner_columns};
    tally run = {0};
    int exit_status = tune_within_budget(request, cache, &listing, &run);
    if (listing.count > 0 && request->arch)
        bsm_note("with --arch nothing was run or timed: %s holds the cost model's choices", cache);
    else if (listing.count > 0)
        bsm_note("the winners are in %s", cache);
    exit_status = bsm_finish_listing(request, &listing, exit_status);
    return exit_status ? exit_status : bsm_report(bsm_show_steps(cache, &run.card, request->model_flags));
}

static int tune_shard(const bsm_request *request, bsm_shard shard, bsm_path *cache) {
    bsm_request share = *request;
    share.problems = (bsm_problem_list){0};
    bsm_status status = bsm_shard_path(shard, cache->text, sizeof cache->text);
    if (status == BSM_OK) status = bsm_shard_problems(shard, &request->problems, &share.problems);
    if (status == BSM_OK)
        bsm_note("shard %d/%d takes %d of %d problems; 'blocksmith cache merge' joins the shards' files", shard.index,
                 shard.count, share.problems.count, request->problems.count);
    const int exit_status = status == BSM_OK ? tune_into(&share, cache->text) : bsm_report(status);
    bsm_problem_list_free(&share.problems);
    return exit_status;
}

int bsm_command_tune(const bsm_request *request) {
    bsm_path cache;
    bsm_shard shard;
    bsm_status status = request->shard ? bsm_shard_parse(request->shard, &shard) : bsm_shard_of_environment(&shard);
    if (status == BSM_OK) status = bsm_cache_path(request, &cache);
    if (status != BSM_OK) return bsm_report(status);
    return shard.count > 1 ? tune_shard(request, shard, &cache) : tune_into(request, cache.text);
}

// ---- check

static const char *const check_columns[] = {"problem", "candidates", "passed",  "failed",
                                            "seconds", "gpu",        "checked", NULL};

static bsm_status check_problem(bsm_device_worker *worker, const bsm_problem *problem) {
    bsm_outcome outcome;
    if (skip_if_empty(problem)) return BSM_OK;
    BSM_TRY(run_candidates(worker, problem, true, 0, &outcome));
    int *failed_candidates = worker->context;
    *failed_candidates += outcome.failed;

    bsm_table *listing = worker->listing;
    bsm_table_text(listing, bsm_problem_text(problem).text);
    bsm_table_integer(listing, outcome.passed + outcome.failed);
    bsm_table_integer(listing, outcome.passed);
    bsm_table_integer(listing, outcome.failed);
    bsm_table_number(listing, outcome.seconds, 1);
    bsm_table_gpu(worker);
    bsm_table_text(listing, worker->request->arch ? "compilation only" : "results");
    return BSM_OK;
}

int bsm_command_check(const bsm_request *request) {
    if (request->problems.count == 0) return bsm_command_check_card(request);
    bsm_table listing = {.columns = check_columns};
    int failed_candidates = 0;
    const int exit_status =
        bsm_run_on_devices(&(bsm_job){request, NULL, check_problem, &listing, &failed_candidates, PASS_ARCH});
    return bsm_finish_listing(request, &listing, BSM_MAX(exit_status, failed_candidates > 0));
}
