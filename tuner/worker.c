// The worker: the one process that runs candidates. A fault poisons its CUDA context for good, so it is expendable.
#include "base/numbers.h"
#include "helper.h"
#include "problem/experts.h"
#include "protocol.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A winner also serves other M, so each candidate must pass at an odd one that is more than a tile.
enum { RAGGED_M = 261, RAGGED_TOKENS = 3 };
enum { CACHED_SETS = 32 };

static const double GAUGE_NOISE = 0.01;

typedef struct {
    bsm_harness harness;
    bsm_workload exact, ragged;
    bsm_race race, alone, paced; // for the finals, and for trials without and with the pacer
    double first_pace_us, first_gauge_us;
    bsm_line sound_ragged; // the problem of `ragged`, unless a wrong kernel may have spoilt it
    const char *stage;     // where a failure would count now
} worker;

static volatile sig_atomic_t was_stopped;

static void note_continuation(int signal_number) {
    (void)signal_number;
    was_stopped = true;
}

// A stop between two launches would count as the kernel's time, so such a race is run again.
static bsm_status time_race(bsm_race *race, int rounds, bsm_timing *timings) {
    enum { TRIES = 3 };
    was_stopped = true;
    for (int i = 0; i < TRIES && was_stopped; i++) {
        was_stopped = false;
        BSM_TRY(bsm_race_run(race, rounds, timings));
    }
    return BSM_OK;
}

static void drop_problem(worker *w) {
    bsm_race_clear(&w->race);
    bsm_race_clear(&w->alone);
    bsm_race_clear(&w->paced);
    bsm_workload_destroy(&w->exact);
}

static bsm_problem ragged_form_of(bsm_problem problem) {
    problem.m = problem.m == RAGGED_M ? RAGGED_M + 2 : RAGGED_M;
    if (problem.a_layout == BSM_SHUFFLED || problem.d_layout == BSM_SHUFFLED) problem.m = bsm_round_up(problem.m, 32);
    if (bsm_reads_ids(&problem)) problem.m = RAGGED_TOKENS;
    problem.groups = BSM_MIN(problem.groups, 3);
    if (problem.capacity) problem.capacity = 2 * RAGGED_M;
    if (bsm_is_grouped(&problem)) problem.load = BSM_LOAD_RAMP;
    problem.histogram.count = 0;
    return problem;
}

// A graph has a call for each set. More of them would only lengthen it where L2 holds them all anyway, and where they
// would keep out of L2 a small conversion's input, which in a model has just been written.
static int sets_for(const bsm_problem *problem, const bsm_device *device) {
    const int sets = bsm_timing_sets(problem, device);
    const bool stay_in_l2 = 2 * sets * bsm_problem_bytes(problem) < (double)device->l2_bytes;
    return stay_in_l2 || bsm_is_conversion(problem) ? BSM_MIN(sets, CACHED_SETS) : sets;
}

// All M of a layer have the same ragged form, so it often stays.
static bsm_status take_ragged_form(worker *w, const bsm_problem *problem) {
    const bsm_problem ragged = ragged_form_of(*problem);
    const bsm_line text = bsm_problem_text(&ragged);
    if (strcmp(text.text, w->sound_ragged.text) == 0) return BSM_OK;
    bsm_workload_destroy(&w->ragged);
    w->sound_ragged = (bsm_line){0};
    BSM_TRY(bsm_workload_create(&w->harness, &ragged, &(bsm_workload_options){.seed = 1}, &w->ragged));
    bsm_check_result ignored; // this compiles the comparison, whose verdict means nothing yet
    BSM_TRY(bsm_workload_verify(&w->ragged, &ignored));
    w->sound_ragged = text;
    return BSM_OK;
}

// The references are made here, so that they do not count against the first candidate's deadline.
static bsm_status take_problem(worker *w, const bsm_question *request) {
    drop_problem(w);
    if (request->is_one_of_many) bsm_own_cubins_compile_ahead(w->harness.own_cubins);
    BSM_TRY(take_ragged_form(w, &request->problem));
    const int sets = request->rounds ? sets_for(&request->problem, &w->harness.device) : 1;
    BSM_TRY(bsm_workload_create(&w->harness, &request->problem, &(bsm_workload_options){.sets = sets}, &w->exact));
    w->race = w->alone = w->paced = (bsm_race){.workload = &w->exact, .method = request->method, .levels_rounds = true};
    return bsm_workload_compute_reference(&w->exact);
}

static bsm_status check(worker *w, bsm_workload *workload, bsm_launcher launcher) {
    bsm_check_result check;
    launcher.kernel.problem = workload->problem;
    BSM_TRY(bsm_workload_check(workload, &launcher, &check));
    if (check.right) return BSM_OK;
    w->stage = "check";
    w->sound_ragged = (bsm_line){0};
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s", check.why.text);
}

static bsm_status run_race(worker *w, int rounds, bsm_reply *reply) {
    const bsm_status status = time_race(&w->race, rounds, reply->timings);
    bsm_race_clear(&w->race);
    return status;
}

// A race's first contender sets the length of all its graphs.
static int calls_within(int graph_us, const bsm_launcher *first) {
    return graph_us ? 1 + (int)ceil(graph_us / fmax(first->kernel.estimate_us, 1)) : 0;
}

static bsm_status enter(bsm_race *race, const bsm_launcher *launcher, int graph_us) {
    if (race->count == 0) race->calls_max = calls_within(graph_us, launcher);
    return bsm_race_enter_launcher(race, launcher);
}

// 1 if the card's timer gave no time.
static double slowdown_between(double first_us, double now_us) {
    return first_us > 0 && now_us > 0 ? now_us / first_us : 1;
}

// A card at its power limit changes speed by a quarter within a second. The problem's first candidate stays on as a
// pacer, which runs beside a later one and shows what the clock's change does to such a kernel.
//
// Some kernels' times jump by a tenth from replay to replay, and such a pacer would pass that on to every trial. So it
// runs only if the clock has moved, and is believed only that far. Under a long problem the clock hardly ever rests.
static bsm_status run_trial(worker *w, const bsm_launcher *launcher, const bsm_question *request, bsm_reply *reply) {
    const bool is_first = w->paced.count == 0, is_long = bsm_is_long(&w->exact.problem);
    double gauge_us = 0;
    if (!is_long) BSM_TRY(bsm_race_gauge_clock(&w->paced, &gauge_us));
    if (is_first) w->first_gauge_us = gauge_us;
    const double of_clock = slowdown_between(w->first_gauge_us, gauge_us);
    const bool is_paced = is_first || is_long || fabs(of_clock - 1) > GAUGE_NOISE;

    bsm_race *race = is_paced ? &w->paced : &w->alone;
    bsm_timing timings[2] = {0};
    if (is_first) w->paced.calls_max = w->alone.calls_max = calls_within(request->graph_us, launcher);
    BSM_TRY(bsm_race_enter_launcher(race, launcher));
    BSM_TRY(time_race(race, request->rounds, timings));
    reply->timings[0] = timings[race->count - 1];
    if (is_first)
        w->first_pace_us = timings[0].time_us;
    else
        bsm_race_drop_last(race);

    const double of_pacer = is_paced ? slowdown_between(w->first_pace_us, timings[0].time_us) : 1;
    reply->slowdown = is_long ? of_pacer : fmin(fmax(of_pacer, fmin(of_clock, 1)), fmax(of_clock, 1));
    return BSM_OK;
}

static bsm_status take_candidate(worker *w, const bsm_question *request, const bsm_cubin *cubin, bsm_reply *reply) {
    bsm_config config;
    bsm_kernel kernel;
    bsm_launcher launcher;
    w->stage = "load";
    BSM_TRY(bsm_config_parse(request->config.text, &config));
    BSM_TRY(bsm_resolve(&w->exact.problem, &w->harness.device, &config, &kernel));
    BSM_TRY(bsm_harness_load(&w->harness, &kernel, cubin, &launcher));
    w->stage = "fault";
    BSM_TRY(check(w, &w->exact, launcher));
    BSM_TRY(check(w, &w->ragged, launcher));
    if (request->kind == BSM_ASK_ENTER) return enter(&w->race, &launcher, request->graph_us);
    return request->rounds ? run_trial(w, &launcher, request, reply) : BSM_OK;
}

static bsm_status answer(worker *w, const bsm_question *request, const bsm_cubin *cubin, bsm_reply *reply) {
    w->stage = "fault";
    if (request->kind == BSM_ASK_OPEN) return bsm_harness_open(request->ordinal, &w->harness);
    if (request->kind == BSM_ASK_PROBLEM) return take_problem(w, request);
    if (request->kind == BSM_ASK_RACE) return run_race(w, request->rounds, reply);
    return take_candidate(w, request, cubin, reply);
}

// Another process has taken the card's memory, or the card itself is failing.
static bool is_trouble_of_the_card(const char *message) {
    return strstr(message, "CUDA_ERROR_OUT_OF_MEMORY") || strstr(message, "CUDA_ERROR_ECC_UNCORRECTABLE");
}

static bool serve_one(worker *w) {
    bsm_question request;
    if (!bsm_receive(BSM_HELPER_SOCKET, &request, sizeof request, NULL)) return false;
    const bsm_cubin cubin = {
        .key = request.key, .image = malloc(request.cubin_bytes + 1), .bytes = request.cubin_bytes};
    bool connected = cubin.image && bsm_receive(BSM_HELPER_SOCKET, cubin.image, cubin.bytes, NULL);
    if (connected) {
        bsm_reply reply = {0};
        reply.status = answer(w, &request, &cubin, &reply);
        reply.from_outside =
            reply.status == BSM_ERROR_MEMORY || (reply.status != BSM_OK && is_trouble_of_the_card(bsm_last_error()));
        reply.device = w->harness.device;
        reply.entrants = w->race.count;
        snprintf(reply.stage, sizeof reply.stage, "%s", w->stage);
        snprintf(reply.message, sizeof reply.message, "%s", bsm_last_error());
        connected = bsm_send(BSM_HELPER_SOCKET, &reply, sizeof reply, NULL);
    }
    free(cubin.image);
    return connected;
}

void bsm_worker_main(void) {
    sigaction(SIGCONT, &(struct sigaction){.sa_handler = note_continuation, .sa_flags = SA_RESTART}, NULL);
    worker w = {0};
    while (serve_one(&w)) continue;
    drop_problem(&w);
    bsm_workload_destroy(&w.ragged);
    bsm_harness_close(&w.harness);
}
