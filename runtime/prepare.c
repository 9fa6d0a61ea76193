// bsm_prepare and bsm_release: everything slow happens here, so that a launch has nothing left to do.
#include "base/numbers.h"
#include "compiler.h"
#include "handles.h"
#include "miss_log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bsm_cache *cache;
    bsm_lookup lookup;
    bsm_gemm *gemm;
} preparation;

static bsm_status find_cubin(const preparation *p, bsm_cubin_key key, bsm_cubin *cubin) {
    pthread_mutex_lock(&p->cache->lock);
    const bsm_status status = bsm_find_cubin(&p->lookup, key, cubin);
    pthread_mutex_unlock(&p->cache->lock);
    return status;
}

// If the cubin cannot be kept, this process still has its own copy.
static void keep_cubin(const preparation *p, const bsm_cubin *cubin) {
    if (!p->cache->writable) return;
    pthread_mutex_lock(&p->cache->lock);
    (void)bsm_store_put_cubin(p->cache->stores[0], cubin);
    pthread_mutex_unlock(&p->cache->lock);
}

static bsm_status load_module(const preparation *p, const bsm_dispatch_entry *entry, bsm_loaded_entry *loaded) {
    bsm_cubin cubin;
    BSM_TRY(find_cubin(p, entry->key, &cubin));
    if (!p->lookup.stored_cubins_only) bsm_drop_if_too_new(&cubin);
    if (!cubin.image) {
        if (p->lookup.stored_cubins_only)
            return BSM_FAIL(BSM_ERROR_NOT_FOUND, "cubin %s left the cache while it was being read", entry->key.text);
        BSM_TRY(bsm_compile_kernel(&entry->kernel, &cubin));
        keep_cubin(p, &cubin);
        loaded->compiled = true;
    }
    bsm_status status = BSM_CU(ModuleLoadData, &loaded->module, cubin.image);
    if (status != BSM_OK)
        status = BSM_FAIL(status, "%s; the driver may be too old for a cubin of %s", bsm_last_error(), cubin.compiler);
    loaded->owns_module = status == BSM_OK;
    free(cubin.image);
    return status;
}

static bsm_status load_entry(const preparation *p, int index) {
    bsm_gemm *gemm = p->gemm;
    const bsm_dispatch_entry *entry = &gemm->table.entries[index];
    bsm_loaded_entry *loaded = &gemm->loaded[index];
    for (int i = 0; i < index && !loaded->module; i++)
        if (strcmp(gemm->table.entries[i].key.text, entry->key.text) == 0)
            *loaded = (bsm_loaded_entry){.module = gemm->loaded[i].module, .compiled = gemm->loaded[i].compiled};
    if (!loaded->module) BSM_TRY(load_module(p, entry, loaded));
    loaded->config = bsm_config_text(&entry->kernel.config);
    gemm->workspace_bytes = BSM_MAX(gemm->workspace_bytes, bsm_workspace_of(&entry->kernel, entry->last_m));
    return bsm_launcher_init(&loaded->launcher, &entry->kernel, loaded->module, p->lookup.device);
}

// The cost model cannot know which kernels ptxas will turn down, so the rest of its shortlist stands by.
static bsm_status load_entry_or_stand_in(const preparation *p, int index) {
    bsm_dispatch_entry *entry = &p->gemm->table.entries[index];
    bsm_status status = load_entry(p, index);
    while (status == BSM_ERROR_COMPILE && entry->origin == BSM_ORIGIN_COST_MODEL) {
        char reason[BSM_MESSAGE_MAX];
        snprintf(reason, sizeof reason, "%s", bsm_last_error());
        const bsm_status found = bsm_take_next_choice(&p->lookup, entry->kernel.problem, entry);
        if (found != BSM_OK) return found == BSM_ERROR_NOT_FOUND ? BSM_FAIL(status, "%s", reason) : found;
        status = load_entry(p, index);
    }
    return status;
}

static void unload(bsm_gemm *gemm) {
    CUcontext context = NULL;
    if (gemm->loaded && bsm_cu.CtxPushCurrent(gemm->context) == CUDA_SUCCESS) {
        for (int i = 0; i < gemm->table.count; i++)
            if (gemm->loaded[i].owns_module) bsm_cu.ModuleUnload(gemm->loaded[i].module);
        bsm_cu.CtxPopCurrent(&context);
    }
    free(gemm->loaded);
    free(gemm->table.entries);
    gemm->loaded = NULL;
    gemm->table = (bsm_dispatch_table){0};
}

static bsm_status look_up(const preparation *p) {
    for (int i = 0; i < p->cache->store_count; i++)
        BSM_TRY(bsm_store_status(bsm_store_reopen_if_inherited(&p->cache->stores[i])));
    return bsm_look_up(&p->lookup, &p->gemm->problem, p->gemm->max_m, &p->gemm->table);
}

static bsm_status load_table(const preparation *p) {
    bsm_gemm *gemm = p->gemm;
    pthread_mutex_lock(&p->cache->lock);
    const bsm_status status = look_up(p);
    pthread_mutex_unlock(&p->cache->lock);
    BSM_TRY(status);
    gemm->loaded = calloc((size_t)BSM_MAX(gemm->table.count, 1), sizeof *gemm->loaded);
    if (!gemm->loaded) return BSM_OUT_OF_MEMORY();
    for (int i = 0; i < gemm->table.count; i++) BSM_TRY(load_entry_or_stand_in(p, i));
    return BSM_OK;
}

// With no NVRTC, a kernel that is already compiled beats a better one that is not.
static bsm_status load_best_available(preparation *p) {
    const bsm_status status = load_table(p);
    if (status != BSM_ERROR_NO_COMPILER) return status;
    char reason[BSM_MESSAGE_MAX];
    snprintf(reason, sizeof reason, "%s", bsm_last_error());
    unload(p->gemm);
    p->lookup.stored_cubins_only = true;
    const bsm_status second = load_table(p);
    return second == BSM_ERROR_NOT_FOUND ? BSM_FAIL(status, "%s. %s", bsm_last_error(), reason) : second;
}

static bsm_status read_request(const bsm_problem *problem, const bsm_prepare_options *how, bsm_gemm *gemm) {
    BSM_TRY(BSM_ADOPT(problem, &gemm->problem, BSM_FIRST_PROBLEM_BYTES));
    BSM_TRY(bsm_problem_finish(&gemm->problem));
    if ((unsigned)how->last_origin > BSM_ORIGIN_COST_MODEL)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "options.last_origin is %d, which is no bsm_origin", (int)how->last_origin);
    gemm->max_m = how->max_m ? how->max_m : problem->m;
    if (gemm->max_m < problem->m)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "options.max_m is %" PRId64 ", below the problem's m of %" PRId64,
                        gemm->max_m, problem->m);
    bsm_problem largest = gemm->problem;
    largest.m = gemm->max_m;
    return bsm_problem_finish(&largest) == BSM_OK ? BSM_OK
                                                  : BSM_FAIL(BSM_ERROR_ARGUMENT, "options.max_m: %s", bsm_last_error());
}

static bsm_status prepare(bsm_cache *cache, const bsm_problem *problem, const bsm_prepare_options *options,
                          bsm_gemm *gemm) {
    bsm_prepare_options how = {0};
    if (options) BSM_TRY(BSM_ADOPT(options, &how, BSM_FIRST_PREPARE_OPTIONS_BYTES));
    BSM_TRY(read_request(problem, &how, gemm));
    bsm_problem largest = gemm->problem;
    largest.m = gemm->max_m;
    if (bsm_is_empty(&largest)) return BSM_OK;
    bsm_device device;
    BSM_TRY(bsm_current_device(&gemm->context, &device));
    preparation p = {cache, {cache->stores, cache->store_count, &device, how.last_origin, how.no_compile}, gemm};
    const bsm_status status = load_best_available(&p);
    if (cache->miss_log && status != BSM_ERROR_UNSUPPORTED)
        bsm_miss_log_add(cache->miss_log, &gemm->problem, gemm->max_m, &gemm->table);
    return status;
}

bsm_status bsm_prepare(bsm_cache *cache, const bsm_problem *problem, const bsm_prepare_options *options,
                       bsm_gemm **gemm) {
    BSM_REQUIRE(gemm);
    *gemm = NULL;
    BSM_REQUIRE(cache);
    bsm_gemm *prepared = calloc(1, sizeof *prepared);
    if (!prepared) return BSM_OUT_OF_MEMORY();
    const bsm_status status = prepare(cache, problem, options, prepared);
    if (status == BSM_OK)
        *gemm = prepared;
    else
        bsm_release(prepared);
    return status;
}

void bsm_release(bsm_gemm *gemm) {
    if (!gemm) return;
    unload(gemm);
    free(gemm);
}
