#include "lanes.h"

#include "base/numbers.h"
#include "budget.h"
#include "compile_pool.h"
#include "compiler.h"
#include "driver.h"
#include "harness/statistics.h"
#include "lookup.h"
#include "progress.h"
#include "shard.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LANES_MAX = 64 };

typedef struct {
    bsm_lane lane; // first, so that a lane leads back here
    bsm_device device;
    bsm_queue own_queue, *queue; // that of the first lane with this kind of card
    bsm_line label;              // of the problem in hand
    pthread_t thread;
} member;

struct bsm_crew {
    const bsm_job *job;
    member members[LANES_MAX];
    int count;
    double began;
    pthread_mutex_t turn; // over the queues, the listing, standard error and what follows
    bsm_progress progress;
    int started; // tasks
    int exit_status;
};

// ---- Which GPUs

static bsm_status enlist(bsm_crew *crew, int gpu, const bsm_device *device) {
    if (crew->count == LANES_MAX) return BSM_FAIL(BSM_ERROR_ARGUMENT, "at most %d GPUs can work at once", LANES_MAX);
    member *recruit = &crew->members[crew->count++];
    const bsm_job *job = crew->job;
    *recruit = (member){.lane = {job->request, job->listing, job->context, gpu, .crew = crew},
                        .device = *device,
                        .own_queue = {.list = &job->request->problems}};
    member *first_of_kind = crew->members;
    while (strcmp(first_of_kind->device.card, device->card) != 0) first_of_kind++;
    recruit->queue = &first_of_kind->own_queue;
    return BSM_OK;
}

static bsm_status enlist_gpu(bsm_crew *crew, int gpu) {
    bsm_device device;
    for (int i = 0; i < crew->count; i++)
        if (crew->members[i].lane.gpu == gpu) return BSM_FAIL(BSM_ERROR_ARGUMENT, "--devices names GPU %d twice", gpu);
    BSM_TRY(bsm_describe_gpu(gpu, &device));
    return enlist(crew, gpu, &device);
}

static bsm_status count_gpus(int *count) {
    BSM_TRY(bsm_driver_load());
    BSM_TRY(BSM_CU(DeviceGetCount, count));
    return *count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_NO_DRIVER, "this machine shows no GPU");
}

// A workstation's display card must not fail the sweep.
static bsm_status enlist_all(bsm_crew *crew) {
    int count;
    BSM_TRY(count_gpus(&count));
    for (int gpu = 0; gpu < count; gpu++) {
        bsm_device device, usual;
        BSM_TRY(bsm_describe_gpu(gpu, &device));
        if (bsm_device_of_arch(device.arch, &usual) == BSM_OK)
            BSM_TRY(enlist(crew, gpu, &device));
        else
            bsm_note("passing over GPU %d, %s: there are no kernels for %s", gpu, device.card, device.arch);
    }
    return crew->count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_NO_DRIVER, "no GPU here is of a kind that has kernels");
}

static bsm_status enlist_listed(bsm_crew *crew, const char *list) {
    for (const char *at = list;; at++) {
        bsm_line number = {0};
        bsm_line_add(&number, "%.*s", (int)strcspn(at, ","), at);
        int64_t gpu;
        if (bsm_parse_integers("GPU", number.text, 1, 0, SHRT_MAX, &gpu) != BSM_OK)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "--devices takes all, or a list such as 0,2, not '%.64s'", list);
        BSM_TRY(enlist_gpu(crew, (int)gpu));
        if (!(at = strchr(at, ','))) return BSM_OK;
    }
}

static bsm_status choose_gpus(bsm_crew *crew) {
    const bsm_request *request = crew->job->request;
    if (request->arch) return enlist(crew, 0, &(bsm_device){0});
    if (request->devices)
        return strcmp(request->devices, "all") == 0 ? enlist_all(crew) : enlist_listed(crew, request->devices);
    if (request->device_named) return enlist_gpu(crew, request->device);

    // Ranks that timed on one card would spoil each other's times.
    int count;
    BSM_TRY(count_gpus(&count));
    return enlist_gpu(crew, bsm_local_rank() % count);
}

// ---- One lane

static void show_progress(void *context, int done, int total) {
    const member *self = context;
    bsm_crew *crew = self->lane.crew;
    pthread_mutex_lock(&crew->turn);
    if (strcmp(crew->progress.label.text, self->label.text) == 0) bsm_progress_step(&crew->progress, done, total);
    pthread_mutex_unlock(&crew->turn);
}

static void report_candidate(void *context, const char *config, const char *stage, const char *reason) {
    const member *self = context;
    bsm_crew *crew = self->lane.crew;
    pthread_mutex_lock(&crew->turn);
    bsm_progress_erase(&crew->progress);
    bsm_note("%s: %s failed (%s): %s", self->label.text, config, stage, reason);
    pthread_mutex_unlock(&crew->turn);
}

// The progress line follows the problem that was begun last.
bsm_status bsm_lane_run(bsm_lane *lane, const bsm_assignment *assignment, bsm_outcome *outcome) {
    bsm_crew *crew = lane->crew;
    bsm_progress_task(&crew->progress, crew->started - 1, ((member *)lane)->label.text);
    bsm_progress_step(&crew->progress, 0, assignment->space->count);
    pthread_mutex_unlock(&crew->turn);
    const bsm_status status = bsm_tuner_run(lane->tuner, assignment, outcome);
    pthread_mutex_lock(&crew->turn);
    bsm_progress_erase(&crew->progress);
    return status;
}

const bsm_problem *bsm_lane_next_problem(const bsm_lane *lane) {
    const bsm_queue *queue = ((const member *)lane)->queue;
    return queue->taken < queue->list->count ? &queue->list->problems[queue->taken] : NULL;
}

double bsm_lane_time_limit(const bsm_lane *lane) {
    if (lane->request->budget_s == 0) return 0;
    const bsm_crew *crew = lane->crew;
    const bsm_queue *queue = ((const member *)lane)->queue;
    int sharers = 0;
    for (int i = 0; i < crew->count; i++) sharers += crew->members[i].queue == queue;
    const double left = lane->request->budget_s - (bsm_seconds() - crew->began);
    return left > 0 ? bsm_share_of_budget(left, queue->list->count - queue->taken + 1, sharers) : -1;
}

void bsm_table_gpu(const bsm_lane *lane) {
    bsm_table_number(lane->listing, lane->request->devices ? (double)lane->gpu : NAN, 0);
}

static bsm_status run_task(void *context, const bsm_problem *problem) {
    member *self = context;
    self->label = bsm_problem_text(problem);
    self->lane.crew->started++;
    return self->lane.crew->job->task(&self->lane, problem);
}

static bsm_status open_lane(member *self) {
    bsm_lane *lane = &self->lane;
    const bsm_crew *crew = lane->crew;
    const bsm_request *request = lane->request;
    if (crew->job->cache) BSM_TRY(bsm_store_status(bsm_store_open(crew->job->cache, true, &lane->store)));
    const bsm_tuner_options options = {
        .store = lane->store,
        .arch = request->arch,
        .device = lane->gpu,
        .jobs = (int)bsm_ceil_div(request->jobs ? request->jobs : bsm_core_count(), crew->count),
        .deadline_s = request->deadline_s,
        .retune = request->retune,
        .progress = show_progress,
        .failed = report_candidate,
        .context = self};
    return bsm_tuner_open(&options, &lane->tuner);
}

// A lane that cannot start leaves its problems to the others.
static void *work(void *context) {
    member *self = context;
    bsm_crew *crew = self->lane.crew;
    const bsm_status status = open_lane(self);
    pthread_mutex_lock(&crew->turn);
    if (status == BSM_OK) {
        bsm_queue_work(self->queue, run_task, self);
    } else {
        bsm_progress_erase(&crew->progress);
        if (crew->count > 1) bsm_set_error("GPU %d: %s", self->lane.gpu, bsm_last_error());
        crew->exit_status = bsm_report(status);
    }
    pthread_mutex_unlock(&crew->turn);
    bsm_tuner_close(self->lane.tuner);
    bsm_store_close(self->lane.store);
    return NULL;
}

// ---- All of them

static void work_together(bsm_crew *crew) {
    int kinds = 0, running = 1;
    for (int i = 0; i < crew->count; i++) kinds += crew->members[i].queue == &crew->members[i].own_queue;
    crew->progress = bsm_progress_start(kinds * crew->job->request->problems.count);

    for (; running < crew->count; running++)
        if (pthread_create(&crew->members[running].thread, NULL, work, &crew->members[running]) != 0) break;
    work(&crew->members[0]);
    for (int i = running; i < crew->count; i++) work(&crew->members[i]); // those that got no thread
    for (int i = 1; i < running; i++) pthread_join(crew->members[i].thread, NULL);

    for (int i = 0; i < crew->count; i++) {
        const int exit_status = bsm_queue_finish(&crew->members[i].own_queue);
        crew->exit_status = BSM_MAX(crew->exit_status, exit_status);
    }
}

int bsm_run_lanes(const bsm_job *job) {
    bsm_crew crew = {.job = job, .began = bsm_seconds(), .turn = PTHREAD_MUTEX_INITIALIZER};
    bsm_status status = choose_gpus(&crew);
    // Only a cache that has cubins can do without a compiler.
    if (status == BSM_OK && job->cache && access(job->cache, F_OK) != 0) status = bsm_compiler_load(NULL);
    if (status != BSM_OK) {
        const int exit_status = bsm_report(status);
        if (status == BSM_ERROR_NO_DRIVER) bsm_note("to compile kernels without a GPU, %s", job->without_gpu);
        return exit_status;
    }
    work_together(&crew);
    return crew.exit_status;
}
