// `recipes`: one FP8 recipe against bf16 and against the card's peak, after torchao's benchmark.
#include "series.h"

#include "base/numbers.h"
#include "scripts.h"

#include <math.h>
#include <string.h>

const char *const bsm_recipe_names[BSM_RECIPE_COUNT] = {"tensorwise", "rowwise", "blockwise"};

static const bsm_problem recipes[BSM_RECIPE_COUNT] = {
    [BSM_TENSORWISE] = {.a = BSM_FORMAT_FP8_TENSOR},
    [BSM_ROWWISE] = {.a = BSM_FORMAT_FP8_ROW},
    [BSM_BLOCKWISE] = {.a = BSM_FORMAT_FP8_BLOCK, .a_scales = BSM_COLUMN_MAJOR},
};

// Dense FP8, from NVIDIA's datasheets. The first row whose model is in the card's name counts.
static const struct {
    const char *model;
    double tflops;
} peaks[] = {{"H100 PCIe", 1513}, {"H100 NVL", 1671}, {"H200 NVL", 1671}, {"H100", 1979}, {"H200", 1979}};

typedef struct {
    const bsm_bench *bench;
    bsm_table listing;
} study;

// ---- Problems

static bsm_status read_shapes(const bsm_bench *bench, bsm_problem_list *shapes) {
    bsm_problem_flags given = bench->given;
    if (given.defaults.problem.a || given.defaults.problem.fast_accum)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--recipe decides the dtype and the accumulation; leave those flags out");
    given.defaults.problem.a = recipes[bench->recipe].a;
    if (recipes[bench->recipe].a_scales) given.defaults.problem.a_scales = recipes[bench->recipe].a_scales;

    const bool has_shapes = given.sources.count > 0;
    const char *generator = bench->generator ? bench->generator : has_shapes ? "custom" : "pow2_extended";
    if (!strcmp(generator, "custom")) return bsm_read_problems(&given, shapes);
    if (has_shapes) return BSM_FAIL(BSM_ERROR_ARGUMENT, "--generator %s takes no shapes; custom does", generator);
    return bsm_read_builtin_sweep("shapes", generator, &given.defaults, shapes);
}

static bsm_status add_accumulation_modes(bsm_problem problem, bsm_problem_list *list) {
    if (problem.op != BSM_OP_SCALED_MM)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is not FP8", bsm_problem_text(&problem).text);
    const bool has_fast_mode = bsm_format_of(problem.a)->block_k == BSM_WHOLE;
    for (problem.fast_accum = has_fast_mode; problem.fast_accum >= 0; problem.fast_accum--)
        BSM_TRY(bsm_problem_list_add(list, &problem));
    return BSM_OK;
}

// The limit counts shapes, so that it never drops one accumulation mode.
static bsm_status read_problems(bsm_bench *bench) {
    bsm_problem_list shapes = {0};
    bsm_status status = read_shapes(bench, &shapes);
    const int count = bench->limit ? BSM_MIN(bench->limit, shapes.count) : shapes.count;
    for (int i = 0; status == BSM_OK && i < count; i++)
        status = add_accumulation_modes(shapes.problems[i], &bench->request.problems);
    bsm_problem_list_free(&shapes);
    return status;
}

// ---- The listing

static const char *const columns[] = {"dtype",           "m",           "n",         "k",
                                      "fast_accum",      "time_us",     "spread_us", "tflops",
                                      "gb_per_s",        "pct_of_peak", "cublas_16", "speedup_over_bf16",
                                      "torch_scaled_mm", "note",        NULL};

static double peak_tflops(const bsm_bench *bench, const bsm_device *device) {
    if (bench->peak_tflops) return bench->peak_tflops;
    for (int i = 0; i < BSM_COUNT(peaks); i++)
        if (strstr(device->card, peaks[i].model)) return peaks[i].tflops;
    return NAN;
}

static bsm_status list_fixture(void *context, const bsm_fixture *fixture) {
    study *s = context;
    bsm_table *listing = &s->listing;
    const bsm_problem *problem = fixture->problem;
    const bsm_timing *timing = &fixture->ours.timing;
    const double peak = peak_tflops(s->bench, fixture->device);
    if (isnan(peak) && listing->count == 0) bsm_note("this card's peak is not known; pass it with --peak");

    const int64_t numbers[] = {problem->m, problem->n, problem->k, problem->fast_accum};
    bsm_table_text(listing, bsm_problem_dtype(problem).text);
    for (int i = 0; i < BSM_COUNT(numbers); i++) bsm_table_integer(listing, numbers[i]);
    bsm_table_time(listing, timing->time_us, timing->spread_us);
    bsm_table_rates(listing, problem, timing->time_us);
    bsm_table_number(listing, 100 * bsm_problem_flops(problem) / bsm_time_of(&fixture->ours) / 1e6 / peak, 1);
    bsm_table_number(listing, bsm_time_of(&fixture->peers[BSM_CUBLAS_16]), 2);
    bsm_table_number(listing, bsm_speedup_over(fixture, BSM_CUBLAS_16), 2);
    bsm_table_number(listing, bsm_time_of(&fixture->peers[BSM_TORCH_SCALED_MM]), 2);
    bsm_table_text(listing, bsm_peer_notes(fixture).text);
    return BSM_OK;
}

int bsm_bench_recipes(bsm_bench *bench) {
    study s = {.bench = bench, .listing = {.columns = columns, .grouped = true}};
    const bsm_status status = read_problems(bench);
    const int exit_status = status == BSM_OK ? bsm_run_series(bench, list_fixture, &s) : bsm_report(status);
    return bsm_finish_listing(&bench->request, &s.listing, exit_status);
}
