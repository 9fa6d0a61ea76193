// `compare`: suites of problems, ours beside the peers.
#include "series.h"

#include "base/numbers.h"
#include "scripts.h"

#include <errno.h>
#include <string.h>

enum { SUITES_MAX = 32 };

typedef struct {
    const char *name;
    int end; // in its series' list, where it follows the suite before it
    bsm_mean speedup;
} suite;

// The suites that are timed by one method.
typedef struct {
    bsm_problem_list problems;
    suite suites[SUITES_MAX + 1]; // and the problems that flags name
    int suite_count, current;
} suite_series;

typedef struct {
    bsm_bench *bench;
    suite_series by_method[BSM_METHOD_COUNT], *series; // the latter is being run
    bsm_table listing, results;
} comparison;

// ---- Suites

static void close_list(suite_series *series, const char *name) {
    series->suites[series->suite_count++] = (suite){.name = name, .end = series->problems.count};
}

static bsm_status add_suite(comparison *c, const char *name) {
    const bsm_request *request = &c->bench->request;
    const bool is_serving = bsm_has_builtin_sweep("serving", name);
    if (!is_serving && !bsm_has_builtin_sweep("suites", name))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%s' is not among the suites: %s, %s", name,
                        bsm_builtin_sweep_names("suites").text, bsm_builtin_sweep_names("serving").text);
    suite_series *series = &c->by_method[is_serving && !request->method_named ? BSM_SERVING : request->method];
    BSM_TRY(
        bsm_read_builtin_sweep(is_serving ? "serving" : "suites", name, &c->bench->given.defaults, &series->problems));
    close_list(series, name);
    return BSM_OK;
}

static bsm_status read_suites(comparison *c) {
    static const char *const defaults[] = {"block-decode", "block-mid", "block-prefill"};
    bsm_bench *bench = c->bench;
    if (bench->suites.count > SUITES_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "there are more than %d suites", SUITES_MAX);
    for (int i = 0; i < bench->suites.count; i++) BSM_TRY(add_suite(c, bench->suites.items[i].text));
    if (bench->given.sources.count > 0) {
        suite_series *series = &c->by_method[bench->request.method];
        BSM_TRY(bsm_read_problems(&bench->given, &series->problems));
        close_list(series, "custom");
    }
    if (bench->suites.count + bench->given.sources.count > 0) return BSM_OK;
    for (int i = 0; i < BSM_COUNT(defaults); i++) BSM_TRY(add_suite(c, defaults[i]));
    return BSM_OK;
}

// ---- The listing

static const char *const listing_columns[] = {"suite",  "problem",  "speedup",         "time_us",   "spread_us",
                                              "tflops", "gb_per_s", "torch_scaled_mm", "cublas_16", "copy",
                                              "config", "note",     "timing",          NULL};

static void add_peers_and_config(bsm_table *table, const bsm_fixture *fixture) {
    for (bsm_peer peer = 0; peer < BSM_PEER_COUNT; peer++)
        bsm_table_number(table, bsm_time_of(&fixture->peers[peer]), 2);
    bsm_table_text(table, fixture->ours.text.text);
    bsm_table_text(table, bsm_peer_notes(fixture).text);
}

static void list_fixture(comparison *c, const bsm_fixture *fixture) {
    suite *current = &c->series->suites[c->series->current];
    const bsm_timing *timing = &fixture->ours.timing;
    const double speedup = bsm_speedup_over(fixture, bsm_rival_for(fixture->problem));
    bsm_mean_add(&current->speedup, speedup);
    bsm_table_text(&c->listing, current->name);
    bsm_table_text(&c->listing, bsm_problem_text(fixture->problem).text);
    bsm_table_number(&c->listing, speedup, 2);
    bsm_table_time(&c->listing, timing->time_us, timing->spread_us);
    bsm_table_rates(&c->listing, fixture->problem, timing->time_us);
    add_peers_and_config(&c->listing, fixture);
    bsm_table_method(&c->listing, *timing);
}

static void end_suite(comparison *c) {
    const int first = c->series->current > 0 ? c->series->suites[c->series->current - 1].end : 0;
    const suite *ended = &c->series->suites[c->series->current++];
    if (ended->speedup.count == 0) return;
    bsm_line label = {0};
    bsm_line_add(&label, "geometric mean (%d of %d problems)", ended->speedup.count, ended->end - first);
    bsm_table_text(&c->listing, ended->name);
    bsm_table_text(&c->listing, label.text);
    bsm_table_number(&c->listing, bsm_mean_of(&ended->speedup), 2);
    for (int column = 3; listing_columns[column]; column++) bsm_table_blank(&c->listing);
}

// ---- The results file

static const char *const result_columns[] = {
    "suite",           "op",        "dtype", "groups", "m",    "n",       "k",    "fast_accum", "us", "spread_us",
    "torch_scaled_mm", "cublas_16", "copy",  "config", "note", "problem", "card", "timing",     NULL};

// In the results, a grouped op's M counts the rows that one group has room for.
static int64_t rows_of(const bsm_problem *problem) {
    if (problem->capacity) return problem->capacity;
    return bsm_is_grouped(problem) && problem->cut == BSM_CUT_M ? problem->m / problem->groups : problem->m;
}

static void add_result(comparison *c, const bsm_fixture *fixture) {
    const bsm_problem *problem = fixture->problem;
    const int64_t numbers[] = {problem->groups, rows_of(problem), problem->n, problem->k, problem->fast_accum};
    bsm_table_text(&c->results, c->series->suites[c->series->current].name);
    bsm_table_text(&c->results, bsm_op_name(problem->op));
    bsm_table_text(&c->results, bsm_problem_dtype(problem).text);
    for (int i = 0; i < BSM_COUNT(numbers); i++) bsm_table_integer(&c->results, numbers[i]);
    bsm_table_time(&c->results, fixture->ours.timing.time_us, fixture->ours.timing.spread_us);
    add_peers_and_config(&c->results, fixture);
    bsm_table_text(&c->results, bsm_problem_text(problem).text);
    bsm_table_text(&c->results, fixture->device->card);
    bsm_table_method(&c->results, fixture->ours.timing);
}

static bsm_status cannot_write(const char *path) {
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "cannot write %s: %s", path, strerror(errno));
}

// Finds a bad path before any tuning, and spares an earlier run's results until there are new ones.
static bsm_status check_writable(const char *path) {
    FILE *file = fopen(path, "a");
    return file && fclose(file) == 0 ? BSM_OK : cannot_write(path);
}

static bsm_status write_results(const bsm_table *results, const char *path) {
    FILE *file = fopen(path, "w");
    if (!file) return cannot_write(path);
    const bsm_status status = bsm_table_write(results, BSM_AS_CSV, file);
    return fclose(file) == 0 ? status : cannot_write(path);
}

// ---- The command

static bsm_status record(void *context, const bsm_fixture *fixture) {
    comparison *c = context;
    while (fixture->problem - c->series->problems.problems >= c->series->suites[c->series->current].end) end_suite(c);
    list_fixture(c, fixture);
    if (!c->bench->output) return BSM_OK;
    add_result(c, fixture);
    return write_results(&c->results, c->bench->output);
}

static int run_series(comparison *c, bsm_method method) {
    c->series = &c->by_method[method];
    if (c->series->suite_count == 0) return 0;
    bsm_bench own = *c->bench;
    own.request.problems = c->series->problems;
    own.request.method = method;
    const int exit_status = bsm_run_series(&own, record, c);
    end_suite(c);
    return exit_status;
}

int bsm_bench_compare(bsm_bench *bench) {
    comparison c = {.bench = bench,
                    .listing = {.columns = listing_columns, .grouped = true},
                    .results = {.columns = result_columns}};
    bsm_status status = read_suites(&c);
    if (status == BSM_OK && bench->output) status = check_writable(bench->output);
    int exit_status = bsm_report(status);
    for (bsm_method method = 0; method < BSM_METHOD_COUNT; method++) {
        const int own_status = status == BSM_OK ? run_series(&c, method) : 0;
        exit_status = BSM_MAX(exit_status, own_status);
        bsm_problem_list_free(&c.by_method[method].problems);
    }
    bsm_table_free(&c.results);
    return bsm_finish_listing(&bench->request, &c.listing, exit_status);
}
