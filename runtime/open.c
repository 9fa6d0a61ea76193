// bsm_open and bsm_close.
#include "handles.h"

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

bsm_status bsm_open(const char *path, const bsm_open_options *options, bsm_cache **cache) {
    BSM_REQUIRE(cache);
    *cache = NULL;
    bsm_open_options how = {0};
    if (options) BSM_TRY(BSM_ADOPT(options, &how, writable));
    bsm_cache *opened = calloc(1, sizeof *opened);
    if (!opened) return BSM_OUT_OF_MEMORY();
    pthread_mutex_init(&opened->lock, NULL);
    opened->writable = how.writable;
    bsm_status status = path ? add_store(opened, path, opened->writable) : add_default_store(opened);
    if (status == BSM_OK && how.shipped) status = add_store(opened, how.shipped, false);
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
    free(cache);
}
