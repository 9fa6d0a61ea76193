// `cache retune`: after an upgrade, the configs that did best before race again, which is far quicker than a search.
#include "device_workers.h"
#include "harness/race.h"
#include "lookup.h"
#include "stored.h"

#include <stdlib.h>
#include <string.h>

enum { BEST_FEW = 5 };

static const char *const columns[] = {"problem", "verdict", "before_us", "after_us", "change_percent",
                                      "gpu",     "result",  "config",    "timing",   NULL};

typedef struct {
    size_t due, tried;
    int regressions;
} tally;

static bsm_method method_for(const bsm_request *request, const bsm_result *winner) {
    bsm_problem problem;
    if (!request->method_named || bsm_stored_problem(winner, &problem) != BSM_OK) return winner->method;
    return bsm_method_for(&problem, request->method);
}

static bool is_due(const bsm_request *request, const bsm_result *winner) {
    return winner->card[0] &&
           (request->all || method_for(request, winner) != winner->method || bsm_state_of(winner) != BSM_CURRENT);
}

// A first trial may have caught the card cool, so the configs that lasted longest in the finals come first.
static int by_rounds_then_time(const void *left, const void *right) {
    const bsm_result *a = left, *b = right;
    if (a->rounds != b->rounds) return b->rounds - a->rounds;
    if (a->method != b->method) return a->method == BSM_SERVING ? -1 : 1;
    return (a->time_us > b->time_us) - (a->time_us < b->time_us);
}

static bsm_status add_best_few(const bsm_results *measurements, const bsm_problem *problem, const bsm_device *device,
                               bsm_space *space) {
    if (measurements->count) qsort(measurements->all, measurements->count, sizeof(bsm_result), by_rounds_then_time);
    for (size_t i = 0; i < measurements->count && space->count < BEST_FEW; i++) {
        bsm_config config;
        bsm_kernel kernel;
        if (bsm_config_parse(measurements->all[i].config, &config) == BSM_OK &&
            bsm_resolve(problem, device, &config, &kernel) == BSM_OK)
            BSM_TRY(bsm_space_add(space, &kernel));
    }
    return BSM_OK;
}

// The cost model's choice stands for the kernels that the upgrade brought. The tuner adds the winner itself.
static bsm_status gather_field(const bsm_device_worker *worker, const bsm_problem *problem, const bsm_result *winner,
                               bsm_space *space) {
    const bsm_device *device = bsm_tuner_device(worker->tuner);
    bsm_results measurements = {0};
    bsm_status status = bsm_results_load(worker->store, BSM_MEASUREMENTS, bsm_same_place(winner), &measurements);
    if (status == BSM_OK) status = add_best_few(&measurements, problem, device, space);
    bsm_results_free(&measurements);
    BSM_TRY(status);

    bsm_kernel newcomer;
    BSM_TRY(bsm_model_choice(problem, device, &newcomer));
    BSM_TRY(bsm_space_add(space, &newcomer));
    bsm_space_rank(space);
    return BSM_OK;
}

static bsm_status retime(bsm_device_worker *worker, const bsm_problem *problem, const bsm_result *winner) {
    tally *counts = worker->context;
    counts->tried++;
    bsm_space space = {0};
    const bsm_assignment assignment = {.space = &space, .method = method_for(worker->request, winner)};
    bsm_outcome outcome;
    bsm_status status = gather_field(worker, problem, winner, &space);
    if (status == BSM_OK) status = bsm_device_tune(worker, &assignment, &outcome);
    bsm_space_free(&space);
    BSM_TRY(status);

    const char *verdict = bsm_time_verdict(bsm_stored_timing(winner), outcome.timing);
    counts->regressions += verdict && strcmp(verdict, "slower") == 0;
    bsm_table_text(worker->listing, bsm_problem_text(problem).text);
    bsm_table_text(worker->listing, verdict);
    bsm_table_change(worker->listing, bsm_stored_timing(winner), outcome.timing);
    bsm_table_gpu(worker);
    bsm_table_text(worker->listing, outcome.kept_incumbent ? "kept" : "new");
    bsm_table_text(worker->listing, bsm_config_text(&outcome.winner).text);
    bsm_table_method(worker->listing, outcome.timing);
    return BSM_OK;
}

static bsm_status retune_problem(bsm_device_worker *worker, const bsm_problem *problem) {
    const bsm_device *device = bsm_tuner_device(worker->tuner);
    const bsm_line key = bsm_problem_key(problem);
    const bsm_result_filter here = {key.text, problem->m, device->arch, device->card};
    bsm_results winner = {0};
    bsm_status status = bsm_results_load(worker->store, BSM_WINNERS, here, &winner);
    if (status == BSM_OK && winner.count > 0 && is_due(worker->request, winner.all))
        status = retime(worker, problem, winner.all);
    bsm_results_free(&winner);
    return status;
}

static bsm_status list_due_problems(bsm_request *request, tally *counts) {
    bsm_store *store;
    bsm_results winners = {0};
    BSM_TRY(bsm_open_cache(request, BSM_CHANGE, &store));
    bsm_status status = bsm_results_load(store, BSM_WINNERS, (bsm_result_filter){.m = -1}, &winners);
    bsm_store_close(store);
    for (size_t i = 0; i < winners.count && status == BSM_OK; i++) {
        bsm_problem problem;
        if (!is_due(request, &winners.all[i])) continue;
        if (bsm_stored_problem(&winners.all[i], &problem) == BSM_OK) {
            status = bsm_problem_list_add(&request->problems, &problem);
            counts->due++;
        } else {
            bsm_note("passing over a winner that this version cannot read: %s", bsm_last_error());
        }
    }
    bsm_results_free(&winners);
    return status;
}

int bsm_command_cache_retune(const bsm_request *request) {
    bsm_request plan = *request;
    plan.retune = true;
    bsm_table listing = {.columns = columns};
    bsm_path cache;
    tally counts = {0};
    bsm_status status = bsm_cache_path(request, &cache);
    if (status == BSM_OK) status = list_due_problems(&plan, &counts);

    int exit_status = bsm_report(status);
    if (status == BSM_OK && counts.due == 0) bsm_note("no measured winner is out of date");
    if (status == BSM_OK && counts.due > 0)
        exit_status = bsm_run_on_devices(
            &(bsm_job){&plan, cache.text, retune_problem, &listing, &counts, "run 'blocksmith cache build'"});
    if (exit_status == 0 && counts.tried < counts.due)
        bsm_note("%zu of %zu winners are from another kind of card; retune them on one", counts.due - counts.tried,
                 counts.due);
    if (counts.regressions > 0)
        bsm_note("%d of %zu winners got slower; a search with 'blocksmith tune' may win that back", counts.regressions,
                 counts.tried);
    bsm_problem_list_free(&plan.problems);
    return bsm_finish_listing(request, &listing, exit_status);
}
