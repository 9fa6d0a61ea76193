// `levels`: what each instantiation level buys and what it costs, after PyTorch Inductor's benchmark.
#include "match.h"

#include "base/numbers.h"
#include "scripts.h"
#include "tuning.h"

typedef struct {
    bsm_mean speedup;
    double tuning_s;
} level_total;

typedef struct {
    const bsm_bench *bench;
    bsm_cold_levels cold;
    bsm_arena arena;
    level_total totals[BSM_LEVELS_MAX];
    bsm_table listing;
} study;

static bsm_status read_problems(bsm_bench *bench) {
    static const char *const dtypes[] = {"fp16", "bf16"};
    bsm_problem_list *list = &bench->request.problems;
    bsm_draft defaults = bench->given.defaults;
    if (bench->given.sources.count > 0) return bsm_read_problems(&bench->given, list);
    if (defaults.problem.a) return bsm_read_builtin_sweep("shapes", "inductor", &defaults, list);
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        BSM_TRY(bsm_draft_set(&defaults, "dtype", dtypes[i]));
        BSM_TRY(bsm_read_builtin_sweep("shapes", "inductor", &defaults, list));
    }
    return BSM_OK;
}

// ---- The listing

static const char *const columns[] = {"problem",  "contender", "time_us",    "spread_us", "tflops", "gb_per_s",
                                      "edge_pct", "tuning_s",  "candidates", "config",    "note",   NULL};

static bsm_line level_label(const study *s, int index) {
    bsm_line label = {0};
    bsm_line_add(&label, "level %s", s->cold.names[index]);
    return label;
}

static void start_row(study *s, const bsm_problem *problem, const char *contender, const bsm_score *score) {
    bsm_table_text(&s->listing, bsm_problem_text(problem).text);
    bsm_table_text(&s->listing, contender);
    bsm_table_time(&s->listing, score->timing.time_us, score->timing.spread_us);
    bsm_table_rates(&s->listing, problem, score->timing.time_us);
}

// Above zero we are faster, and a loss counts as much as a win.
static void add_edge(study *s, double speedup) { bsm_table_number(&s->listing, 100 * (speedup - 1), 1); }

static void list_rival(study *s, const bsm_problem *problem, const bsm_score *rival) {
    start_row(s, problem, bsm_peer_names[bsm_rival_for(problem)], rival);
    bsm_table_blanks(&s->listing, 4);
    bsm_table_text(&s->listing, rival->text.text);
}

static void list_level(study *s, const bsm_problem *problem, int index, const bsm_score *ours, const bsm_score *rival,
                       const bsm_tuning_cost *cost) {
    const double speedup = bsm_time_of(rival) / bsm_time_of(ours);
    bsm_mean_add(&s->totals[index].speedup, speedup);
    s->totals[index].tuning_s += cost->seconds;
    start_row(s, problem, level_label(s, index).text, ours);
    add_edge(s, speedup);
    bsm_table_number(&s->listing, cost->seconds, 1);
    bsm_table_integer(&s->listing, cost->candidates);
    bsm_table_text(&s->listing, ours->text.text);
    bsm_table_blank(&s->listing);
}

static void list_total(study *s, int index) {
    const level_total *total = &s->totals[index];
    bsm_line note = {0};
    bsm_line_add(&note, "the geometric mean of %d edges, and the sum of the tuning times", total->speedup.count);
    bsm_table_text(&s->listing, "all problems");
    bsm_table_text(&s->listing, level_label(s, index).text);
    bsm_table_blanks(&s->listing, 4);
    add_edge(s, bsm_mean_of(&total->speedup));
    bsm_table_number(&s->listing, total->tuning_s, 1);
    bsm_table_blanks(&s->listing, 2);
    bsm_table_text(&s->listing, note.text);
}

// ---- The command

static bsm_status study_problem(void *context, const bsm_problem *problem) {
    study *s = context;
    bsm_tuning_cost costs[BSM_LEVELS_MAX] = {0};
    bsm_score ours[BSM_LEVELS_MAX], peers[BSM_PEER_COUNT];
    for (int i = 0; i < s->cold.count; i++) BSM_TRY(bsm_tune_cold(s->bench, &s->cold, i, problem, &costs[i]));
    BSM_TRY(bsm_run_match(&s->arena, problem, s->cold.caches, s->cold.count, ours, peers));

    const bsm_score *rival = &peers[bsm_rival_for(problem)];
    if (s->arena.blas) list_rival(s, problem, rival);
    for (int i = 0; i < s->cold.count; i++) list_level(s, problem, i, &ours[i], rival, &costs[i]);
    return BSM_OK;
}

int bsm_bench_levels(bsm_bench *bench) {
    static const char *const usual_levels[] = {"0", "1111", "2222", "3332", "9992", NULL};
    study s = {.bench = bench, .listing = {.columns = columns, .grouped = true}};
    bsm_status status = read_problems(bench);
    if (status == BSM_OK) status = bsm_cold_levels_open(bench, usual_levels, &s.cold);
    if (status == BSM_OK) status = bsm_arena_open(bench, &s.arena);
    const int exit_status =
        status == BSM_OK ? bsm_for_each_problem(&bench->request, study_problem, &s) : bsm_report(status);
    for (int i = 0; i < s.cold.count; i++)
        if (s.totals[i].speedup.count > 1) list_total(&s, i);
    bsm_arena_close(&s.arena);
    bsm_cold_levels_close(&s.cold);
    return bsm_finish_listing(&bench->request, &s.listing, exit_status);
}
