#include "compile_pool.h"

#include "base/numbers.h"
#include "compiler_process.h"
#include "lookup.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { JOBS_MAX = 256 };

typedef enum { DROPPED, FORESEEN, ORDERED, STARTED, DONE } build_state;

struct bsm_build {
    bsm_build *older;
    bsm_kernel kernel;
    bsm_cubin_key key;
    build_state state;
    int64_t ticket; // its place among the builds in its state
    bool wanted, kept;
    bsm_status status;
    bsm_cubin cubin;
    char message[BSM_MESSAGE_MAX];
};

struct bsm_compile_pool {
    bsm_store *store;
    int compiled;
    _Atomic int64_t peak_bytes;
    int jobs, thread_count;
    pthread_t threads[JOBS_MAX];

    pthread_mutex_t lock; // over what follows, and each build's state and ticket
    pthread_cond_t work_came, work_done;
    bsm_build *newest;
    int64_t tickets;
    int busy;
    bool closing;
};

// Foreseen builds leave one core to the tuner and its worker, which take turns.
static bsm_build *next_build(const bsm_compile_pool *pool) {
    const build_state lowest = pool->busy < pool->jobs - 1 ? FORESEEN : ORDERED;
    bsm_build *next = NULL;
    for (bsm_build *build = pool->newest; build; build = build->older) {
        if (build->state < lowest || build->state > ORDERED) continue;
        if (!next || build->state > next->state || (build->state == next->state && build->ticket < next->ticket))
            next = build;
    }
    return next;
}

static void compile(bsm_compile_pool *pool, bsm_compiler_process *compiler, bsm_build *build) {
    const int64_t peak_before = compiler->peak_bytes;
    build->status = bsm_compile_apart(compiler, &build->kernel, &build->cubin);
    snprintf(build->message, sizeof build->message, "%s", bsm_last_error());
    pool->peak_bytes += compiler->peak_bytes - peak_before;
}

static void *compile_builds(void *context) {
    bsm_compile_pool *pool = context;
    bsm_compiler_process compiler = {0};
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        bsm_build *build = next_build(pool);
        if (!build) {
            pthread_cond_wait(&pool->work_came, &pool->lock);
            continue;
        }
        build->state = STARTED;
        pool->busy++;
        pthread_mutex_unlock(&pool->lock);
        compile(pool, &compiler, build);
        pthread_mutex_lock(&pool->lock);
        build->state = DONE;
        pool->busy--;
        pthread_cond_signal(&pool->work_done);
    }
    pthread_mutex_unlock(&pool->lock);
    bsm_helper_stop(&compiler.process);
    return NULL;
}

bsm_status bsm_pool_open(bsm_store *store, int jobs, bsm_compile_pool **pool) {
    *pool = malloc(sizeof **pool);
    if (!*pool) return BSM_OUT_OF_MEMORY();
    **pool = (bsm_compile_pool){.store = store,
                                .jobs = BSM_MIN(jobs > 0 ? jobs : bsm_core_count(), JOBS_MAX),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .work_came = PTHREAD_COND_INITIALIZER,
                                .work_done = PTHREAD_COND_INITIALIZER};
    return BSM_OK;
}

void bsm_pool_close(bsm_compile_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work_came);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++) pthread_join(pool->threads[i], NULL);
    while (pool->newest) {
        bsm_build *build = pool->newest;
        pool->newest = build->older;
        free(build->cubin.image);
        free(build);
    }
    free(pool);
}

// Threads start as work comes, so a run that finds everything in the cache starts none.
static bsm_status add_thread(bsm_compile_pool *pool) {
    const int error = pthread_create(&pool->threads[pool->thread_count], NULL, compile_builds, pool);
    pool->thread_count += !error;
    return pool->thread_count ? BSM_OK : BSM_FAIL(BSM_ERROR_MEMORY, "cannot start a thread: %s", strerror(error));
}

static bsm_build *find_build(const bsm_compile_pool *pool, bsm_cubin_key key) {
    bsm_build *build = pool->newest;
    while (build && strcmp(build->key.text, key.text) != 0) build = build->older;
    return build;
}

static bsm_status add_build(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key, bsm_build **build) {
    bsm_cubin stored = {0};
    if (pool->store) BSM_TRY(bsm_store_status(bsm_store_get_cubin(pool->store, key.text, &stored)));
    bsm_drop_if_too_new(&stored);
    if (!(*build = malloc(sizeof **build))) {
        free(stored.image);
        return BSM_OUT_OF_MEMORY();
    }
    **build =
        (bsm_build){pool->newest, *kernel, key, stored.image ? DONE : DROPPED, .kept = stored.image, .cubin = stored};
    pthread_mutex_lock(&pool->lock);
    pool->newest = *build;
    pthread_mutex_unlock(&pool->lock);
    return BSM_OK;
}

static bsm_status queue(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key, build_state state,
                        bsm_build **build) {
    if (!(*build = find_build(pool, key))) BSM_TRY(add_build(pool, kernel, key, build));
    (*build)->wanted |= state == ORDERED;
    pthread_mutex_lock(&pool->lock);
    const bool rises = (*build)->state < state;
    if (rises) {
        (*build)->state = state;
        (*build)->ticket = pool->tickets++;
        pthread_cond_signal(&pool->work_came);
    }
    pthread_mutex_unlock(&pool->lock);
    return rises && pool->thread_count < pool->jobs ? add_thread(pool) : BSM_OK;
}

bsm_status bsm_pool_order(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key, bsm_build **build) {
    return queue(pool, kernel, key, ORDERED, build);
}

bsm_status bsm_pool_foresee(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key) {
    bsm_build *build = NULL;
    return queue(pool, kernel, key, FORESEEN, &build);
}

void bsm_pool_cancel(bsm_compile_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (bsm_build *build = pool->newest; build; build = build->older)
        if (build->state == ORDERED) build->state = DROPPED;
    pthread_mutex_unlock(&pool->lock);
}

static build_state state_of(bsm_compile_pool *pool, const bsm_build *build) {
    pthread_mutex_lock(&pool->lock);
    const build_state state = build->state;
    pthread_mutex_unlock(&pool->lock);
    return state;
}

bool bsm_pool_has(bsm_compile_pool *pool, bsm_cubin_key key) {
    const bsm_build *build = find_build(pool, key);
    return build && state_of(pool, build) >= STARTED;
}

// A commit waits for the disk, so one takes all the cubins that are ready.
static bool keep_finished_builds(bsm_compile_pool *pool) {
    if (pool->store && !bsm_store_begin(pool->store)) return false;
    for (bsm_build *build = pool->newest; build; build = build->older) {
        if (!build->wanted || build->kept || state_of(pool, build) != DONE || build->status != BSM_OK) continue;
        if (pool->store && !bsm_store_put_cubin(pool->store, &build->cubin)) return false;
        build->kept = true;
        pool->compiled++;
    }
    return !pool->store || bsm_store_commit(pool->store);
}

bsm_status bsm_pool_wait(bsm_compile_pool *pool, bsm_build *build, const bsm_cubin **cubin) {
    pthread_mutex_lock(&pool->lock);
    while (build->state != DONE) pthread_cond_wait(&pool->work_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    if (build->status != BSM_OK) return BSM_FAIL(build->status, "%s", build->message);
    *cubin = &build->cubin;
    return build->kept ? BSM_OK : bsm_store_status(keep_finished_builds(pool));
}

int bsm_pool_compiled(const bsm_compile_pool *pool) { return pool->compiled; }

int64_t bsm_pool_peak_bytes(const bsm_compile_pool *pool) { return pool->peak_bytes; }
