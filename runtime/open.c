// bsm_open and bsm_close.
#include "handles.h"
#include "miss_log.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static bsm_status add_store(bsm_cache *cache, const char *path, bool writable) {
    BSM_TRY(bsm_store_status(bsm_store_open(path, writable, &cache->stores[cache->store_count])));
    cache->store_count++;
    return BSM_OK;
}

// A reader needs neither the default file nor a home folder for it to be in.
static bsm_status add_default_store(bsm_cache *cache) {
    char path[PATH_MAX];
    const bool has_path = bsm_store_default_path(path, sizeof path);
    if (!cache->writable && (!has_path || (access(path, F_OK) != 0 && errno == ENOENT))) return BSM_OK;
    BSM_TRY(bsm_store_status(has_path));
    return add_store(cache, path, cache->writable);
}

static bsm_status tolerate(const bsm_open_options *how, bsm_status status) {
    if (status != BSM_ERROR_CACHE || !how->on_unusable_file) return status;
    how->on_unusable_file(how->user_data, bsm_last_error());
    return BSM_OK;
}

static bsm_status open_files(bsm_cache *cache, const char *path, const bsm_open_options *how) {
    cache->writable = how->writable;
    BSM_TRY(tolerate(how, path ? add_store(cache, path, cache->writable) : add_default_store(cache)));
    if (cache->store_count == 0) cache->writable = false;
    if (how->shipped) BSM_TRY(tolerate(how, add_store(cache, how->shipped, false)));

    const char *miss_log = how->miss_log ? how->miss_log : secure_getenv("BLOCKSMITH_MISS_LOG");
    return miss_log && *miss_log ? tolerate(how, bsm_miss_log_open(miss_log, &cache->miss_log)) : BSM_OK;
}

bsm_status bsm_open(const char *path, const bsm_open_options *options, bsm_cache **cache) {
    BSM_REQUIRE(cache);
    *cache = NULL;
    bsm_open_options how = {0};
    if (options) BSM_TRY(BSM_ADOPT(options, &how, BSM_FIRST_OPEN_OPTIONS_BYTES));
    bsm_cache *opened = calloc(1, sizeof *opened);
    if (!opened) return BSM_OUT_OF_MEMORY();
    pthread_mutex_init(&opened->lock, NULL);
    bsm_compile_memo_init(&opened->compiled);
    const bsm_status status = open_files(opened, path, &how);
    if (status == BSM_OK)
        *cache = opened;
    else
        bsm_close(opened);
    return status;
}

void bsm_close(bsm_cache *cache) {
    if (!cache) return;
    for (int i = 0; i < cache->store_count; i++) bsm_store_close(cache->stores[i]);
    pthread_mutex_destroy(&cache->lock);
    bsm_compile_memo_free(&cache->compiled);
    free(cache->miss_log);
    free(cache);
}
