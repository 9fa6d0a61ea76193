// What lies behind the API's handles.
#ifndef BSM_HANDLES_H
#define BSM_HANDLES_H

#include "launcher.h"
#include "lookup.h"

#include <pthread.h>

struct bsm_cache {
    pthread_mutex_t lock; // over the stores
    bsm_store *stores[2];
    int store_count;
    bool writable;  // the first store
    char *miss_log; // its path, or NULL
};

// What bsm_prepare made of one rung.
typedef struct {
    bsm_launcher launcher;
    CUmodule module;
    bool owns_module; // an earlier rung may have the same cubin
    bool compiled;
    bsm_line config;
} bsm_loaded_rung;

struct bsm_gemm {
    bsm_problem problem; // its m is the least that was prepared
    int64_t max_m;
    CUcontext context;
    bsm_ladder ladder;
    bsm_loaded_rung *loaded; // one for each rung
    size_t workspace_bytes;
};

// Copies a caller's struct that starts with its size. Fields that the caller does not know become zero; fields that
// this version does not know must be zero. `first_size` is the struct's size in the first release.
bsm_status bsm_adopt(const char *name, const void *theirs, void *ours, size_t our_size, size_t first_size);

#define BSM_ADOPT(theirs, ours, first_release_ends_with)                                                               \
    bsm_adopt(#theirs, theirs, ours, sizeof *(ours),                                                                   \
              offsetof(__typeof__(*(ours)), first_release_ends_with) + sizeof(ours)->first_release_ends_with)

#define BSM_REQUIRE(pointer)                                                                                           \
    do {                                                                                                               \
        if (!(pointer)) return BSM_FAIL(BSM_ERROR_ARGUMENT, #pointer " is NULL");                                      \
    } while (0)

#endif
