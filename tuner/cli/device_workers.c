#include "device_workers.h"

#include "base/numbers.h"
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

enum { WORKERS_MAX = 64 };

typedef struct worker_pool worker_pool;

// A device worker, with what its tasks do not see.
typedef struct {
    bsm_device_worker worker; // first, so that its address is the member's
    worker_pool *pool;
    bsm_device device;
    bsm_queue own_queue, *queue; // cards of one kind all use the first one's queue
    bsm_line label, result;      // of the problem in hand
    bsm_outlook outlook;
    pthread_t thread;
} member;

struct worker_pool {
    const bsm_job *job;
    member members[WORKERS_MAX];
    int count;
    double began;
    pthread_mutex_t lock; // guards the queues, the listing, standard error and the fields below
    bsm_progress progress;
    int started; // tasks
    int exit_status;
};

// ---- Which GPUs

static bsm_status add_worker(worker_pool *pool, int gpu, const bsm_device *device) {
    if (pool->count == WORKERS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "at most %d GPUs can work at once", WORKERS_MAX);
    member *added = &pool->members[pool->count++];
    const bsm_job *job = pool->job;
    *added = (member){.worker = {job->request, job->listing, job->context, .gpu = gpu},
                      .pool = pool,
                      .device = *device,
                      .own_queue = {.list = &job->request->problems}};
    member *first_of_kind = pool->members;
    while (strcmp(first_of_kind->device.card, device->card) != 0) first_of_kind++;
    added->queue = &first_of_kind->own_queue;
    return BSM_OK;
}

static bsm_status add_gpu(worker_pool *pool, int gpu) {
    bsm_device device;
    for (int i = 0; i < pool->count; i++)
        if (pool->members[i].worker.gpu == gpu)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "--devices names GPU %d twice", gpu);
    BSM_TRY(bsm_describe_gpu(gpu, &device));
    return add_worker(pool, gpu, &device);
}

static bsm_status count_gpus(int *count) {
    BSM_TRY(bsm_driver_load());
    BSM_TRY(BSM_CU(DeviceGetCount, count));
    return *count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_NO_DRIVER, "this machine shows no GPU");
}

// A workstation's display card must not fail the sweep.
static bsm_status add_all_gpus(worker_pool *pool) {
    int count;
    BSM_TRY(count_gpus(&count));
    for (int gpu = 0; gpu < count; gpu++) {
        bsm_device device, usual;
        BSM_TRY(bsm_describe_gpu(gpu, &device));
        if (bsm_device_of_arch(device.arch, &usual) == BSM_OK)
            BSM_TRY(add_worker(pool, gpu, &device));
        else
            bsm_note("passing over GPU %d, %s: there are no kernels for %s", gpu, device.card, device.arch);
    }
    return pool->count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_NO_DRIVER, "no GPU here is of a kind that has kernels");
}

static bsm_status add_listed_gpus(worker_pool *pool, const char *list) {
    for (const char *at = list;; at++) {
        const bsm_line number = bsm_line_of("%.*s", (int)strcspn(at, ","), at);
        int64_t gpu;
        if (bsm_parse_integers("GPU", number.text, 1, 0, SHRT_MAX, &gpu) != BSM_OK)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "--devices takes all, or a list such as 0,2, not '%.64s'", list);
        BSM_TRY(add_gpu(pool, (int)gpu));
        if (!(at = strchr(at, ','))) return BSM_OK;
    }
}

static bsm_status choose_gpus(worker_pool *pool) {
    const bsm_request *request = pool->job->request;
    if (request->arch) return add_worker(pool, 0, &(bsm_device){0});
    if (request->devices)
        return strcmp(request->devices, "all") == 0 ? add_all_gpus(pool) : add_listed_gpus(pool, request->devices);
    if (request->device_named) return add_gpu(pool, request->device);

    // Ranks that timed on one card would spoil each other's times.
    int count;
    BSM_TRY(count_gpus(&count));
    return add_gpu(pool, bsm_local_rank() % count);
}

// ---- One device worker

static void show_progress(void *context, int done, int total) {
    const member *self = context;
    worker_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    if (strcmp(pool->progress.label.text, self->label.text) == 0) bsm_progress_step(&pool->progress, done, total);
    pthread_mutex_unlock(&pool->lock);
}

static void report_candidate(void *context, const char *config, const char *stage, const char *reason) {
    const member *self = context;
    worker_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    bsm_progress_erase(&pool->progress);
    bsm_note("%s: %s failed (%s): %s", self->label.text, config, stage, reason);
    pthread_mutex_unlock(&pool->lock);
}

static bsm_line result_of(const bsm_assignment *assignment, const bsm_outcome *outcome) {
    bsm_line result = {0};
    if (assignment->effort == BSM_CHECK_ALL)
        bsm_line_add(&result, "%d passed, %d failed", outcome->passed, outcome->failed);
    else if (outcome->timing.time_us > 0)
        bsm_line_add(&result, "%.2f us", outcome->timing.time_us);
    else
        bsm_line_add(&result, "unmeasured");
    bsm_line_add(&result, ", in %.1f s", outcome->seconds);
    return result;
}

// The progress line follows the problem that was begun last.
bsm_status bsm_device_tune(bsm_device_worker *worker, const bsm_assignment *assignment, bsm_outcome *outcome) {
    member *self = (member *)worker;
    worker_pool *pool = self->pool;
    bsm_progress_task(&pool->progress, pool->started - 1, self->label.text);
    bsm_progress_step(&pool->progress, 0, assignment->space->count);
    pthread_mutex_unlock(&pool->lock);
    const bsm_status status = bsm_tuner_run(worker->tuner, assignment, outcome);
    pthread_mutex_lock(&pool->lock);
    bsm_progress_erase(&pool->progress);
    if (status == BSM_OK) self->result = result_of(assignment, outcome);
    return status;
}

// Where several cards share the problems, none knows which of the later ones it will get.
bsm_outlook *bsm_device_outlook(bsm_device_worker *worker) {
    member *self = (member *)worker;
    const bsm_problem_list *list = self->queue->list;
    const int taken = self->queue->taken;
    if (!self->outlook.next || self->outlook.next < list->problems + taken) self->outlook.next = list->problems + taken;
    self->outlook.end = list->problems + (self->pool->count > 1 ? BSM_MIN(taken + 1, list->count) : list->count);
    return &self->outlook;
}

// Each problem gets an equal share of what is left, so time that one does not use goes to the later ones.
double bsm_device_time_limit(const bsm_device_worker *worker) {
    if (worker->request->budget_s == 0) return 0;
    const worker_pool *pool = ((const member *)worker)->pool;
    const bsm_queue *queue = ((const member *)worker)->queue;
    int sharers = 1;
    for (int i = 0; i < pool->count; i++)
        sharers += pool->members[i].queue == queue && &pool->members[i].worker != worker;
    const double left = worker->request->budget_s - (bsm_seconds() - pool->began);
    return left > 0 ? left / (double)bsm_ceil_div(queue->list->count - queue->taken + 1, sharers) : -1;
}

void bsm_table_gpu(const bsm_device_worker *worker) {
    bsm_table_number(worker->listing, worker->request->devices ? (double)worker->gpu : NAN, 0);
}

static bsm_status run_task(void *context, const bsm_problem *problem) {
    member *self = context;
    self->label = bsm_problem_text(problem);
    self->pool->started++;
    self->result = (bsm_line){"skipped"};
    const bsm_status status = self->pool->job->task(&self->worker, problem);
    bsm_progress_finish_task(&self->pool->progress, self->label.text, status == BSM_OK ? self->result.text : "failed");
    return status;
}

static bsm_status open_tuner(member *self) {
    bsm_device_worker *worker = &self->worker;
    const worker_pool *pool = self->pool;
    const bsm_request *request = worker->request;
    if (pool->job->cache) BSM_TRY(bsm_store_status(bsm_store_open(pool->job->cache, true, &worker->store)));
    const bsm_tuner_options options = {
        .store = worker->store,
        .arch = request->arch,
        .device = worker->gpu,
        .jobs = (int)bsm_ceil_div(request->jobs ? request->jobs : bsm_core_count(), pool->count),
        .deadline_s = request->deadline_s,
        .retune = request->retune,
        .progress = show_progress,
        .failed = report_candidate,
        .context = self};
    return bsm_tuner_open(&options, &worker->tuner);
}

// A device worker that cannot start leaves its problems to the others.
static void *work(void *context) {
    member *self = context;
    worker_pool *pool = self->pool;
    const bsm_status status = open_tuner(self);
    pthread_mutex_lock(&pool->lock);
    if (status == BSM_OK) {
        bsm_queue_work(self->queue, run_task, self);
    } else {
        bsm_progress_erase(&pool->progress);
        if (pool->count > 1) bsm_set_error("GPU %d: %s", self->worker.gpu, bsm_last_error());
        pool->exit_status = bsm_report(status);
    }
    pthread_mutex_unlock(&pool->lock);
    bsm_tuner_close(self->worker.tuner);
    bsm_store_close(self->worker.store);
    return NULL;
}

// ---- All the device workers

static void work_together(worker_pool *pool) {
    int kinds = 0, running = 1;
    for (int i = 0; i < pool->count; i++) kinds += pool->members[i].queue == &pool->members[i].own_queue;
    pool->progress = bsm_progress_start(kinds * pool->job->request->problems.count);

    for (; running < pool->count; running++)
        if (pthread_create(&pool->members[running].thread, NULL, work, &pool->members[running]) != 0) break;
    work(&pool->members[0]);
    for (int i = running; i < pool->count; i++) work(&pool->members[i]); // workers that got no thread
    for (int i = 1; i < running; i++) pthread_join(pool->members[i].thread, NULL);

    for (int i = 0; i < pool->count; i++) {
        const int exit_status = bsm_queue_finish(&pool->members[i].own_queue);
        pool->exit_status = BSM_MAX(pool->exit_status, exit_status);
    }
}

int bsm_run_on_devices(const bsm_job *job) {
    worker_pool pool = {.job = job, .began = bsm_seconds(), .lock = PTHREAD_MUTEX_INITIALIZER};
    bsm_status status = choose_gpus(&pool);
    // Only a cache that has cubins can do without a compiler.
    if (status == BSM_OK && job->cache && access(job->cache, F_OK) != 0) status = bsm_compiler_load(NULL);
    if (status != BSM_OK) {
        const int exit_status = bsm_report(status);
        if (status == BSM_ERROR_NO_DRIVER) bsm_note("to compile kernels without a GPU, %s", job->without_gpu);
        return exit_status;
    }
    work_together(&pool);
    return pool.exit_status;
}
