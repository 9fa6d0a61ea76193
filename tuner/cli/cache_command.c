// `cache ls` and `cache explain`. Neither changes the file.
#include "command.h"

#include "lookup.h"
#include "stored.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// ---- ls

static const char *const winner_columns[] = {"problem",  "arch",  "card",     "time_us", "spread_us", "tflops",
                                             "gb_per_s", "state", "recorded", "config",  "timing",    NULL};

static bsm_line date_of(int64_t unix_time) {
    bsm_line date = {0};
    struct tm parts;
    if (gmtime_r(&(time_t){unix_time}, &parts)) strftime(date.text, sizeof date.text, "%Y-%m-%d", &parts);
    return date;
}

static void list_winner(void *listing, const bsm_result *winner) {
    bsm_problem problem;
    const bool known = bsm_stored_problem(winner, &problem) == BSM_OK;
    bsm_table_text(listing, bsm_stored_problem_text(winner).text);
    bsm_table_text(listing, winner->arch);
    bsm_table_text(listing, bsm_stored_card(winner));
    bsm_table_time(listing, winner->time_us, winner->spread_us);
    bsm_table_rates(listing, &problem, known ? winner->time_us : 0);
    bsm_table_text(listing, bsm_state_name(bsm_state_of(winner)));
    bsm_table_text(listing, date_of(winner->recorded).text);
    bsm_table_text(listing, winner->config);
    bsm_table_method(listing, bsm_stored_timing(winner));
}

int bsm_command_cache_ls(const bsm_request *request) {
    bsm_store *store;
    bsm_table listing = {.columns = winner_columns};
    bsm_status status = bsm_open_cache(request, BSM_CONSULT, &store);
    if (status != BSM_OK) return bsm_report(status);
    if (store)
        status =
            bsm_store_status(bsm_store_visit(store, BSM_WINNERS, (bsm_result_filter){.m = -1}, list_winner, &listing));
    if (store && status == BSM_OK && listing.count == 0) bsm_note("the cache holds no winners");
    bsm_store_close(store);
    return bsm_finish_listing(request, &listing, bsm_report(status));
}

// ---- explain

static const char *const explain_columns[] = {"problem", "kind",  "step",   "m",      "time_us", "spread_us",
                                              "rounds",  "state", "config", "detail", "timing",  NULL};

typedef struct {
    bsm_store *store;
    bsm_device device;
    bsm_line problem_text;
    bsm_table listing;
} explanation;

static bsm_line caveat_of(const bsm_result *failure) {
    const bsm_blame blame = bsm_blame_for(failure);
    if (blame == BSM_BLAME_KERNEL) return (bsm_line){0};
    if (blame == BSM_BLAME_NOTHING) return bsm_line_of(" (seen once, so it does not count)");
    if (!failure->toolchain[0]) return bsm_line_of(" (its toolchain is unknown, so it does not count)");
    return bsm_line_of(" (counts only with %s)", failure->toolchain);
}

static void list_result(void *context, const bsm_result *result) {
    explanation *run = context;
    bsm_table *listing = &run->listing;
    const bool failed = result->time_us <= 0;
    const bool elsewhere = result->card[0] && strcmp(result->card, run->device.card) != 0;
    char detail[2 * BSM_MESSAGE_MAX] = "";
    if (failed)
        snprintf(detail, sizeof detail, "%s%s%s: %s%s", result->stage, elsewhere ? " on " : "",
                 elsewhere ? result->card : "", result->reason, caveat_of(result).text);

    bsm_table_text(listing, run->problem_text.text);
    bsm_table_text(listing, failed ? "failure" : "measurement");
    bsm_table_blank(listing);
    bsm_table_integer(listing, result->m);
    bsm_table_time(listing, result->time_us, result->spread_us);
    bsm_table_number(listing, failed ? NAN : (double)result->rounds, 0);
    bsm_table_text(listing, bsm_state_name(bsm_state_of(result)));
    bsm_table_text(listing, result->config);
    bsm_table_text(listing, detail);
    bsm_table_method(listing, bsm_stored_timing(result));
}

static void take_method(void *timing, const bsm_result *winner) { ((bsm_timing *)timing)->method = winner->method; }

static bsm_status list_choice(explanation *run, const bsm_lookup *lookup, const bsm_dispatch_entry *entry,
                              const bsm_problem *problem) {
    bsm_timing timing = {.time_us = entry->time_us};
    BSM_TRY(bsm_visit_results(run->store, BSM_WINNERS, &entry->kernel.problem, run->device.arch, entry->card,
                              take_method, &timing));

    bsm_cubin cubin;
    BSM_TRY(bsm_find_cubin(lookup, entry->key, &cubin));
    bsm_line detail = entry->card[0] ? bsm_line_of("tuned on %s; ", entry->card) : bsm_line_of("never timed; ");
    bsm_line_add(&detail, cubin.image ? "its cubin is stored" : "NVRTC must compile it");
    free(cubin.image);

    bsm_table *listing = &run->listing;
    bsm_table_text(listing, run->problem_text.text);
    bsm_table_text(listing, "choice");
    bsm_table_text(listing, bsm_origin_name(bsm_origin_at(entry, problem->m)));
    bsm_table_integer(listing, entry->tuned_m);
    bsm_table_time(listing, entry->time_us, NAN);
    bsm_table_blank(listing);
    bsm_table_text(listing, entry->stale ? "stale" : "current");
    bsm_table_text(listing, bsm_config_text(&entry->kernel.config).text);
    bsm_table_text(listing, detail.text);
    bsm_table_method(listing, timing);
    return BSM_OK;
}

// The measurements that made the choice; and the failures there and, if it is another, at the problem's own M.
static bsm_status list_evidence(explanation *run, const bsm_problem *problem, const bsm_dispatch_entry *entry) {
    const bsm_problem *tuned = &entry->kernel.problem;
    const char *arch = run->device.arch, *card = entry->card[0] ? entry->card : run->device.card;
    BSM_TRY(bsm_visit_results(run->store, BSM_MEASUREMENTS, tuned, arch, card, list_result, run));
    BSM_TRY(bsm_visit_results(run->store, BSM_FAILURES, tuned, arch, NULL, list_result, run));
    if (tuned->m == problem->m) return BSM_OK;
    return bsm_visit_results(run->store, BSM_FAILURES, problem, arch, NULL, list_result, run);
}

static bsm_status explain_problem(void *context, const bsm_problem *problem) {
    explanation *run = context;
    const bsm_lookup lookup = {.stores = &run->store,
                               .store_count = run->store != NULL,
                               .device = &run->device,
                               .last_origin = BSM_ORIGIN_COST_MODEL};
    bsm_dispatch_table table = {0};
    BSM_TRY(bsm_look_up(&lookup, problem, problem->m, &table));
    const bsm_dispatch_entry *entry = &table.entries[0]; // one M has one entry

    run->problem_text = bsm_problem_text(problem);
    bsm_status status = list_choice(run, &lookup, entry, problem);
    if (status == BSM_OK) status = list_evidence(run, problem, entry);
    free(table.entries);
    return status;
}

int bsm_command_cache_explain(const bsm_request *request) {
    explanation run = {.listing = {.columns = explain_columns, .grouped = true}};
    bsm_status status = bsm_device_to_describe(request, &run.device);
    if (status == BSM_OK) status = bsm_open_cache(request, BSM_CONSULT, &run.store);
    if (status != BSM_OK) return bsm_report(status);

    const int exit_status = bsm_for_each_problem(request, explain_problem, &run);
    bsm_store_close(run.store);
    return bsm_finish_listing(request, &run.listing, exit_status);
}
