#include "lookup_internal.h"

#include "base/numbers.h"
#include "compiler.h"
#include "search/emit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Kernels and their cubins

bsm_status bsm_store_status(bool succeeded) {
    return succeeded ? BSM_OK : BSM_FAIL(BSM_ERROR_CACHE, "%s", bsm_store_error());
}

bsm_status bsm_kernel_key(const bsm_kernel *kernel, bsm_cubin_key *key) {
    char *source = NULL;
    BSM_TRY(bsm_emit(kernel, &source));
    *key = bsm_source_key(source, kernel->arch);
    free(source);
    return BSM_OK;
}

bsm_status bsm_compile_kernel(const bsm_kernel *kernel, bsm_cubin *cubin) {
    char *source = NULL;
    BSM_TRY(bsm_emit(kernel, &source));
    const bsm_status status = bsm_compile(source, kernel->arch, cubin);
    free(source);
    return status;
}

bsm_status bsm_find_cubin(const bsm_lookup *lookup, bsm_cubin_key key, bsm_cubin *cubin) {
    *cubin = (bsm_cubin){0};
    bool read = true;
    bsm_lock_stores(lookup);
    for (int i = 0; i < lookup->store_count && read && !cubin->image; i++)
        read = bsm_store_get_cubin(lookup->stores[i], key.text, cubin);
    bsm_unlock_stores(lookup);
    return bsm_store_status(read);
}

bool bsm_same_config(const bsm_kernel *a, const bsm_kernel *b) {
    return a->config.family == b->config.family &&
           memcmp(a->config.values, b->config.values, sizeof a->config.values) == 0;
}

bsm_status bsm_availability_of(const bsm_lookup *lookup, const bsm_kernel *kernel, bsm_cubin_key *key,
                               bsm_availability *availability) {
    *availability = BSM_REJECTED;
    if (lookup->unfit_cluster_size && kernel->cluster_size >= lookup->unfit_cluster_size) return BSM_OK;
    for (int i = 0; i < lookup->rejected.count; i++)
        if (bsm_same_config(&lookup->rejected.kernels[i], kernel)) return BSM_OK;
    BSM_TRY(bsm_kernel_key(kernel, key));
    bsm_cubin cubin = {0};
    if (lookup->stored_cubins_only) BSM_TRY(bsm_find_cubin(lookup, *key, &cubin));
    *availability = lookup->stored_cubins_only && !cubin.image ? BSM_NOT_COMPILED : BSM_AVAILABLE;
    free(cubin.image);
    return BSM_OK;
}

// ---- Ranges of M for the winners

// Nearness is a ratio, so distant winners meet at the geometric mean of their Ms. But a winner tends to fill its tiles
// and its waves, and one more row starts another, so the upper winner serves everything above half of its own M.
static int64_t border_between(int64_t lower, int64_t upper) {
    const int64_t mean = (int64_t)sqrt((double)lower * (double)upper);
    return BSM_MAX(lower, BSM_MIN(mean, upper / 2));
}

// Drops the winners that serve no M from min_m to max_m.
static void assign_ranges(bsm_dispatch_table *table, int64_t min_m, int64_t max_m) {
    int kept = 0;
    for (int i = 0; i < table->count && min_m <= max_m; i++) {
        bsm_dispatch_entry entry = table->entries[i];
        entry.first_m = min_m;
        entry.last_m = max_m;
        if (i + 1 < table->count)
            entry.last_m = BSM_MIN(max_m, border_between(entry.tuned_m, table->entries[i + 1].tuned_m));
        if (entry.last_m < entry.first_m) continue;
        table->entries[kept++] = entry;
        min_m = entry.last_m + 1;
    }
    table->count = kept;
}

// ---- The cost model

// Gives the entry the best estimate that is available and needs no check on the card. It looks beyond level 0 only on a
// card that lacks room for large clusters, since all of that level may need them.
static bsm_status choose_by_estimate(const bsm_lookup *lookup, const bsm_problem *problem, bsm_dispatch_entry *entry) {
    bsm_space shortlist = {0};
    bsm_status status = lookup->unfit_cluster_size && !lookup->stored_cubins_only
                            ? bsm_whole_level(problem, lookup->device, (bsm_level){2, 2, 2, 2}, &shortlist)
                            : bsm_space_of_level(problem, lookup->device, (bsm_level){0}, &shortlist);
    bsm_availability availability = BSM_REJECTED;
    for (int i = 0; i < shortlist.count && status == BSM_OK && availability != BSM_AVAILABLE; i++) {
        if (shortlist.kernels[i].config.family->is_unproven) continue;
        entry->kernel = shortlist.kernels[i];
        status = bsm_availability_of(lookup, &entry->kernel, &entry->key, &availability);
    }
    bsm_space_free(&shortlist);
    if (status != BSM_OK || availability == BSM_AVAILABLE) return status;
    if (!lookup->stored_cubins_only)
        return BSM_FAIL(BSM_ERROR_NOT_FOUND, "every kernel that was tried for %s failed",
                        bsm_problem_text(problem).text);
    return BSM_FAIL(BSM_ERROR_NOT_FOUND, "the cache has no compiled kernel for %s; run blocksmith tune",
                    bsm_problem_text(problem).text);
}

// Makes one entry for each doubling of M.
static bsm_status fill_from_cost_model(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                                       bsm_dispatch_table *table) {
    bsm_problem asked = *problem;
    for (int64_t first = problem->m, last = 8; first <= max_m; last *= 2) {
        if (last < first) continue;
        asked.m = BSM_MIN(last, max_m);
        bsm_dispatch_entry entry = {
            .first_m = first, .last_m = asked.m, .tuned_m = asked.m, .origin = BSM_ORIGIN_COST_MODEL};
        BSM_TRY(choose_by_estimate(lookup, &asked, &entry));
        BSM_TRY(bsm_dispatch_append(table, &entry));
        first = last + 1;
    }
    return BSM_OK;
}

// ---- The dispatch table

bsm_status bsm_dispatch_append(bsm_dispatch_table *table, const bsm_dispatch_entry *entry) {
    bsm_dispatch_entry *entries = bsm_grow(table->entries, (size_t)table->count, sizeof *entries);
    if (!entries) return BSM_OUT_OF_MEMORY();
    table->entries = entries;
    table->entries[table->count++] = *entry;
    return BSM_OK;
}

static bsm_status forbidden(const bsm_lookup *lookup, const bsm_problem *problem, int64_t m) {
    bsm_problem missing = *problem;
    missing.m = m;
    return BSM_FAIL(BSM_ERROR_NOT_FOUND, "the cache has no kernel for %s on %s by the step '%s'; run blocksmith tune",
                    bsm_problem_text(&missing).text,
                    *lookup->device->card ? lookup->device->card : lookup->device->arch,
                    bsm_origin_name(lookup->last_origin));
}

// Completes a table that holds the winners, if there are any.
static bsm_status cover_range(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                              bsm_dispatch_table *table) {
    const bsm_origin last_origin = lookup->last_origin ? lookup->last_origin : BSM_ORIGIN_COST_MODEL;
    if (table->count == 0)
        return last_origin == BSM_ORIGIN_COST_MODEL ? fill_from_cost_model(lookup, problem, max_m, table)
                                                    : forbidden(lookup, problem, problem->m);
    assign_ranges(table, problem->m, max_m);
    for (const bsm_dispatch_entry *entry = table->entries; entry < table->entries + table->count; entry++) {
        if (bsm_origin_at(entry, entry->first_m) > last_origin) return forbidden(lookup, problem, entry->first_m);
        if (bsm_origin_at(entry, entry->last_m) > last_origin) return forbidden(lookup, problem, entry->last_m);
    }
    return BSM_OK;
}

bsm_status bsm_look_up(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m, bsm_dispatch_table *table) {
    *table = (bsm_dispatch_table){0};
    bool lacks_cubins = false;
    bsm_status status = bsm_find_winners(lookup, problem, max_m, table, &lacks_cubins);
    if (status == BSM_OK) status = cover_range(lookup, problem, max_m, table);
    if (status == BSM_OK) return BSM_OK;
    free(table->entries);
    *table = (bsm_dispatch_table){0};
    if (status != BSM_ERROR_NOT_FOUND || !lacks_cubins) return status;
    return BSM_FAIL(status,
                    "the cache has no compiled kernel for %s: it has winners, but their cubins are missing or are from "
                    "another version of blocksmith; run 'blocksmith cache build', which needs NVRTC but no GPU",
                    bsm_problem_text(problem).text);
}

int bsm_dispatch_find(const bsm_dispatch_table *table, int64_t m) {
    for (int low = 0, high = table->count; low < high;) {
        const int middle = (low + high) / 2;
        if (m < table->entries[middle].first_m)
            high = middle;
        else if (m > table->entries[middle].last_m)
            low = middle + 1;
        else
            return middle;
    }
    return -1;
}

bsm_origin bsm_origin_at(const bsm_dispatch_entry *entry, int64_t m) {
    return entry->origin == BSM_ORIGIN_EXACT && m != entry->tuned_m ? BSM_ORIGIN_NEAREST_M : entry->origin;
}

double bsm_distance_to(const bsm_dispatch_entry *entry, int64_t m) {
    return (double)BSM_MAX(m, entry->tuned_m) / (double)BSM_MAX(BSM_MIN(m, entry->tuned_m), 1);
}

const char *bsm_origin_name(bsm_origin origin) {
    static const char *const names[] = {
        [BSM_ORIGIN_EXACT] = "exact",           [BSM_ORIGIN_NEAREST_M] = "nearest M",
        [BSM_ORIGIN_OTHER_CARD] = "other card", [BSM_ORIGIN_UNMEASURED] = "unmeasured",
        [BSM_ORIGIN_COST_MODEL] = "cost model",
    };
    return names[origin];
}
