// `nvfp4`: SGLang's NVFP4 benchmark, in the columns of its CSV.
#include "series.h"

#include "scripts.h"

static const char *const columns[] = {"provider", "m", "n", "k", "time_ms", NULL};

static void list_provider(bsm_table *listing, const char *name, const bsm_problem *problem, const bsm_score *score) {
    if (!score->timing.rounds) return;
    bsm_table_text(listing, name);
    bsm_table_integer(listing, problem->m);
    bsm_table_integer(listing, problem->n);
    bsm_table_integer(listing, problem->k);
    bsm_table_number(listing, bsm_time_of(score) / 1e3, 5);
}

static bsm_status list_fixture(void *listing, const bsm_fixture *fixture) {
    list_provider(listing, "blocksmith", fixture->problem, &fixture->ours);
    list_provider(listing, "cublas_bf16", fixture->problem, &fixture->peers[BSM_CUBLAS_16]);
    return BSM_OK;
}

int bsm_bench_nvfp4(bsm_bench *bench) {
    bsm_table listing = {.columns = columns};
    bsm_problem_flags given = bench->given;
    if (!given.defaults.problem.a) given.defaults.problem.a = BSM_FORMAT_NVFP4;
    const bsm_status status =
        given.sources.count > 0 ? bsm_read_problems(&given, &bench->request.problems)
                                : bsm_read_builtin_sweep("shapes", "sglang", &given.defaults, &bench->request.problems);
    const int exit_status = status == BSM_OK ? bsm_run_series(bench, list_fixture, &listing) : bsm_report(status);
    return bsm_finish_listing(&bench->request, &listing, exit_status);
}
