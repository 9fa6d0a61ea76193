// `overhead`: what tuning, preparing and launching cost the host, each beside its budget.
#include "tuning.h"

#include "base/numbers.h"
#include "handles.h"
#include "harness/statistics.h"
#include "harness/workload.h"
#include "winner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const char USUAL_PROBLEM[] = "scaled_mm fp8-block 4096x4096x7168 out=bf16";
static const char TINY_PROBLEM[] = "scaled_mm fp8-block 128x128x128";
static const double MEMORY_BUDGET_MB = 2000, PREPARE_BUDGET_MS = 20, LAUNCH_BUDGET_US = 1.5;

enum { PREPARE_SAMPLES = 21, BATCHES = 201, LAUNCHES_PER_BATCH = 16 };

typedef struct {
    const bsm_bench *bench;
    bsm_problem problem;
    bsm_cold_levels cold;
    bsm_harness harness;
    bsm_table listing;
} study;

static const char *const columns[] = {"figure", "measured", "budget", "unit", "verdict", "note", NULL};

// A budget of NaN is none.
static void add_figure(study *s, const char *name, double measured, double budget, const char *unit, const char *note) {
    bsm_table_text(&s->listing, name);
    bsm_table_number(&s->listing, measured, 2);
    bsm_table_number(&s->listing, budget, 2);
    bsm_table_text(&s->listing, unit);
    bsm_table_text(&s->listing, measured <= budget ? "within" : measured > budget ? "OVER" : NULL);
    bsm_table_text(&s->listing, note);
}

static int by_value(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, by_value);
    return samples[count / 2];
}

// ---- Tuning

static double tuning_budget_s(const bsm_problem *problem, const char *level) {
    if (strcmp(bsm_problem_text(problem).text, USUAL_PROBLEM) != 0) return NAN;
    return !strcmp(level, "0") ? 3 : !strcmp(level, "3332") ? 30 : NAN;
}

// NaN on a system that keeps no such count.
static double peak_megabytes(int whose) {
    struct rusage usage;
    return getrusage(whose, &usage) == 0 && usage.ru_maxrss > 0 ? (double)usage.ru_maxrss * 1024 / 1e6 : NAN;
}

static bsm_status measure_tuning(study *s) {
    double compilers = 0;
    for (int i = 0; i < s->cold.count; i++) {
        bsm_tuning_cost cost;
        BSM_TRY(bsm_tune_cold(s->bench, &s->cold, i, &s->problem, &cost));
        compilers = fmax(compilers, (double)cost.compiler_bytes / 1e6);
        bsm_line name = {0}, note = {0};
        bsm_line_add(&name, "cold tuning at level %s", s->cold.names[i]);
        bsm_line_add(&note, "%d candidates for %s", cost.candidates, bsm_problem_text(&s->problem).text);
        add_figure(s, name.text, cost.seconds, tuning_budget_s(&s->problem, s->cold.names[i]), "s", note.text);
    }
    const double tuner = peak_megabytes(RUSAGE_SELF), worker = peak_megabytes(RUSAGE_CHILDREN);
    bsm_line note = {0};
    bsm_line_add(&note, "the peaks of the tuner, %.0f, its worker, %.0f, and its compilers, %.0f", tuner, worker,
                 compilers);
    add_figure(s, "host memory while tuning", tuner + worker + compilers, MEMORY_BUDGET_MB, "MB", note.text);
    return BSM_OK;
}

// ---- Preparing

static bsm_status measure_preparing(study *s) {
    double samples_ms[PREPARE_SAMPLES];
    for (int i = 0; i < PREPARE_SAMPLES; i++) {
        bsm_gemm *gemm = NULL;
        const double start = bsm_seconds();
        BSM_TRY(bsm_prepare_winner(s->cold.caches[s->cold.count - 1], &s->problem, BSM_ORIGIN_EXACT, &gemm));
        samples_ms[i] = 1e3 * (bsm_seconds() - start);
        bsm_release(gemm);
    }
    add_figure(s, "open and prepare, first", samples_ms[0], PREPARE_BUDGET_MS, "ms", "the context's first module");
    add_figure(s, "open and prepare, median", median(samples_ms, PREPARE_SAMPLES), PREPARE_BUDGET_MS, "ms", NULL);
    return BSM_OK;
}

// ---- Launching

typedef struct {
    const bsm_gemm *gemm;
    bsm_operands operands;
    bsm_encoded_call encoded;
    CUstream stream;
} launch;

typedef enum { BARE, OURS, WAY_COUNT } way;

// A batch is short and starts on an idle stream, so no launch waits for room in the queue.
static bsm_status time_batch(launch *l, way how, double *each_us) {
    BSM_TRY(BSM_CU(StreamSynchronize, l->stream));
    const double start = bsm_seconds();
    for (int i = 0; i < LAUNCHES_PER_BATCH; i++)
        BSM_TRY(how == OURS ? bsm_launch(l->gemm, &l->operands, l->stream)
                            : bsm_launcher_enqueue(&l->gemm->loaded[0].launcher, &l->encoded));
    *each_us = 1e6 * (bsm_seconds() - start) / LAUNCHES_PER_BATCH;
    return BSM_OK;
}

static bsm_status compare_launches(study *s, const bsm_gemm *gemm, const bsm_workload *workload) {
    launch l = {.gemm = gemm, .operands = bsm_workload_operands(workload, 0), .stream = s->harness.stream};
    BSM_TRY(bsm_launcher_encode(&gemm->loaded[0].launcher, &l.operands, l.stream, &l.encoded));
    double samples_us[WAY_COUNT][BATCHES];
    for (int batch = 0; batch < BATCHES; batch++)
        for (int turn = 0; turn < WAY_COUNT; turn++) {
            const way how = (way)((batch + turn) % WAY_COUNT);
            BSM_TRY(time_batch(&l, how, &samples_us[how][batch]));
        }

    const double bare = median(samples_us[BARE], BATCHES), ours = median(samples_us[OURS], BATCHES);
    bsm_line note = {0};
    bsm_line_add(&note, "with %d tensor maps to encode", l.encoded.plan.main.map_count);
    add_figure(s, "bare cuLaunchKernelEx", bare, NAN, "us", gemm->loaded[0].config.text);
    add_figure(s, "bsm_launch", ours, NAN, "us", note.text);
    add_figure(s, "what bsm_launch adds", ours - bare, LAUNCH_BUDGET_US, "us", NULL);
    return BSM_CU(StreamSynchronize, l.stream);
}

static bsm_status measure_launching(study *s) {
    bsm_problem tiny;
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    bsm_workload workload = {0};
    BSM_TRY(bsm_problem_parse(TINY_PROBLEM, &tiny));
    BSM_TRY(bsm_open(s->cold.caches[0], NULL, &cache));
    bsm_status status = bsm_prepare(cache, &tiny, NULL, &gemm);
    if (status == BSM_OK) status = bsm_workload_create(&s->harness, &tiny, &(bsm_workload_options){0}, &workload);
    if (status == BSM_OK) status = compare_launches(s, gemm, &workload);
    bsm_workload_destroy(&workload);
    bsm_release(gemm);
    bsm_close(cache);
    return status;
}

// ---- The command

static bsm_status read_problem(bsm_bench *bench, bsm_problem *problem) {
    const bsm_problem_list *list = &bench->request.problems;
    if (bench->given.sources.count == 0 && !bench->given.default_set) return bsm_problem_parse(USUAL_PROBLEM, problem);
    BSM_TRY(bsm_read_problems(&bench->given, &bench->request.problems));
    if (list->count != 1) return BSM_FAIL(BSM_ERROR_ARGUMENT, "overhead takes one problem, not %d", list->count);
    *problem = list->problems[0];
    return BSM_OK;
}

static bsm_status measure(study *s) {
    BSM_TRY(bsm_cold_levels_open(s->bench, (const char *const[]){"0", "3332", NULL}, &s->cold));
    BSM_TRY(measure_tuning(s)); // first, while this process has no context to swell its memory
    BSM_TRY(bsm_harness_open(s->bench->request.device, &s->harness));
    bsm_note("timing on %s", s->harness.device.card);
    BSM_TRY(measure_preparing(s));
    return measure_launching(s);
}

int bsm_bench_overhead(bsm_bench *bench) {
    study s = {.bench = bench, .listing = {.columns = columns}};
    bsm_status status = read_problem(bench, &s.problem);
    if (status == BSM_OK) status = measure(&s);
    const int exit_status = bsm_report(status);
    bsm_harness_close(&s.harness);
    bsm_cold_levels_close(&s.cold);
    return bsm_finish_listing(&bench->request, &s.listing, exit_status);
}
