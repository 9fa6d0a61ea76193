// Compiles kernels for any number of threads: on all cores, and each distinct source once.
#ifndef BSM_COMPILE_MEMO_H
#define BSM_COMPILE_MEMO_H

#include "search/family.h"
#include "store.h"

#include <pthread.h>

typedef struct {
    pthread_mutex_t lock; // guards the rest. It is not held while NVRTC runs.
    pthread_cond_t compile_ended;
    struct bsm_memoized_cubin *cubins;
    int idle_cores;
} bsm_compile_memo;

void bsm_compile_memo_init(bsm_compile_memo *memo);
void bsm_compile_memo_free(bsm_compile_memo *memo);

typedef struct {
    const bsm_kernel *kernel;
    bsm_cubin_key key;

    // The outcome.
    bsm_status status;
    char message[BSM_MESSAGE_MAX];
    const bsm_cubin *cubin; // lives as long as the memo
    bool is_new;            // this job compiled it, not an earlier one

    // For bsm_compile_all's own use.
    bsm_compile_memo *memo;
    pthread_t thread;
    bool has_thread;
} bsm_compile_job;

// Returns when every job has its outcome.
void bsm_compile_all(bsm_compile_memo *memo, bsm_compile_job *jobs, int count);

#endif
