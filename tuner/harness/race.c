#include "race.h"

#include "base/numbers.h"

#include <math.h>

enum { PLAIN_BYTES = 16 * 4096 * 2, PLAIN_BLOCKS = PLAIN_BYTES / 16 / BSM_HARNESS_THREADS, GAUGE_CALLS = 48 };

// What is left of a time that is lost in the plain kernel's noise.
static const double SHORTEST_US = 0.01;

bool bsm_is_long(const bsm_problem *problem) {
    return bsm_is_conversion(problem) ? bsm_problem_bytes(problem) > 3e8 : bsm_problem_flops(problem) > 1e11;
}

bsm_method bsm_method_for(const bsm_problem *problem, bsm_method wanted) {
    return bsm_is_long(problem) ? BSM_BACK_TO_BACK : wanted;
}

// ---- Entering

static bsm_status run_plain_kernel(const bsm_race *race) {
    bsm_harness *harness = race->workload->harness;
    bsm_negate_args args = {bsm_pointer_to(race->plain_values), PLAIN_BYTES};
    return bsm_harness_run(harness, "negate", BSM_MIN(PLAIN_BLOCKS, harness->device.sm_count), 0, &args);
}

static int calls_of(const bsm_race *race) {
    const int calls = bsm_is_long(&race->workload->problem) ? 6 : 32;
    return (int)bsm_round_up(race->calls_max ? BSM_MIN(calls, race->calls_max) : calls, race->workload->options.sets);
}

// A NULL `call` captures the plain kernel alone.
static bsm_status capture(const bsm_race *race, bsm_call *call, const void *context, bsm_contender *contender) {
    const bsm_workload *workload = race->workload;
    CUstream stream = workload->harness->stream;
    BSM_TRY(BSM_CU(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    bsm_status status = BSM_OK;
    for (int i = 0; status == BSM_OK && i < contender->calls; i++) {
        const bsm_operands operands = bsm_workload_operands(workload, i % workload->options.sets);
        if (race->method == BSM_SERVING || !call) status = run_plain_kernel(race);
        if (status == BSM_OK && call) status = call(context, &operands, stream);
    }
    CUgraph graph = NULL;
    const CUresult ended = bsm_cu.StreamEndCapture(stream, &graph);
    if (status == BSM_OK) status = bsm_driver_status(ended, "cuStreamEndCapture");
    if (status == BSM_OK) status = BSM_CU(GraphInstantiateWithFlags, &contender->graph, graph, 0);
    if (graph) bsm_cu.GraphDestroy(graph);
    return status;
}

static void dismiss(const bsm_contender *contender) {
    if (contender->graph) bsm_cu.GraphExecDestroy(contender->graph);
    if (contender->start) bsm_cu.EventDestroy(contender->start);
    if (contender->end) bsm_cu.EventDestroy(contender->end);
}

static bsm_status make_contender(const bsm_race *race, bsm_call *call, const void *context, int calls,
                                 bsm_contender *made) {
    bsm_contender contender = {.calls = calls};
    bsm_status status = capture(race, call, context, &contender);
    if (status == BSM_OK) status = BSM_CU(EventCreate, &contender.start, CU_EVENT_DEFAULT);
    if (status == BSM_OK) status = BSM_CU(EventCreate, &contender.end, CU_EVENT_DEFAULT);
    if (status == BSM_OK)
        *made = contender;
    else
        dismiss(&contender);
    return status;
}

static bsm_status capture_plain_kernel(bsm_race *race, int calls, bsm_contender *made) {
    if (!race->plain_values) BSM_TRY(BSM_CU(MemAlloc, &race->plain_values, PLAIN_BYTES));
    BSM_TRY(run_plain_kernel(race)); // loads it, which must not happen under capture
    return make_contender(race, NULL, NULL, calls, made);
}

bsm_status bsm_race_enter(bsm_race *race, bsm_call *call, const void *context) {
    if (race->count == BSM_CONTENDERS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a race holds at most %d contenders", BSM_CONTENDERS_MAX);
    if (race->method == BSM_SERVING && !race->plain.graph)
        BSM_TRY(capture_plain_kernel(race, calls_of(race), &race->plain));
    BSM_TRY(make_contender(race, call, context, calls_of(race), &race->contenders[race->count]));
    race->count++;
    return BSM_OK;
}

static bsm_status call_launcher(const void *launcher, const bsm_operands *operands, CUstream stream) {
    return bsm_launcher_run(launcher, operands, stream);
}

bsm_status bsm_race_enter_launcher(bsm_race *race, const bsm_launcher *launcher) {
    return bsm_race_enter(race, call_launcher, launcher);
}

void bsm_race_drop_last(bsm_race *race) { dismiss(&race->contenders[--race->count]); }

void bsm_race_clear(bsm_race *race) {
    while (race->count > 0) bsm_race_drop_last(race);
    dismiss(&race->plain);
    dismiss(&race->gauge);
    if (race->plain_values) bsm_cu.MemFree(race->plain_values);
    race->plain = race->gauge = (bsm_contender){0};
    race->plain_values = 0;
}

// ---- Running

static bsm_status take_turn(bsm_contender *contender, bool warms_up, CUstream stream) {
    if (warms_up || !contender->has_run) BSM_TRY(BSM_CU(GraphLaunch, contender->graph, stream));
    contender->has_run = true;
    BSM_TRY(BSM_CU(EventRecord, contender->start, stream));
    BSM_TRY(BSM_CU(GraphLaunch, contender->graph, stream));
    return BSM_CU(EventRecord, contender->end, stream);
}

static bsm_status run_round(bsm_race *race, uint64_t *seed) {
    CUstream stream = race->workload->harness->stream;
    int order[BSM_CONTENDERS_MAX] = {0};
    for (int i = 0; i < race->count; i++) {
        const int other = (int)(bsm_random(seed) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
    // A short call's time moves by up to 14% with what the contender before it has left in L2. A long call's does not,
    // so a brief race of those warms up only where the host would otherwise keep the card waiting.
    const bool is_brief = race->calls_max > 0, all_warm_up = !is_brief || !bsm_is_long(&race->workload->problem);
    for (int i = 0; i < race->count; i++)
        BSM_TRY(take_turn(&race->contenders[order[i]], all_warm_up || i == 0, stream));
    // The plain kernel's graph is so short that it needs the others' work ahead of it to hide the host's.
    if (race->plain.graph) BSM_TRY(take_turn(&race->plain, !is_brief, stream));
    return BSM_CU(StreamSynchronize, stream);
}

static bsm_status time_of_call(const bsm_contender *contender, double *time_us) {
    float milliseconds = 0;
    BSM_TRY(BSM_CU(EventElapsedTime, &milliseconds, contender->start, contender->end));
    *time_us = 1e3 * milliseconds / contender->calls;
    return BSM_OK;
}

bsm_status bsm_race_run(bsm_race *race, int rounds, bsm_timing *timings) {
    double samples[BSM_CONTENDERS_MAX][BSM_FULL_ROUNDS], plain_samples[BSM_FULL_ROUNDS] = {0};
    uint64_t seed = 0;
    rounds = BSM_MIN(rounds, BSM_FULL_ROUNDS);
    for (int round = 0; round < rounds; round++) {
        BSM_TRY(run_round(race, &seed));
        for (int i = 0; i < race->count; i++) BSM_TRY(time_of_call(&race->contenders[i], &samples[i][round]));
        if (race->plain.graph) BSM_TRY(time_of_call(&race->plain, &plain_samples[round]));
    }
    if (race->levels_rounds) bsm_level_rounds(samples, race->count, rounds);
    const double plain_us = bsm_timing_of(plain_samples, rounds).time_us;
    for (int i = 0; i < race->count; i++) {
        timings[i] = bsm_timing_of(samples[i], rounds);
        timings[i].method = race->method;
        if (timings[i].rounds) timings[i].time_us = fmax(timings[i].time_us - plain_us, SHORTEST_US);
    }
    return BSM_OK;
}

bsm_status bsm_race_gauge_clock(bsm_race *race, double *time_us) {
    CUstream stream = race->workload->harness->stream;
    if (!race->gauge.graph) BSM_TRY(capture_plain_kernel(race, GAUGE_CALLS, &race->gauge));
    BSM_TRY(take_turn(&race->gauge, true, stream));
    BSM_TRY(BSM_CU(StreamSynchronize, stream));
    return time_of_call(&race->gauge, time_us);
}
