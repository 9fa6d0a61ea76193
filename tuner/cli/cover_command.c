// `cache cover`: whether a process with no compiler would find a kernel for everything that it will be asked.
#include "command.h"

#include "base/numbers.h"
#include "lookup.h"

#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static const char *const columns[] = {"problem", "status", "step", "winners", "worst_m", "worst_ratio", "detail", NULL};

// The problems that differ only in M. They share one look-up, which may have to pass over all of the layer's winners.
typedef struct {
    bsm_line key;
    bsm_problem smallest;
    int64_t last_m;
    bool is_looked_up, has_winners;
    bsm_dispatch_table built;
} layer_survey;

typedef struct {
    const bsm_request *request;
    bsm_store *store;
    bsm_device device;
    int64_t first_m, last_m; // of --m-range
    void *layers;            // a tree of layer_survey, by key
    bsm_table listing;
    int gaps;
} survey;

static bsm_status parse_range(const char *text, int64_t *first, int64_t *last) {
    const size_t length = strcspn(text, ".:-");
    const char *end = text + length + (strncmp(text + length, "..", 2) == 0 ? 2 : strspn(text + length, ":-") > 0);
    const bsm_line start = bsm_line_of("%.*s", (int)length, text);
    if (bsm_parse_integers("M", start.text, 1, 0, BSM_DIMENSION_MAX, first) == BSM_OK &&
        bsm_parse_integers("M", end, 1, BSM_MAX(*first, 1), BSM_DIMENSION_MAX, last) == BSM_OK) {
        *first = BSM_MAX(*first, 1); // M = 0 needs no kernel
        return BSM_OK;
    }
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "--m-range takes FIRST..LAST, such as 1..16384, not '%.64s': %s", text,
                    bsm_last_error());
}

// The worst that a dispatch table does over a range of M.
typedef struct {
    bsm_origin origin;
    int64_t m; // that lies farthest from its winner's
    double ratio;
    bool untimed;
    int winners;
} weakness;

static weakness weakness_of(const bsm_dispatch_table *table, int64_t first_m, int64_t last_m) {
    weakness worst = {0};
    for (int index = bsm_dispatch_find(table, first_m), last = bsm_dispatch_find(table, last_m); index <= last;
         index++) {
        const bsm_dispatch_entry *entry = &table->entries[index];
        const int64_t ends[] = {BSM_MAX(entry->first_m, first_m), BSM_MIN(entry->last_m, last_m)};
        worst.winners++;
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

static void list_served(survey *run, weakness worst) {
    const char *shortfall = shortfall_of(run, &worst);
    run->gaps += shortfall != NULL;
    bsm_table_text(&run->listing, shortfall ? shortfall : "covered");
    bsm_table_text(&run->listing, bsm_origin_name(worst.origin));
    bsm_table_integer(&run->listing, worst.winners);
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

// For a model's layer the range counts tokens, of which each gives the experts several rows. A part of a design
// that serves none of the range becomes empty.
static bsm_status at_end_of_range(const survey *run, int64_t end, bsm_problem *problem) {
    bsm_layer_part part;
    if (bsm_find_layer(&run->request->model_flags->model, problem, &end, &part)) {
        *problem = part.problem;
        if (end < run->first_m || end > run->last_m) problem->m = 0;
        return BSM_OK;
    }
    problem->m = end;
    return bsm_problem_finish(problem);
}

static bsm_status last_m_of(const survey *run, bsm_problem problem, int64_t *last_m) {
    if (run->request->m_range) BSM_TRY(at_end_of_range(run, run->last_m, &problem));
    *last_m = problem.m;
    return BSM_OK;
}

static int by_key(const void *left, const void *right) {
    return strcmp(((const layer_survey *)left)->key.text, ((const layer_survey *)right)->key.text);
}

static void free_layer(void *layer) {
    free(((layer_survey *)layer)->built.entries);
    free(layer);
}

static layer_survey *layer_of(const survey *run, const bsm_problem *problem) {
    layer_survey *const *node =
        (layer_survey **)tfind(&(layer_survey){.key = bsm_problem_key(problem)}, &run->layers, by_key);
    return node ? *node : NULL;
}

static bsm_status add_to_layer(survey *run, const bsm_problem *problem) {
    int64_t last_m;
    BSM_TRY(last_m_of(run, *problem, &last_m));
    layer_survey *layer = layer_of(run, problem);
    if (layer) {
        if (problem->m < layer->smallest.m) layer->smallest = *problem;
        layer->last_m = BSM_MAX(layer->last_m, last_m);
        return BSM_OK;
    }
    if (!(layer = malloc(sizeof *layer))) return BSM_OUT_OF_MEMORY();
    *layer = (layer_survey){.key = bsm_problem_key(problem), .smallest = *problem, .last_m = last_m};
    if (tsearch(layer, &run->layers, by_key)) return BSM_OK;
    free(layer);
    return BSM_OUT_OF_MEMORY();
}

static bsm_status look_up_layer(survey *run, layer_survey *layer) {
    BSM_TRY(look_up(run, &layer->smallest, layer->last_m, true, &layer->built));
    bsm_dispatch_table unbuilt = {0};
    if (layer->built.count == 0) BSM_TRY(look_up(run, &layer->smallest, layer->smallest.m, false, &unbuilt));
    layer->has_winners = layer->built.count + unbuilt.count > 0;
    layer->is_looked_up = true;
    free(unbuilt.entries);
    return BSM_OK;
}

static bsm_status survey_problem(survey *run, const bsm_problem *problem) {
    int64_t last_m;
    BSM_TRY(last_m_of(run, *problem, &last_m));
    layer_survey *layer = layer_of(run, problem);
    if (!layer->is_looked_up) BSM_TRY(look_up_layer(run, layer));

    bsm_table_text(&run->listing, run->request->m_range ? layer->key.text : bsm_problem_text(problem).text);
    if (layer->built.count > 0)
        list_served(run, weakness_of(&layer->built, problem->m, last_m));
    else if (layer->has_winners)
        list_gap(run, "not built", "its cubins are stale or damaged or absent; run 'blocksmith cache build'");
    else
        list_gap(run, "missing", "it has no winner; run 'blocksmith tune'");
    return BSM_OK;
}

// With a range, the problems that differ only in M become one. Empty problems need no kernel.
static bsm_status list_problems(survey *run, bsm_problem_list *list) {
    const bsm_request *request = run->request;
    if (request->m_range) BSM_TRY(parse_range(request->m_range, &run->first_m, &run->last_m));
    for (int i = 0; i < request->problems.count; i++) {
        bsm_problem problem = request->problems.problems[i];
        if (request->m_range) BSM_TRY(at_end_of_range(run, run->first_m, &problem));
        if (bsm_is_empty(&problem)) continue;
        BSM_TRY(bsm_problem_list_add(list, &problem));
        BSM_TRY(add_to_layer(run, &problem));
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
    tdestroy(run.layers, free_layer);
    bsm_problem_list_free(&list);
    return bsm_finish_listing(request, &run.listing, status == BSM_OK ? run.gaps > 0 : bsm_report(status));
}
