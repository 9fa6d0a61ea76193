#include "match.h"

#include "copy.h"
#include "winner.h"

#include <math.h>
#include <string.h>

bsm_status bsm_arena_open(const bsm_bench *bench, bsm_arena *arena) {
    *arena =
        (bsm_arena){.method = bench->request.method, .has_peers = !bench->no_peers, .last_origin = BSM_ORIGIN_EXACT};
    BSM_TRY(bsm_harness_open(bench->request.device, &arena->harness));
    bsm_note("timing on %s", arena->harness.device.card);
    bool has_gemms = false; // cuBLAS takes seconds to open
    for (int i = 0; i < bench->request.problems.count; i++)
        has_gemms |= !bsm_is_conversion(&bench->request.problems.problems[i]);
    if (arena->has_peers && has_gemms && bsm_blas_open(arena->harness.stream, &arena->blas) != BSM_OK)
        bsm_note("cuBLAS is left out: %s", bsm_last_error());
    return BSM_OK;
}

void bsm_arena_close(bsm_arena *arena) {
    bsm_blas_close(arena->blas);
    bsm_harness_close(&arena->harness);
}

// ---- Entrants

typedef struct {
    const bsm_blas *blas;
    const bsm_problem *problem;
} peer_entrant;

static bsm_status call_ours(const void *gemm, const bsm_operands *operands, CUstream stream) {
    bsm_operands ours = *operands;
    ours.alpha = ours.beta = 1;
    return bsm_launch(gemm, &ours, stream);
}

static bsm_status call_peer(const void *context, const bsm_operands *operands, CUstream stream) {
    const peer_entrant *entrant = context;
    (void)stream; // the arena's, which cuBLAS was given
    return bsm_blas_run(entrant->blas, entrant->problem, operands);
}

// ---- The match

typedef struct {
    bsm_arena *arena;
    bsm_workload workloads[1 + BSM_PEER_COUNT];
    int workload_count;
    bsm_gemm *ours[BSM_CONTENDERS_MAX];
    CUdeviceptr copy_memory;
    bsm_race race;
    bsm_score *scores[BSM_CONTENDERS_MAX]; // by place in the race
} match;

// Entrants with the same task share one workload.
static bsm_status workload_for(match *m, const bsm_task *task, bsm_workload **workload) {
    // cuBLASLt cannot scale a bias, so addmm runs with alpha and beta at 1, as torch.addmm does by default. The harness
    // checks that sum under the name of mm.
    bsm_problem problem = task->problem;
    if (problem.op == BSM_OP_ADDMM) problem.op = BSM_OP_MM;

    for (int i = 0; i < m->workload_count; i++) {
        *workload = &m->workloads[i];
        if (!strcmp(bsm_problem_text(&(*workload)->problem).text, bsm_problem_text(&problem).text) &&
            !memcmp((*workload)->options.padding, task->padding, sizeof task->padding))
            return BSM_OK;
    }
    bsm_harness *harness = &m->arena->harness;
    bsm_workload_options options = {.sets = bsm_timing_sets(&problem, &harness->device)};
    memcpy(options.padding, task->padding, sizeof task->padding);
    *workload = &m->workloads[m->workload_count];
    BSM_TRY(bsm_workload_create(harness, &problem, &options, *workload));
    m->workload_count++;
    return BSM_OK;
}

// The checked call also lets a library load its kernels, which it could not do under capture.
static bsm_status verify_and_enter(match *m, const bsm_task *task, bsm_call *call, const void *context,
                                   bsm_score *score, bsm_check_result *check) {
    bsm_workload *workload = NULL;
    BSM_TRY(workload_for(m, task, &workload));
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    BSM_TRY(bsm_workload_poison(workload));
    BSM_TRY(call(context, &operands, m->arena->harness.stream));
    BSM_TRY(bsm_workload_verify(workload, check));
    m->race.workload = workload;
    BSM_TRY(bsm_race_enter(&m->race, call, context));
    m->scores[m->race.count - 1] = score;
    return BSM_OK;
}

static bsm_status enter_ours(match *m, const bsm_problem *problem, const char *cache, bsm_gemm **gemm,
                             bsm_score *score) {
    bsm_choice choice = {.size = sizeof choice};
    BSM_TRY(bsm_prepare_winner(cache, problem, m->arena->last_origin, gemm));
    BSM_TRY(bsm_describe(*gemm, problem->m, &choice));
    bsm_line_add(&score->text, "%s", choice.config);

    bsm_check_result check;
    BSM_TRY(verify_and_enter(m, &(bsm_task){.problem = *problem}, call_ours, *gemm, score, &check));
    if (check.right) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s is wrong: %s", choice.config, check.why.text);
}

static void enter_copy(match *m, bsm_score *score) {
    if (bsm_enter_copy(&m->race, &m->copy_memory) == BSM_OK)
        m->scores[m->race.count - 1] = score;
    else
        bsm_line_add(&score->text, "the copy was not timed: %s", bsm_last_error());
}

static void enter_peer(match *m, const bsm_problem *problem, bsm_peer peer, bsm_score *score) {
    bsm_task task;
    if (!m->arena->has_peers || !bsm_peer_task(peer, problem, &task)) return;
    if (peer == BSM_COPY) enter_copy(m, score);
    if (peer == BSM_COPY || !m->arena->blas) return;
    const peer_entrant entrant = {m->arena->blas, &task.problem};
    bsm_check_result check;
    if (verify_and_enter(m, &task, call_peer, &entrant, score, &check) != BSM_OK)
        bsm_line_add(&score->text, "%s was not timed: %s", bsm_peer_names[peer], bsm_last_error());
    else if (!check.right)
        bsm_line_add(&score->text, "%s misses our error bound: %s", bsm_peer_names[peer], check.why.text);
    if (score->text.text[0]) bsm_note("%s: %s", bsm_problem_text(problem).text, score->text.text);
}

static bsm_status run_race(match *m) {
    bsm_timing timings[BSM_CONTENDERS_MAX];
    BSM_TRY(bsm_race_run(&m->race, BSM_FULL_ROUNDS, timings));
    for (int i = 0; i < m->race.count; i++) m->scores[i]->timing = timings[i];
    return BSM_OK;
}

static void clear(match *m) {
    bsm_race_clear(&m->race);
    if (m->copy_memory) bsm_cu.MemFree(m->copy_memory);
    for (int i = 0; i < BSM_CONTENDERS_MAX; i++) bsm_release(m->ours[i]);
    for (int i = 0; i < m->workload_count; i++) bsm_workload_destroy(&m->workloads[i]);
}

bsm_status bsm_run_match(bsm_arena *arena, const bsm_problem *problem, const char *const *caches, int cache_count,
                         bsm_score *ours, bsm_score peers[BSM_PEER_COUNT]) {
    memset(ours, 0, (size_t)cache_count * sizeof *ours);
    memset(peers, 0, BSM_PEER_COUNT * sizeof *peers);
    match m = {.arena = arena, .race.method = arena->method};
    bsm_status status = BSM_OK;
    for (int i = 0; status == BSM_OK && i < cache_count; i++)
        status = enter_ours(&m, problem, caches[i], &m.ours[i], &ours[i]);
    for (bsm_peer peer = 0; status == BSM_OK && peer < BSM_PEER_COUNT; peer++)
        enter_peer(&m, problem, peer, &peers[peer]);
    if (status == BSM_OK) status = run_race(&m);
    clear(&m);
    return status;
}

// ---- Scores

double bsm_time_of(const bsm_score *score) { return score->timing.rounds ? score->timing.time_us : NAN; }

void bsm_mean_add(bsm_mean *mean, double ratio) {
    if (isnan(ratio)) return;
    mean->log_sum += log(ratio);
    mean->count++;
}

double bsm_mean_of(const bsm_mean *mean) { return mean->count ? exp(mean->log_sum / mean->count) : NAN; }
