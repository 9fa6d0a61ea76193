// `search`: what each shortcut costs against an exhaustive search, and what it saves.
#include "match.h"

#include "base/numbers.h"
#include "scripts.h"
#include "tuning.h"

#include <math.h>

enum { EXHAUSTIVE, PRUNED, MODEL, NEIGHBOUR, WAY_COUNT };

// The last two are no searches of the problem, so their tuning times mean nothing.
static const struct {
    const char *name;
    bsm_search search;
} ways[WAY_COUNT] = {
    [EXHAUSTIVE] = {"exhaustive", BSM_SEARCH_EXHAUSTIVE},
    [PRUNED] = {"pruned", BSM_SEARCH_PRUNED},
    [MODEL] = {"model's choice", BSM_SEARCH_NONE},
    [NEIGHBOUR] = {"neighbouring M", BSM_SEARCH_PRUNED},
};

typedef struct {
    bsm_cold_levels cold; // the same level for each way
    bsm_arena arena;
    bsm_tuning_cost costs[WAY_COUNT];
    bsm_mean slowdowns[WAY_COUNT];
    bsm_table listing;
} study;

// The batch sizes of --model on either side of each problem's M.
static bsm_status list_neighbours(const bsm_problem_list *problems, bsm_problem_list *neighbours) {
    bsm_batches usual;
    BSM_TRY(bsm_parse_batches(NULL, &usual));
    for (int i = 0; i < problems->count; i++) {
        bsm_problem neighbour = problems->problems[i];
        int above = 1;
        while (above + 1 < usual.count && usual.tokens[above] < neighbour.m) above++;
        for (int side = above - 1; side <= above; side++) {
            neighbour.m = usual.tokens[side];
            BSM_TRY(bsm_problem_finish(&neighbour));
            BSM_TRY(bsm_problem_list_add(neighbours, &neighbour));
        }
    }
    return BSM_OK;
}

// Each way has a tuner and a cache of its own, so none gains from another's cubins.
static int tune_every_way(const bsm_bench *bench, study *s) {
    bsm_problem_list neighbours = {0};
    int exit_status = bsm_report(list_neighbours(&bench->request.problems, &neighbours));
    for (int way = 0; way < WAY_COUNT && exit_status == 0; way++) {
        bsm_bench own = *bench;
        own.request.cache = s->cold.caches[way];
        own.request.candidates = (bsm_candidates){.level = s->cold.levels[way], .search = ways[way].search};
        if (way == NEIGHBOUR) own.request.problems = neighbours;
        bsm_note("tuning for: %s", ways[way].name);
        exit_status = bsm_tune_problems(&own, &s->costs[way]);
    }
    bsm_problem_list_free(&neighbours);
    return exit_status;
}

static const char *const columns[] = {"problem",  "contender",  "time_us",    "spread_us", "slower_pct",
                                      "tuning_s", "tuning_pct", "candidates", "config",    NULL};

static bsm_status race_problem(void *context, const bsm_problem *problem) {
    study *s = context;
    bsm_score ours[WAY_COUNT], peers[BSM_PEER_COUNT];
    BSM_TRY(bsm_run_match(&s->arena, problem, s->cold.caches, WAY_COUNT, ours, peers));
    for (int way = 0; way < WAY_COUNT; way++) {
        const double slowdown = bsm_time_of(&ours[way]) / bsm_time_of(&ours[EXHAUSTIVE]);
        bsm_mean_add(&s->slowdowns[way], slowdown);
        bsm_table_text(&s->listing, bsm_problem_text(problem).text);
        bsm_table_text(&s->listing, ways[way].name);
        bsm_table_time(&s->listing, ours[way].timing.time_us, ours[way].timing.spread_us);
        bsm_table_number(&s->listing, 100 * (slowdown - 1), 1);
        bsm_table_blanks(&s->listing, 3);
        bsm_table_text(&s->listing, ours[way].text.text);
    }
    return BSM_OK;
}

static void list_total(study *s, int way) {
    const double seconds = way <= PRUNED ? s->costs[way].seconds : NAN;
    bsm_table_text(&s->listing, "all problems");
    bsm_table_text(&s->listing, ways[way].name);
    bsm_table_time(&s->listing, 0, 0);
    bsm_table_number(&s->listing, 100 * (bsm_mean_of(&s->slowdowns[way]) - 1), 1);
    bsm_table_number(&s->listing, seconds, 1);
    bsm_table_number(&s->listing, 100 * seconds / s->costs[EXHAUSTIVE].seconds, 1);
    bsm_table_number(&s->listing, way <= PRUNED ? (double)s->costs[way].candidates : NAN, 0);
    bsm_table_blank(&s->listing);
}

static bsm_status prepare(bsm_bench *bench, study *s) {
    if (bench->levels.count > 1) return BSM_FAIL(BSM_ERROR_ARGUMENT, "search takes one --level");
    const char *level = bench->levels.count ? bench->levels.items[0].text : "default";
    const char *levels[WAY_COUNT + 1] = {0};
    for (int way = 0; way < WAY_COUNT; way++) levels[way] = level;
    bench->levels.count = 0;
    bench->no_peers = true;
    BSM_TRY(bsm_cold_levels_open(bench, levels, &s->cold));
    if (bench->given.sources.count > 0) return bsm_read_problems(&bench->given, &bench->request.problems);
    return bsm_read_builtin_sweep("shapes", "search", &bench->given.defaults, &bench->request.problems);
}

int bsm_bench_search(bsm_bench *bench) {
    study s = {.listing = {.columns = columns, .grouped = true}};
    int exit_status = bsm_report(prepare(bench, &s));
    if (exit_status == 0) exit_status = tune_every_way(bench, &s);
    if (exit_status == 0) exit_status = bsm_report(bsm_arena_open(bench, &s.arena));
    s.arena.last_origin = BSM_ORIGIN_NEAREST_M;
    if (exit_status == 0) exit_status = bsm_for_each_problem(&bench->request, race_problem, &s);
    for (int way = 0; way < WAY_COUNT && s.slowdowns[way].count > 0; way++) list_total(&s, way);
    bsm_arena_close(&s.arena);
    bsm_cold_levels_close(&s.cold);
    return bsm_finish_listing(&bench->request, &s.listing, exit_status);
}
