// `per-tensor`: the table of SGLang's benchmark of dynamic per-tensor quantization.
#include "series.h"

// Its 24 cases have only 9 numbers of rows, each twice the last.
enum {
    HIDDEN_SIZE = 4096,
    FIRST_BATCH = 16,
    BATCHES = 4,
    FIRST_LENGTH = 64,
    LENGTHS = 6,
    SIZES = BATCHES + LENGTHS - 1
};

typedef struct {
    const bsm_problem *problems;
    bsm_fixture fixtures[SIZES];
} study;

static bsm_status add_problems(bsm_bench *bench) {
    if (bench->given.sources.count > 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "per-tensor takes no shapes; compare does");
    for (int size = 0; size < SIZES; size++) {
        bsm_problem problem = bench->given.defaults.problem;
        problem.op = BSM_OP_QUANTIZE;
        problem.m = FIRST_BATCH * FIRST_LENGTH << size;
        problem.k = HIDDEN_SIZE;
        if (!problem.a) problem.a = BSM_FORMAT_FP8_TENSOR;
        if (!problem.input) problem.input = BSM_TYPE_FP16;
        BSM_TRY(bsm_problem_finish(&problem));
        BSM_TRY(bsm_problem_list_add(&bench->request.problems, &problem));
    }
    return BSM_OK;
}

static bsm_status keep_fixture(void *context, const bsm_fixture *fixture) {
    study *s = context;
    s->fixtures[fixture->problem - s->problems] = *fixture;
    return BSM_OK;
}

int bsm_bench_per_tensor(bsm_bench *bench) {
    static const char *const columns[] = {"batch_size", "seq_len", "blocksmith", "copy", NULL};
    const bsm_status status = add_problems(bench);
    if (status != BSM_OK) return bsm_report(status);
    study s = {.problems = bench->request.problems.problems};
    const int exit_status = bsm_run_series(bench, keep_fixture, &s);

    bsm_table listing = {.columns = columns};
    for (int i = 0; i < BATCHES * LENGTHS; i++) {
        const int batch = i / LENGTHS, length = i % LENGTHS;
        const bsm_fixture *fixture = &s.fixtures[batch + length];
        if (!fixture->problem) continue;
        bsm_table_integer(&listing, FIRST_BATCH << batch);
        bsm_table_integer(&listing, FIRST_LENGTH << length);
        bsm_table_number(&listing, bsm_time_of(&fixture->ours), 2);
        bsm_table_number(&listing, bsm_time_of(&fixture->peers[BSM_COPY]), 2);
    }
    return bsm_finish_listing(&bench->request, &listing, exit_status);
}
