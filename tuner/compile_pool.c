#include "compile_pool.h"

#include "lookup.h"
#include "numbers.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { JOBS_MAX = 256, STACK_BYTES = 32 << 20 };

struct bsm_build {
    bsm_build *older, *next_waiting;
    bsm_kernel kernel;
    bsm_cubin_key key;
    bool done, kept;
    bsm_status status;
    bsm_cubin cubin;
    char message[BSM_MESSAGE_MAX];
};

struct bsm_compile_pool {
    bsm_store *store;
    bsm_build *newest;
    int compiled;
    int jobs, thread_count;
    pthread_t threads[JOBS_MAX];

    pthread_mutex_t lock; // over what follows, and each build's `done`
    pthread_cond_t work_came, work_done;
    bsm_build *first_waiting, *last_waiting;
    bool closing;
};

static void *compile_builds(void *context) {
    bsm_compile_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        bsm_build *build = pool->first_waiting;
        if (!build) {
            pthread_cond_wait(&pool->work_came, &pool->lock);
            continue;
        }
        pool->first_waiting = build->next_waiting;
        pthread_mutex_unlock(&pool->lock);
        build->status = bsm_compile_kernel(&build->kernel, &build->cubin);
        snprintf(build->message, sizeof build->message, "%s", bsm_last_error());
        pthread_mutex_lock(&pool->lock);
        build->done = true;
        pthread_cond_signal(&pool->work_done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

int bsm_core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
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
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int error = pthread_create(&pool->threads[pool->thread_count], &attributes, compile_builds, pool);
    pthread_attr_destroy(&attributes);
    pool->thread_count += !error;
    return pool->thread_count ? BSM_OK : BSM_FAIL(BSM_ERROR_MEMORY, "cannot start a thread: %s", strerror(error));
}

static bsm_status start(bsm_compile_pool *pool, bsm_build *build) {
    if (pool->store) BSM_TRY(bsm_store_status(bsm_store_get_cubin(pool->store, build->key.text, &build->cubin)));
    if (build->cubin.image) {
        build->done = build->kept = true;
        return BSM_OK;
    }
    if (pool->thread_count < pool->jobs) BSM_TRY(add_thread(pool));
    pthread_mutex_lock(&pool->lock);
    *(pool->first_waiting ? &pool->last_waiting->next_waiting : &pool->first_waiting) = build;
    pool->last_waiting = build;
    pthread_cond_signal(&pool->work_came);
    pthread_mutex_unlock(&pool->lock);
    return BSM_OK;
}

bsm_status bsm_pool_order(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key, bsm_build **build) {
    for (*build = pool->newest; *build; *build = (*build)->older)
        if (strcmp((*build)->key.text, key.text) == 0) return BSM_OK;
    bsm_build *fresh = malloc(sizeof *fresh);
    if (!fresh) return BSM_OUT_OF_MEMORY();
    *fresh = (bsm_build){.older = pool->newest, .kernel = *kernel, .key = key};
    const bsm_status status = start(pool, fresh);
    if (status == BSM_OK)
        *build = pool->newest = fresh;
    else
        free(fresh);
    return status;
}

bsm_status bsm_pool_wait(bsm_compile_pool *pool, bsm_build *build, const bsm_cubin **cubin) {
    pthread_mutex_lock(&pool->lock);
    while (!build->done) pthread_cond_wait(&pool->work_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    if (build->status != BSM_OK) return BSM_FAIL(build->status, "%s", build->message);
    *cubin = &build->cubin;
    if (build->kept) return BSM_OK;
    if (pool->store) BSM_TRY(bsm_store_status(bsm_store_put_cubin(pool->store, &build->cubin)));
    build->kept = true;
    pool->compiled++;
    return BSM_OK;
}

int bsm_pool_compiled(const bsm_compile_pool *pool) { return pool->compiled; }
