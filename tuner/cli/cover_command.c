// `cache cover`: whether a process with no compiler would find a kernel for everything that it will be asked.
#include "command.h"

#include "base/numbers.h"
#include "lookup.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const columns[] = {"problem", "status", "step", "winners", "worst_m", "worst_ratio", "detail", NULL};

typedef struct {
    const bsm_request *request;
    bsm_store *store;
    bsm_device device;
    int64_t first_m, last_m; // of --m-range
    bsm_table listing;
    int gaps;
} survey;

static bsm_status parse_range(const char *text, int64_t *first, int64_t *last) {
    const size_t length = strcspn(text, ".:-");
    const char *end = text + length + (strncmp(text + length, "..", 2) == 0 ? 2 : strspn(text + length, ":-") > 0);
    bsm_line start = {0};
    bsm_line_add(&start, "%.*s", (int)length, text);
    if (bsm_parse_integers("M", start.text, 1, 0, BSM_DIMENSION_MAX, first) == BSM_OK &&
        bsm_parse_integers("M", end, 1, BSM_MAX(*first, 1), BSM_DIMENSION_MAX, last) == BSM_OK) {
        *first = BSM_MAX(*first, 1); // M = 0 needs no kernel
        return BSM_OK;
    }
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "--m-range takes FIRST..LAST, such as 1..16384, not '%.64s': %s", text,
                    bsm_last_error());
}

// The worst that a dispatch table does, over all the M that it serves.
typedef struct {
    bsm_origin origin;
    int64_t m; // that lies farthest from its winner's
    double ratio;
    bool untimed;
} weakness;

static weakness weakness_of(const bsm_dispatch_table *table) {
    weakness worst = {0};
    for (const bsm_dispatch_entry *entry = table->entries; entry < table->entries + table->count; entry++) {
        const int64_t ends[] = {entry->first_m, entry->last_m};
        for (int i = 0; i < BSM_COUNT(ends); i++) {
            const double ratio = bsm_distance_to(entry, ends[i]);
            worst.origin = BSM_MAX(worst.origin, bsm_origin_at(entry, ends[i]));
            if (ratio > worst.ratio) worst.m = ends[i];
            worst.ratio = fmax(worst.ratio, ratio);
        }
        worst.untimed |= entry->time_us <= 0;
    }
    return worst;
}

static const char *shortfall_of(const survey *run, const weakness *worst) {
    const bsm_request *request = run->request;
    if (request->measured && worst->untimed) return "not measured";
    if (request->measured && run->device.card[0] && worst->origin == BSM_ORIGIN_OTHER_CARD) return "not measured";
    return request->max_ratio && worst->ratio > request->max_ratio ? "too far" : NULL;
}

static void list_served(survey *run, const bsm_dispatch_table *table) {
    const weakness worst = weakness_of(table);
    const char *shortfall = shortfall_of(run, &worst);
    run->gaps += shortfall != NULL;
    bsm_table_text(&run->listing, shortfall ? shortfall : "covered");
    bsm_table_text(&run->listing, bsm_origin_name(worst.origin));
    bsm_table_integer(&run->listing, table->count);
    bsm_table_integer(&run->listing, worst.m);
    bsm_table_number(&run->listing, worst.ratio, 2);
    bsm_table_blank(&run->listing);
}

static void list_gap(survey *run, const char *status, const char *remedy) {
    run->gaps++;
    bsm_table_text(&run->listing, status);
    bsm_table_blanks(&run->listing, 4);
    bsm_table_text(&run->listing, remedy);
}

// The cost model's choice never counts: it depends on the card, so its cubin is here only by luck.
static bsm_status look_up(survey *run, const bsm_problem *problem, int64_t last_m, bool built,
                          bsm_dispatch_table *table) {
    const bsm_lookup lookup = {.stores = &run->store,
                               .store_count = run->store != NULL,
                               .device = &run->device,
                               .last_origin = BSM_ORIGIN_UNMEASURED,
                               .stored_cubins_only = built};
    const bsm_status status = bsm_look_up(&lookup, problem, last_m, table);
    return status == BSM_ERROR_NOT_FOUND ? BSM_OK : status;
}

// For a model's layer the range counts tokens, of which each gives the experts several rows.
static bsm_status at_end_of_range(const survey *run, int64_t end, bsm_problem *problem) {
    const bsm_model *model = &run->request->model_flags->model;
    for (const bsm_layer *layer = model->layers; layer < model->layers + model->count; layer++)
        if (bsm_layer_has(layer, problem)) return bsm_layer_problem(layer, end, problem);
    problem->m = end;
    return bsm_problem_finish(problem);
}

static bsm_status survey_problem(survey *run, const bsm_problem *problem) {
    const bool ranged = run->request->m_range != NULL;
    bsm_problem largest = *problem;
    if (ranged) BSM_TRY(at_end_of_range(run, run->last_m, &largest));

    bsm_dispatch_table built = {0}, chosen = {0};
    bsm_status status = look_up(run, problem, largest.m, true, &built);
    if (status == BSM_OK && built.count == 0) status = look_up(run, problem, largest.m, false, &chosen);
    if (status == BSM_OK) {
        bsm_table_text(&run->listing, ranged ? bsm_problem_key(problem).text : bsm_problem_text(problem).text);
        if (built.count > 0)
            list_served(run, &built);
        else if (chosen.count > 0)
            list_gap(run, "not built", "its cubins are stale or damaged or absent; run 'blocksmith cache build'");
        else
            list_gap(run, "missing", "it has no winner; run 'blocksmith tune'");
    }
    free(built.entries);
    free(chosen.entries);
    return status;
}

// With a range, the problems that differ only in M become one. Empty problems need no kernel.
static bsm_status list_problems(survey *run, bsm_problem_list *list) {
    const bsm_request *request = run->request;
    if (request->m_range) BSM_TRY(parse_range(request->m_range, &run->first_m, &run->last_m));
    for (int i = 0; i < request->problems.count; i++) {
        bsm_problem problem = request->problems.problems[i];
        if (request->m_range) BSM_TRY(at_end_of_range(run, run->first_m, &problem));
        if (!bsm_is_empty(&problem)) BSM_TRY(bsm_problem_list_add(list, &problem));
    }
    return BSM_OK;
}

int bsm_command_cache_cover(const bsm_request *request) {
    survey run = {.request = request, .listing = {.columns = columns}};
    bsm_problem_list list = {0};
    bsm_status status = list_problems(&run, &list);
    if (status == BSM_OK) status = bsm_device_to_describe(request, &run.device);
    if (status == BSM_OK) status = bsm_open_cache(request, BSM_CONSULT, &run.store);
    for (int i = 0; i < list.count && status == BSM_OK; i++) status = survey_problem(&run, &list.problems[i]);
    if (status == BSM_OK) bsm_note("%d of %d are covered", list.count - run.gaps, list.count);
    bsm_store_close(run.store);
    bsm_problem_list_free(&list);
    return bsm_finish_listing(request, &run.listing, status == BSM_OK ? run.gaps > 0 : bsm_report(status));
}
