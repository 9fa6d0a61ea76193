#include "series.h"

#include "base/numbers.h"
#include "tuning.h"

typedef struct {
    const char *cache;
    bsm_arena arena;
    bsm_fixture_visitor *visitor;
    void *context;
} series;

static bsm_status play(void *context, const bsm_problem *problem) {
    series *run = context;
    bsm_fixture fixture = {.problem = problem, .device = &run->arena.harness.device};
    BSM_TRY(bsm_run_match(&run->arena, problem, &run->cache, 1, &fixture.ours, fixture.peers));
    return run->visitor(run->context, &fixture);
}

int bsm_run_series(const bsm_bench *bench, bsm_fixture_visitor *visitor, void *context) {
    if (bench->no_tune && bench->request.retune)
        return bsm_report(BSM_FAIL(BSM_ERROR_ARGUMENT, "pass only one of --no-tune and --retune"));
    bsm_tuning_cost cost = {0};
    const int tuning = bench->no_tune ? 0 : bsm_tune_problems(bench, &cost);
    if (!bench->no_tune && cost.candidates == 0) return tuning;

    series run = {.cache = bench->request.cache, .visitor = visitor, .context = context};
    const bsm_status status = bsm_arena_open(bench, &run.arena);
    const int racing = status == BSM_OK ? bsm_for_each_problem(&bench->request, play, &run) : bsm_report(status);
    bsm_arena_close(&run.arena);
    return BSM_MAX(tuning, racing);
}

double bsm_speedup_over(const bsm_fixture *fixture, bsm_peer peer) {
    return bsm_time_of(&fixture->peers[peer]) / bsm_time_of(&fixture->ours);
}

bsm_line bsm_peer_notes(const bsm_fixture *fixture) {
    bsm_line notes = {0};
    for (bsm_peer peer = 0; peer < BSM_PEER_COUNT; peer++)
        if (fixture->peers[peer].text.text[0])
            bsm_line_add(&notes, "%s%s", notes.text[0] ? "; " : "", fixture->peers[peer].text.text);
    return notes;
}
