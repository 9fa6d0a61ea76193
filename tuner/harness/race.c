#include "race.h"

#include "base/numbers.h"

bool bsm_is_long(const bsm_problem *problem) {
    return bsm_is_conversion(problem) ? bsm_problem_bytes(problem) > 3e8 : bsm_problem_flops(problem) > 1e11;
}

static int calls_of(const bsm_race *race) {
    const int calls = bsm_is_long(&race->workload->problem) ? 6 : 32;
    return (int)bsm_round_up(race->calls_max ? BSM_MIN(calls, race->calls_max) : calls, race->workload->options.sets);
}

static bsm_status capture(const bsm_race *race, bsm_call *call, const void *context, CUgraphExec *replayable) {
    const bsm_workload *workload = race->workload;
    CUstream stream = workload->harness->stream;
    BSM_TRY(BSM_CU(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    bsm_status status = BSM_OK;
    for (int i = 0, calls = calls_of(race); status == BSM_OK && i < calls; i++) {
        const bsm_operands operands = bsm_workload_operands(workload, i % workload->options.sets);
        status = call(context, &operands, stream);
    }
    CUgraph graph = NULL;
    const CUresult ended = bsm_cu.StreamEndCapture(stream, &graph);
    if (status == BSM_OK) status = bsm_driver_status(ended, "cuStreamEndCapture");
    if (status == BSM_OK) status = BSM_CU(GraphInstantiateWithFlags, replayable, graph, 0);
    if (graph) bsm_cu.GraphDestroy(graph);
    return status;
}

static void dismiss(const bsm_contender *contender) {
    if (contender->graph) bsm_cu.GraphExecDestroy(contender->graph);
    if (contender->start) bsm_cu.EventDestroy(contender->start);
    if (contender->end) bsm_cu.EventDestroy(contender->end);
}

bsm_status bsm_race_enter(bsm_race *race, bsm_call *call, const void *context) {
    if (race->count == BSM_CONTENDERS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a race holds at most %d contenders", BSM_CONTENDERS_MAX);
    bsm_contender contender = {.calls = calls_of(race)};
    bsm_status status = capture(race, call, context, &contender.graph);
    if (status == BSM_OK) status = BSM_CU(EventCreate, &contender.start, CU_EVENT_DEFAULT);
    if (status == BSM_OK) status = BSM_CU(EventCreate, &contender.end, CU_EVENT_DEFAULT);
    if (status == BSM_OK)
        race->contenders[race->count++] = contender;
    else
        dismiss(&contender);
    return status;
}

static bsm_status call_launcher(const void *launcher, const bsm_operands *operands, CUstream stream) {
    return bsm_launcher_run(launcher, operands, stream);
}

bsm_status bsm_race_enter_launcher(bsm_race *race, const bsm_launcher *launcher) {
    return bsm_race_enter(race, call_launcher, launcher);
}

static bsm_status run_round(const bsm_race *race, uint64_t *seed) {
    CUstream stream = race->workload->harness->stream;
    int order[BSM_CONTENDERS_MAX] = {0};
    for (int i = 0; i < race->count; i++) {
        const int other = (int)(bsm_random(seed) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < race->count; i++) {
        const bsm_contender *contender = &race->contenders[order[i]];
        BSM_TRY(BSM_CU(GraphLaunch, contender->graph, stream));
        BSM_TRY(BSM_CU(EventRecord, contender->start, stream));
        BSM_TRY(BSM_CU(GraphLaunch, contender->graph, stream));
        BSM_TRY(BSM_CU(EventRecord, contender->end, stream));
    }
    return BSM_CU(StreamSynchronize, stream);
}

bsm_status bsm_race_run(const bsm_race *race, int rounds, bsm_timing *timings) {
    double samples[BSM_CONTENDERS_MAX][BSM_FULL_ROUNDS];
    uint64_t seed = 0;
    rounds = BSM_MIN(rounds, BSM_FULL_ROUNDS);
    for (int round = 0; round < rounds; round++) {
        BSM_TRY(run_round(race, &seed));
        for (int i = 0; i < race->count; i++) {
            float milliseconds = 0;
            BSM_TRY(BSM_CU(EventElapsedTime, &milliseconds, race->contenders[i].start, race->contenders[i].end));
            samples[i][round] = 1e3 * milliseconds / race->contenders[i].calls;
        }
    }
    if (race->levels_rounds) bsm_level_rounds(samples, race->count, rounds);
    for (int i = 0; i < race->count; i++) timings[i] = bsm_timing_of(samples[i], rounds);
    return BSM_OK;
}

void bsm_race_drop_last(bsm_race *race) { dismiss(&race->contenders[--race->count]); }

void bsm_race_clear(bsm_race *race) {
    while (race->count > 0) bsm_race_drop_last(race);
}
