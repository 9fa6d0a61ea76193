// `cache diff`: the winners in which two caches differ.
#include "command.h"

#include "lookup.h"
#include "stored.h"

#include <string.h>

static const char *const columns[] = {
    "problem",       "card",         "change",        "before_us",    "after_us", "change_percent",
    "before_config", "after_config", "before_timing", "after_timing", NULL};

// In the order of bsm_store_visit. The card is part of it, so times from different kinds of card never meet.
static int compare_places(const bsm_result *a, const bsm_result *b) {
    int order = strcmp(a->problem, b->problem);
    if (!order) order = strcmp(a->arch, b->arch);
    if (!order) order = strcmp(a->card, b->card);
    return order ? order : (a->m > b->m) - (a->m < b->m);
}

// The weightiest difference, or NULL.
static const char *change_between(const bsm_result *before, const bsm_result *after) {
    if (!before || !after) return after ? "added" : "removed";
    if (before->time_us > 0 && before->method != after->method) return "timing";
    const char *verdict = bsm_time_verdict(bsm_stored_timing(before), bsm_stored_timing(after));
    if (verdict && strcmp(verdict, "same") != 0) return verdict;
    if (strcmp(before->config, after->config) != 0) return "config";
    return strcmp(before->cubin_key, after->cubin_key) != 0 ? "source" : NULL;
}

static bsm_timing timing_of(const bsm_result *winner) { return winner ? bsm_stored_timing(winner) : (bsm_timing){0}; }

static void list_change(bsm_table *listing, const bsm_result *before, const bsm_result *after) {
    const char *change = change_between(before, after);
    if (!change) return;
    const bsm_result *either = before ? before : after;
    bsm_table_text(listing, bsm_stored_problem_text(either).text);
    bsm_table_text(listing, bsm_stored_card(either));
    bsm_table_text(listing, change);
    bsm_table_change(listing, timing_of(before), timing_of(after));
    bsm_table_text(listing, before ? before->config : NULL);
    bsm_table_text(listing, after ? after->config : NULL);
    bsm_table_method(listing, timing_of(before));
    bsm_table_method(listing, timing_of(after));
}

static void list_changes(bsm_table *listing, const bsm_results *before, const bsm_results *after) {
    for (size_t b = 0, a = 0; b < before->count || a < after->count;) {
        const int order = b == before->count  ? 1
                          : a == after->count ? -1
                                              : compare_places(&before->all[b], &after->all[a]);
        list_change(listing, order <= 0 ? &before->all[b] : NULL, order >= 0 ? &after->all[a] : NULL);
        b += order <= 0;
        a += order >= 0;
    }
}

static bsm_status load_winners(const char *path, bsm_results *winners) {
    bsm_store *store;
    BSM_TRY(bsm_store_status(bsm_store_open(path, false, &store)));
    const bsm_status status = bsm_results_load(store, BSM_WINNERS, (bsm_result_filter){.m = -1}, winners);
    bsm_store_close(store);
    return status;
}

int bsm_command_cache_diff(const bsm_request *request) {
    const bsm_flag_values *files = &request->files;
    if (files->count != 2)
        return bsm_report(BSM_FAIL(BSM_ERROR_ARGUMENT, "cache diff takes two files, not %d", files->count));

    bsm_table listing = {.columns = columns};
    bsm_results before = {0}, after = {0};
    bsm_status status = load_winners(files->items[0].text, &before);
    if (status == BSM_OK) status = load_winners(files->items[1].text, &after);
    if (status == BSM_OK) list_changes(&listing, &before, &after);
    if (status == BSM_OK && listing.count == 0) bsm_note("the two hold the same winners");
    bsm_results_free(&before);
    bsm_results_free(&after);
    return bsm_finish_listing(request, &listing, bsm_report(status));
}
