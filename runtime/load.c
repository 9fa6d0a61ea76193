// Loading goes in attempts. An attempt looks the problem up and loads every kernel of the dispatch table. A kernel that
// cannot be compiled, loaded or fitted on the device is rejected, and the next attempt's look-up skips it.
#include "handles.h"

#include "base/numbers.h"
#include "compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bsm_cache *cache;
    bsm_gemm *gemm;
    bsm_lookup lookup;
    bool must_retry;
    // The error to report if nothing serves: the first kernel's failure, or else the lack of a compiler.
    bsm_status failure;
    char failure_message[BSM_MESSAGE_MAX];
} kernel_loader;

// ---- Falling back

// The failure's reason is in bsm_last_error().
static void retry_after(kernel_loader *loader, bsm_status failure) {
    loader->must_retry = true;
    if (loader->failure != BSM_OK && loader->failure != BSM_ERROR_NO_COMPILER) return;
    loader->failure = failure;
    snprintf(loader->failure_message, sizeof loader->failure_message, "%s", bsm_last_error());
}

static bool is_kernels_fault(bsm_status failure) {
    return failure == BSM_ERROR_COMPILE || failure == BSM_ERROR_UNSUPPORTED ||
           (failure == BSM_ERROR_CUDA && bsm_driver_refused_kernel());
}

// Gives BSM_OK if another attempt can get round the failure, and otherwise the failure itself.
static bsm_status fall_back(kernel_loader *loader, const bsm_loaded_kernel *failed, bsm_status failure) {
    if (failure == BSM_ERROR_NO_COMPILER) {
        // With no NVRTC, a kernel that is already compiled beats a better one that is not.
        loader->lookup.stored_cubins_only = true;
        retry_after(loader, failure);
        return BSM_OK;
    }
    if (!is_kernels_fault(failure)) return failure;
    bsm_set_error("%s: %s", failed->config.text, bsm_last_error());
    retry_after(loader, failure);
    return bsm_space_add(&loader->lookup.rejected, &failed->launcher.kernel);
}

// ---- Modules

static bsm_status load_module(bsm_loaded_kernel *loaded, const bsm_cubin *cubin) {
    CUmodule module = NULL;
    const bsm_status status = BSM_CU(ModuleLoadData, &module, cubin->image);
    if (status == BSM_OK) {
        loaded->module = module;
        loaded->owns_module = true;
    } else if (bsm_driver_refused_kernel()) {
        bsm_set_error("%s; the driver may be too old for a cubin of %s", bsm_last_error(), cubin->compiler);
    }
    return status;
}

// Leaves the kernel without a module if it must be compiled: its cubin is not stored, or the driver cannot use it.
static bsm_status load_stored_module(const kernel_loader *loader, bsm_loaded_kernel *loaded) {
    const bool may_compile = !loader->lookup.stored_cubins_only;
    bsm_cubin cubin;
    BSM_TRY(bsm_find_cubin(&loader->lookup, loaded->key, &cubin));
    if (may_compile) bsm_drop_if_too_new(&cubin);
    if (!cubin.image && may_compile) return BSM_OK;
    if (!cubin.image)
        return BSM_FAIL(BSM_ERROR_NOT_FOUND, "cubin %s left the cache while it was being read", loaded->key.text);
    const bsm_status status = load_module(loaded, &cubin);
    free(cubin.image);
    return may_compile && is_kernels_fault(status) ? BSM_OK : status;
}

// A failure to store the cubin is ignored, since this process has its own copy.
static void store_cubin(bsm_cache *cache, const bsm_cubin *cubin) {
    if (!cache->writable) return;
    pthread_mutex_lock(&cache->lock);
    (void)bsm_store_put_cubin(cache->stores[0], cubin);
    pthread_mutex_unlock(&cache->lock);
}

static bsm_status load_compiled_module(const kernel_loader *loader, const bsm_compile_job *job,
                                       bsm_loaded_kernel *loaded) {
    if (job->status != BSM_OK) return BSM_FAIL(job->status, "%s", job->message);
    loaded->compiled = true;
    BSM_TRY(load_module(loaded, job->cubin));
    if (job->is_new) store_cubin(loader->cache, job->cubin);
    return BSM_OK;
}

static bsm_loaded_kernel *first_with_key(const bsm_gemm *gemm, bsm_cubin_key key) {
    bsm_loaded_kernel *loaded = gemm->loaded;
    while (strcmp(loaded->key.text, key.text) != 0) loaded++;
    return loaded;
}

// Gives a module to the first kernel of each distinct cubin. `jobs` has room for all of them.
static bsm_status load_modules(kernel_loader *loader, bsm_compile_job *jobs) {
    const bsm_gemm *gemm = loader->gemm;
    int job_count = 0;
    for (bsm_loaded_kernel *loaded = gemm->loaded; loaded < gemm->loaded + gemm->loaded_count; loaded++) {
        if (loaded != first_with_key(gemm, loaded->key)) continue;
        const bsm_status status = load_stored_module(loader, loaded);
        if (status != BSM_OK)
            BSM_TRY(fall_back(loader, loaded, status));
        else if (!loaded->module)
            jobs[job_count++] = (bsm_compile_job){.kernel = &loaded->launcher.kernel, .key = loaded->key};
    }
    bsm_compile_all(&loader->cache->compiled, jobs, job_count);
    for (const bsm_compile_job *job = jobs; job < jobs + job_count; job++) {
        bsm_loaded_kernel *loaded = first_with_key(gemm, job->key);
        const bsm_status status = load_compiled_module(loader, job, loaded);
        if (status != BSM_OK) BSM_TRY(fall_back(loader, loaded, status));
    }
    return BSM_OK;
}

// ---- Attempts

static bsm_status add_distinct_kernel(bsm_gemm *gemm, const bsm_dispatch_entry *entry, int *index) {
    for (*index = 0; *index < gemm->loaded_count; ++*index) {
        const bsm_loaded_kernel *known = &gemm->loaded[*index];
        if (bsm_same_config(&known->launcher.kernel, &entry->kernel) && strcmp(known->key.text, entry->key.text) == 0)
            return BSM_OK;
    }
    bsm_loaded_kernel *loaded = realloc(gemm->loaded, ((size_t)gemm->loaded_count + 1) * sizeof *loaded);
    if (!loaded) return BSM_OUT_OF_MEMORY();
    gemm->loaded = loaded;
    loaded[gemm->loaded_count++] = (bsm_loaded_kernel){
        .launcher.kernel = entry->kernel, .config = bsm_config_text(&entry->kernel.config), .key = entry->key};
    return BSM_OK;
}

static bsm_status list_distinct_kernels(bsm_gemm *gemm) {
    gemm->kernel_of_entry = calloc((size_t)BSM_MAX(gemm->table.count, 1), sizeof *gemm->kernel_of_entry);
    if (!gemm->kernel_of_entry) return BSM_OUT_OF_MEMORY();
    for (int i = 0; i < gemm->table.count; i++) {
        const bsm_dispatch_entry *entry = &gemm->table.entries[i];
        BSM_TRY(add_distinct_kernel(gemm, entry, &gemm->kernel_of_entry[i]));
        gemm->workspace_bytes = BSM_MAX(gemm->workspace_bytes, bsm_workspace_of(&entry->kernel, entry->last_m));
    }
    return BSM_OK;
}

static bsm_status set_up_launchers(kernel_loader *loader) {
    const bsm_gemm *gemm = loader->gemm;
    for (bsm_loaded_kernel *loaded = gemm->loaded; loaded < gemm->loaded + gemm->loaded_count; loaded++) {
        const bsm_loaded_kernel *owner = first_with_key(gemm, loaded->key);
        if (!owner->module) continue; // this attempt has already failed
        loaded->module = owner->module;
        loaded->compiled = owner->compiled;
        const bsm_kernel kernel = loaded->launcher.kernel;
        const bsm_status status = bsm_launcher_init(&loaded->launcher, &kernel, loaded->module, loader->lookup.device);
        int *unfit = &loader->lookup.unfit_cluster_size;
        if (status == BSM_ERROR_UNSUPPORTED && kernel.cluster_size > 1 && (!*unfit || kernel.cluster_size < *unfit))
            *unfit = kernel.cluster_size;
        if (status != BSM_OK) BSM_TRY(fall_back(loader, loaded, status));
    }
    return BSM_OK;
}

static bsm_status attempt(kernel_loader *loader) {
    bsm_gemm *gemm = loader->gemm;
    bsm_unload_kernels(gemm);
    loader->must_retry = false;
    const bsm_status found = bsm_look_up(&loader->lookup, &gemm->problem, gemm->max_m, &gemm->table);
    if (found == BSM_ERROR_NOT_FOUND && loader->failure != BSM_OK)
        return BSM_FAIL(loader->failure, "%s. %s", bsm_last_error(), loader->failure_message);
    BSM_TRY(found);
    BSM_TRY(list_distinct_kernels(gemm));

    bsm_compile_job *jobs = calloc((size_t)BSM_MAX(gemm->loaded_count, 1), sizeof *jobs);
    if (!jobs) return BSM_OUT_OF_MEMORY();
    const bsm_status status = load_modules(loader, jobs);
    free(jobs);
    return status == BSM_OK ? set_up_launchers(loader) : status;
}

// The loop ends because each retry rejects another kernel, or gives up compiling.
bsm_status bsm_load_kernels(bsm_cache *cache, const bsm_device *device, const bsm_prepare_options *options,
                            bsm_gemm *gemm) {
    kernel_loader loader = {.cache = cache,
                            .gemm = gemm,
                            .lookup = {.stores = cache->stores,
                                       .store_count = cache->store_count,
                                       .device = device,
                                       .last_origin = options->last_origin,
                                       .stored_cubins_only = options->no_compile,
                                       .lock = &cache->lock}};
    bsm_status status = attempt(&loader);
    while (status == BSM_OK && loader.must_retry) status = attempt(&loader);
    bsm_space_free(&loader.lookup.rejected);
    return status;
}

void bsm_unload_kernels(bsm_gemm *gemm) {
    CUcontext popped = NULL;
    if (gemm->loaded && bsm_cu.CtxPushCurrent(gemm->context) == CUDA_SUCCESS) {
        for (int i = 0; i < gemm->loaded_count; i++)
            if (gemm->loaded[i].owns_module) bsm_cu.ModuleUnload(gemm->loaded[i].module);
        bsm_cu.CtxPopCurrent(&popped);
    }
    free(gemm->loaded);
    free(gemm->kernel_of_entry);
    free(gemm->table.entries);
    gemm->loaded = NULL;
    gemm->kernel_of_entry = NULL;
    gemm->table = (bsm_dispatch_table){0};
    gemm->loaded_count = 0;
    gemm->workspace_bytes = 0;
}
