// The structs behind the API's opaque handles, and the copying of structs that carry their size.
#ifndef BSM_HANDLES_H
#define BSM_HANDLES_H

#include "compile_memo.h"
#include "launcher.h"
#include "lookup.h"
#include "problem/layer.h"

#include <pthread.h>

struct bsm_cache {
    pthread_mutex_t lock; // guards the stores. Nothing slow, such as compiling, happens under it.
    bsm_store *stores[2];
    int store_count;
    bool writable;  // whether the first store is
    char *miss_log; // its path, or NULL
    bsm_compile_memo compiled;
};

// One distinct kernel of a dispatch table.
typedef struct {
    bsm_launcher launcher;
    bsm_line config;
    bsm_cubin_key key;
    CUmodule module;
    bool owns_module; // false if an earlier kernel has the same cubin
    bool compiled;    // its cubin came from NVRTC, not from a file
} bsm_loaded_kernel;

struct bsm_gemm {
    bsm_problem problem; // its m is the least that was prepared
    int64_t max_m;
    CUcontext context; // that holds the modules
    bsm_dispatch_table table;
    int *kernel_of_entry; // an index into `loaded` for each entry of the table
    bsm_loaded_kernel *loaded;
    int loaded_count;
    size_t workspace_bytes;
    // A layer has no kernels of its own, but a prepared problem for each of its parts.
    bsm_layer_parts *layer;
    bsm_gemm *parts[BSM_LAYER_PARTS_MAX];
    bsm_gemm *fewer; // NULL, or the same layer in a design for fewer tokens, which serves up to its own max_m
};

// Turns a look-up's choices into loaded kernels, and falls back from those that fail. The gemm's problem, max_m and
// context must be set, and that context must be current.
bsm_status bsm_load_kernels(bsm_cache *cache, const bsm_device *device, const bsm_prepare_options *options,
                            bsm_gemm *gemm);
void bsm_unload_kernels(bsm_gemm *gemm);

// The public structs' sizes in the first release, which are the least that a program can pass. They never change.
enum {
    BSM_FIRST_PROBLEM_BYTES = 160,
    BSM_FIRST_OPERANDS_BYTES = 240,
    BSM_FIRST_OPEN_OPTIONS_BYTES = 48,
    BSM_FIRST_PREPARE_OPTIONS_BYTES = 24,
    BSM_FIRST_CHOICE_BYTES = 40,
};

// Copies a caller's struct that starts with its size. Fields that the caller does not know become zero; fields that
// this version does not know must be zero.
bsm_status bsm_adopt(const char *name, const void *theirs, void *ours, size_t our_size, size_t first_size);

#define BSM_ADOPT(theirs, ours, first_size) bsm_adopt(#theirs, theirs, ours, sizeof *(ours), first_size)

// What becomes of the fields that an older program has no room for: they are dropped, or else they must be zero.
typedef enum { BSM_DROP_UNKNOWN, BSM_KEEP_ALL } bsm_surplus;

// Fills a caller's struct, which keeps its size. Fields that this version does not know become zero.
bsm_status bsm_hand_back(const char *name, const void *ours, size_t our_size, void *theirs, size_t first_size,
                         bsm_surplus surplus);

#define BSM_REQUIRE(pointer)                                                                                           \
    do {                                                                                                               \
        if (!(pointer)) return BSM_FAIL(BSM_ERROR_ARGUMENT, #pointer " is NULL");                                      \
    } while (0)

#endif
