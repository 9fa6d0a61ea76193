#include "compile_memo.h"

#include "compiler.h"
#include "lookup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct bsm_memoized_cubin {
    struct bsm_memoized_cubin *next;
    bsm_cubin_key key;
    enum { WANTED, CLAIMED, SETTLED } state;
    bsm_status status;
    char message[BSM_MESSAGE_MAX];
    bsm_cubin cubin;
} memoized_cubin;

void bsm_compile_memo_init(bsm_compile_memo *memo) {
    *memo = (bsm_compile_memo){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .idle_cores = bsm_core_count()};
}

// The condition is not destroyed: in a forked child, that would wait for the parent's threads.
void bsm_compile_memo_free(bsm_compile_memo *memo) {
    for (memoized_cubin *next; memo->cubins; memo->cubins = next) {
        next = memo->cubins->next;
        free(memo->cubins->cubin.image);
        free(memo->cubins);
    }
}

static memoized_cubin *find_or_add(bsm_compile_memo *memo, bsm_cubin_key key) {
    for (memoized_cubin *known = memo->cubins; known; known = known->next)
        if (strcmp(known->key.text, key.text) == 0) return known;
    memoized_cubin *added = malloc(sizeof *added);
    if (!added) return NULL;
    *added = (memoized_cubin){.next = memo->cubins, .key = key, .state = WANTED};
    return memo->cubins = added;
}

// The caller holds the lock, which is released while NVRTC runs.
static void compile(bsm_compile_memo *memo, const bsm_kernel *kernel, memoized_cubin *wanted) {
    wanted->state = CLAIMED;
    while (memo->idle_cores == 0) pthread_cond_wait(&memo->compile_ended, &memo->lock);
    memo->idle_cores--;
    pthread_mutex_unlock(&memo->lock);
    wanted->status = bsm_compile_kernel(kernel, &wanted->cubin);
    snprintf(wanted->message, sizeof wanted->message, "%s", bsm_last_error());
    pthread_mutex_lock(&memo->lock);
    memo->idle_cores++;
    // A compile error would repeat. Any other failure, such as a lack of memory, may pass.
    wanted->state = wanted->status == BSM_OK || wanted->status == BSM_ERROR_COMPILE ? SETTLED : WANTED;
    pthread_cond_broadcast(&memo->compile_ended);
}

static void *run_job(void *context) {
    bsm_compile_job *job = context;
    bsm_compile_memo *memo = job->memo;
    pthread_mutex_lock(&memo->lock);
    memoized_cubin *memoized = find_or_add(memo, job->key);
    if (memoized) {
        while (memoized->state == CLAIMED) pthread_cond_wait(&memo->compile_ended, &memo->lock);
        job->is_new = memoized->state == WANTED;
        if (job->is_new) compile(memo, job->kernel, memoized);
        job->cubin = &memoized->cubin;
    }
    job->status = memoized ? memoized->status : BSM_OUT_OF_MEMORY();
    snprintf(job->message, sizeof job->message, "%s", memoized ? memoized->message : bsm_last_error());
    pthread_mutex_unlock(&memo->lock);
    return NULL;
}

void bsm_compile_all(bsm_compile_memo *memo, bsm_compile_job *jobs, int count) {
    for (bsm_compile_job *job = jobs; job < jobs + count; job++) {
        job->memo = memo;
        job->has_thread = pthread_create(&job->thread, NULL, run_job, job) == 0;
        if (!job->has_thread) run_job(job);
    }
    for (const bsm_compile_job *job = jobs; job < jobs + count; job++)
        if (job->has_thread) pthread_join(job->thread, NULL);
}
