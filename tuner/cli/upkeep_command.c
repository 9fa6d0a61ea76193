// `cache merge`, `export`, `import`, `build` and `prune`: the commands that take a cache as a whole.
#include "command.h"

#include "compile_pool.h"
#include "lookup.h"
#include "stored.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// ---- Changes, and what they did to the counts

// Fills in `after`.
typedef bsm_status cache_change(const bsm_request *request, bsm_store *store, bsm_store_summary *after);

static void list_counts(bsm_table *listing, const char *what, int64_t before, int64_t after) {
    bsm_table_text(listing, what);
    bsm_table_integer(listing, before);
    bsm_table_integer(listing, after);
}

static int change_cache(const bsm_request *request, bsm_cache_use use, cache_change *change) {
    static const char *const columns[] = {"what", "before", "after", NULL};
    bsm_table listing = {.columns = columns};
    bsm_store *store;
    bsm_store_summary before, after;
    bsm_status status = bsm_open_cache(request, use, &store);
    if (status == BSM_OK) status = bsm_store_status(bsm_store_summarize(store, &before));
    if (status == BSM_OK) status = change(request, store, &after);
    bsm_store_close(store);
    if (status != BSM_OK) return bsm_report(status);

    bsm_path path;
    if (!request->cache && bsm_cache_path(request, &path) == BSM_OK) bsm_note("the cache is %s", path.text);
    list_counts(&listing, "winners", before.winners, after.winners);
    list_counts(&listing, "measurements", before.measurements, after.measurements);
    list_counts(&listing, "failures", before.failures, after.failures);
    list_counts(&listing, "cubins", before.cubins, after.cubins);
    if (!request->dry_run) list_counts(&listing, "bytes", before.file_bytes, after.file_bytes);
    return bsm_finish_listing(request, &listing, 0);
}

// With a NULL store it only checks the file.
typedef bsm_status file_merger(bsm_store *store, const char *path);

// The files are checked before the cache is opened, so that a faulty one does not leave an empty cache behind.
static int merge_into_cache(const bsm_request *request, file_merger *merger, cache_change *change) {
    bsm_status status = BSM_OK;
    for (int i = 0; i < request->files.count && status == BSM_OK; i++)
        status = merger(NULL, request->files.items[i].text);
    return status == BSM_OK ? change_cache(request, BSM_CREATE, change) : bsm_report(status);
}

static bool is_same_file(const char *one, const char *other) {
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// A wildcard may well match the cache itself.
static bsm_status merge_files(const bsm_request *request, bsm_store *store, file_merger *merger) {
    bsm_path own;
    BSM_TRY(bsm_cache_path(request, &own));
    BSM_TRY(bsm_store_status(bsm_merge_begin(store, bsm_stored_key_today)));
    for (int i = 0; i < request->files.count; i++)
        if (!is_same_file(own.text, request->files.items[i].text)) BSM_TRY(merger(store, request->files.items[i].text));
    return bsm_store_status(bsm_merge_commit(store));
}

// ---- merge

static bsm_status merge_cache(bsm_store *store, const char *path) {
    bsm_store *from;
    int64_t damaged = 0;
    BSM_TRY(bsm_store_status(bsm_store_open(path, false, &from)));
    const bsm_status status = bsm_store_status(!store || bsm_merge_store(store, from, &damaged));
    bsm_store_close(from);
    if (damaged > 0) bsm_note("%s: left out %" PRId64 " damaged cubin%s", path, damaged, damaged == 1 ? "" : "s");
    return status;
}

static bsm_status merge(const bsm_request *request, bsm_store *store, bsm_store_summary *after) {
    BSM_TRY(merge_files(request, store, merge_cache));
    return bsm_store_status(bsm_store_summarize(store, after));
}

int bsm_command_cache_merge(const bsm_request *request) { return merge_into_cache(request, merge_cache, merge); }

// ---- build

typedef struct {
    bsm_store *store;
    bsm_compile_pool *pool;
    size_t unusable, failed;
} builder;

typedef struct {
    bsm_build *build; // NULL for an unusable winner
    bsm_cubin_key key;
} order;

static bsm_status place_order(builder *b, const bsm_result *winner, order *placed) {
    bsm_kernel kernel;
    if (bsm_stored_kernel(winner, &kernel) != BSM_OK) {
        if (b->unusable++ == 0) bsm_note("%s is unusable: %s", bsm_stored_problem_text(winner).text, bsm_last_error());
        return BSM_OK;
    }
    BSM_TRY(bsm_kernel_key(&kernel, &placed->key));
    return bsm_pool_order(b->pool, &kernel, placed->key, &placed->build);
}

static bsm_status collect_order(builder *b, bsm_result winner, const order *placed) {
    const bsm_cubin *cubin;
    const bsm_status status = bsm_pool_wait(b->pool, placed->build, &cubin);
    if (status == BSM_ERROR_COMPILE) {
        bsm_note("%s: %s does not compile: %s", bsm_stored_problem_text(&winner).text, winner.config, bsm_last_error());
        b->failed++;
        return BSM_OK;
    }
    // An unmeasured winner has no time to go out of date, so its new cubin makes it current.
    if (status != BSM_OK || winner.card[0] || strcmp(winner.cubin_key, placed->key.text) == 0) return status;
    winner.cubin_key = placed->key.text;
    return bsm_store_status(bsm_store_put(b->store, BSM_WINNERS, &winner));
}

static bsm_status build_listed(builder *b, const bsm_results *winners) {
    order *orders = calloc(winners->count + 1, sizeof *orders);
    bsm_status status = orders ? BSM_OK : BSM_OUT_OF_MEMORY();
    for (size_t i = 0; i < winners->count && status == BSM_OK; i++)
        status = place_order(b, &winners->all[i], &orders[i]);
    for (size_t i = 0; i < winners->count && status == BSM_OK; i++)
        if (orders[i].build) status = collect_order(b, winners->all[i], &orders[i]);
    free(orders);
    BSM_TRY(status);

    const int compiled = bsm_pool_compiled(b->pool);
    bsm_note("compiled %d cubin%s", compiled, compiled == 1 ? "" : "s");
    if (b->unusable > 0) bsm_note("%zu of %zu winners are unusable in this version", b->unusable, winners->count);
    if (b->failed == 0) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_COMPILE, "%zu of %zu winners do not compile", b->failed, winners->count);
}

static bsm_status build_winners(const bsm_request *request, bsm_store *store) {
    builder b = {.store = store};
    bsm_results winners = {0};
    bsm_status status = bsm_results_load(store, BSM_WINNERS, (bsm_result_filter){.m = -1}, &winners);
    if (status == BSM_OK) status = bsm_pool_open(store, request->jobs, &b.pool);
    if (status == BSM_OK) status = build_listed(&b, &winners);
    bsm_pool_close(b.pool);
    bsm_results_free(&winners);
    return status;
}

int bsm_command_cache_build(const bsm_request *request) {
    bsm_store *store;
    bsm_status status = bsm_open_cache(request, BSM_CHANGE, &store);
    if (status == BSM_OK) status = build_winners(request, store);
    bsm_store_close(store);
    return bsm_report(status);
}

// ---- export and import

static bsm_status write_export(const bsm_request *request, FILE *text) {
    bsm_store *store;
    BSM_TRY(bsm_open_cache(request, BSM_READ, &store));
    const bsm_status status = bsm_store_status(bsm_store_export(store, text));
    bsm_store_close(store);
    return status;
}

int bsm_command_cache_export(const bsm_request *request) { return bsm_report(bsm_write_output(request, write_export)); }

static bsm_status merge_text(bsm_store *store, const char *path) {
    const bool is_stdin = strcmp(path, "-") == 0;
    struct stat file;
    const bool can_be_read_once = is_stdin || (stat(path, &file) == 0 && S_ISFIFO(file.st_mode));
    if (!store && can_be_read_once) return BSM_OK;

    FILE *text = is_stdin ? stdin : fopen(path, "re");
    if (!text) return BSM_FAIL(BSM_ERROR_CACHE, "cannot read %s: %s", path, strerror(errno));
    const bsm_status status = bsm_store_status(bsm_merge_text(store, text, path));
    if (!is_stdin) fclose(text);
    return status;
}

static bsm_status import(const bsm_request *request, bsm_store *store, bsm_store_summary *after) {
    BSM_TRY(merge_files(request, store, merge_text));
    const bsm_status status = build_winners(request, store);
    if (status != BSM_OK)
        return BSM_FAIL(status, "the results are in, but 'blocksmith cache build' has yet to succeed: %s",
                        bsm_last_error());
    return bsm_store_status(bsm_store_summarize(store, after));
}

int bsm_command_cache_import(const bsm_request *request) { return merge_into_cache(request, merge_text, import); }

// ---- prune

static bsm_status prune(const bsm_request *request, bsm_store *store, bsm_store_summary *after) {
    const bsm_prune_options options = {bsm_stored_key_today, request->winners_only, request->dry_run};
    BSM_TRY(bsm_store_status(bsm_store_prune(store, &options, after)));
    if (request->dry_run) bsm_note("with --dry-run nothing was removed");
    return BSM_OK;
}

int bsm_command_cache_prune(const bsm_request *request) { return change_cache(request, BSM_CHANGE, prune); }
