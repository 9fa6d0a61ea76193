#include "tuning.h"

#include "base/numbers.h"
#include "cli/progress.h"
#include "harness/statistics.h"
#include "lookup.h"
#include "tune.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const bsm_candidates *candidates;
    bsm_method method;
    bsm_store *store;
    bsm_tuner *tuner;
    bsm_progress progress;
    bsm_outlook outlook;
    int started;
    bsm_tuning_cost total;
} session;

static void show_progress(void *context, int done, int total) {
    bsm_progress_step(&((session *)context)->progress, done, total);
}

static void report_candidate(void *context, const char *config, const char *stage, const char *reason) {
    session *run = context;
    bsm_progress_erase(&run->progress);
    bsm_note("%s: %s failed (%s): %s", run->progress.label.text, config, stage, reason);
}

static bsm_status open_session(session *run, const bsm_request *request, const char *cache) {
    run->method = request->method;
    BSM_TRY(bsm_store_status(bsm_store_open(cache, true, &run->store)));
    const bsm_tuner_options options = {.store = run->store,
                                       .device = request->device,
                                       .jobs = request->jobs,
                                       .retune = request->retune,
                                       .progress = show_progress,
                                       .failed = report_candidate,
                                       .context = run};
    return bsm_tuner_open(&options, &run->tuner);
}

static void close_session(const session *run) {
    bsm_tuner_close(run->tuner);
    bsm_store_close(run->store);
}

static bsm_status tune_problem(void *context, const bsm_problem *problem) {
    session *run = context;
    const bsm_line text = bsm_problem_text(problem);
    bsm_progress_task(&run->progress, run->started++, text.text);

    const double start = bsm_seconds();
    if (run->outlook.end && run->outlook.next <= problem) run->outlook.next = problem + 1;
    bsm_errand errand;
    bsm_outcome outcome = {0};
    bsm_status status = bsm_errand_for(run->candidates, problem, &run->outlook, bsm_tuner_device(run->tuner), &errand);
    errand.assignment.method = run->method;
    if (status == BSM_OK) status = bsm_tuner_run(run->tuner, &errand.assignment, &outcome);
    const bsm_tuning_cost cost = {bsm_seconds() - start, outcome.passed + outcome.failed, outcome.compiler_bytes};
    bsm_errand_free(&errand);
    bsm_progress_erase(&run->progress);
    BSM_TRY(status);

    run->total.seconds += cost.seconds;
    run->total.candidates += cost.candidates;
    run->total.compiler_bytes = cost.compiler_bytes;
    if (outcome.resumed < cost.candidates)
        bsm_note("%s: tuned in %.1f s (candidates: %d)", text.text, cost.seconds, cost.candidates);
    return BSM_OK;
}

int bsm_tune_problems(const bsm_bench *bench, bsm_tuning_cost *cost) {
    const bsm_request *request = &bench->request;
    session run = {
        .candidates = &request->candidates,
        .outlook = {.next = request->problems.problems, .end = request->problems.problems + request->problems.count},
        .progress = bsm_progress_start(request->problems.count)};
    const bsm_status status = open_session(&run, request, request->cache);
    const int exit_status = status == BSM_OK ? bsm_for_each_problem(request, tune_problem, &run) : bsm_report(status);
    close_session(&run);
    *cost = run.total;
    return exit_status;
}

// ---- From cold

// /tmp comes last: it is often memory, where a commit costs far less than on a disk.
static bsm_status make_folder(char **folder) {
    const char *const parents[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    for (int i = 0; i < BSM_COUNT(parents); i++) {
        char *path = NULL;
        if (!parents[i]) continue;
        if (asprintf(&path, "%s/blocksmith-bench.XXXXXX", parents[i]) < 0) return BSM_OUT_OF_MEMORY();
        if ((*folder = mkdtemp(path))) return BSM_OK;
        free(path);
    }
    return BSM_FAIL(BSM_ERROR_CACHE, "cannot make a temporary folder: %s; set TMPDIR", strerror(errno));
}

static bsm_status add_level(bsm_cold_levels *cold, const char *name) {
    if (cold->count == BSM_LEVELS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--level may be given at most %d times", BSM_LEVELS_MAX);
    BSM_TRY(bsm_level_parse(name, &cold->levels[cold->count]));
    char *cache = NULL;
    if (asprintf(&cache, "%s/%d.db", cold->folder, cold->count) < 0) return BSM_OUT_OF_MEMORY();
    cold->names[cold->count] = name;
    cold->caches[cold->count++] = cache;
    return BSM_OK;
}

bsm_status bsm_cold_levels_open(const bsm_bench *bench, const char *const *defaults, bsm_cold_levels *cold) {
    *cold = (bsm_cold_levels){0};
    BSM_TRY(make_folder(&cold->folder));
    for (int i = 0; i < bench->levels.count; i++) BSM_TRY(add_level(cold, bench->levels.items[i].text));
    for (; bench->levels.count == 0 && *defaults; defaults++) BSM_TRY(add_level(cold, *defaults));
    return BSM_OK;
}

void bsm_cold_levels_close(bsm_cold_levels *cold) {
    for (int i = 0; i < cold->count; i++) {
        unlink(cold->caches[i]);
        free((void *)cold->caches[i]);
    }
    if (cold->folder) rmdir(cold->folder);
    free(cold->folder);
    *cold = (bsm_cold_levels){0};
}

bsm_status bsm_tune_cold(const bsm_bench *bench, const bsm_cold_levels *cold, int index, const bsm_problem *problem,
                         bsm_tuning_cost *cost) {
    const bsm_candidates candidates = {.search = BSM_SEARCH_FULL, .level = cold->levels[index]};
    session run = {.candidates = &candidates, .progress = bsm_progress_start(1)};
    unlink(cold->caches[index]);
    bsm_status status = open_session(&run, &bench->request, cold->caches[index]);
    if (status == BSM_OK) status = tune_problem(&run, problem);
    close_session(&run);
    *cost = run.total;
    return status;
}
