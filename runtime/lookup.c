#include "lookup.h"

#include "base/numbers.h"
#include "compiler.h"
#include "search/emit.h"
#include "search/space.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    for (int i = 0; i < lookup->store_count && !cubin->image; i++)
        BSM_TRY(bsm_store_status(bsm_store_get_cubin(lookup->stores[i], key.text, cubin)));
    return BSM_OK;
}

static bsm_status append(bsm_dispatch_table *table, const bsm_dispatch_entry *entry) {
    if ((table->count & (table->count - 1)) == 0) { // grow at each power of two
        bsm_dispatch_entry *entries = realloc(table->entries, (size_t)BSM_MAX(1, 2 * table->count) * sizeof *entries);
        if (!entries) return BSM_OUT_OF_MEMORY();
        table->entries = entries;
    }
    table->entries[table->count++] = *entry;
    return BSM_OK;
}

static bsm_status can_be_loaded(const bsm_lookup *lookup, const bsm_dispatch_entry *entry, bool *can) {
    bsm_cubin cubin = {0};
    if (lookup->stored_cubins_only) BSM_TRY(bsm_find_cubin(lookup, entry->key, &cubin));
    *can = !lookup->stored_cubins_only || cubin.image;
    free(cubin.image);
    return BSM_OK;
}

// ---- Stored winners

typedef struct {
    const bsm_lookup *lookup;
    const bsm_problem *problem;
    bsm_dispatch_table *winners;
    bsm_status status;
} collector;

// A winner that this version cannot parse, or that this card cannot run, is passed over. So is one of an unproven
// family, unless the tuner checked this very source on this kind of card.
static void collect(void *context, const bsm_result *winner) {
    collector *c = context;
    const bsm_device *device = c->lookup->device;
    bsm_dispatch_entry entry = {.first_m = c->winners->count, // breaks ties in the sort, until the entry gets its range
                                .tuned_m = winner->m,
                                .origin = !*winner->card                            ? BSM_ORIGIN_UNMEASURED
                                          : strcmp(winner->card, device->card) == 0 ? BSM_ORIGIN_EXACT
                                                                                    : BSM_ORIGIN_OTHER_CARD};
    bsm_problem tuned = *c->problem;
    tuned.m = winner->m;
    bsm_config config;
    if (c->status != BSM_OK || bsm_problem_finish(&tuned) != BSM_OK ||
        bsm_config_parse(winner->config, &config) != BSM_OK ||
        bsm_resolve(&tuned, device, &config, &entry.kernel) != BSM_OK)
        return;
    c->status = bsm_kernel_key(&entry.kernel, &entry.key);
    entry.stale = strcmp(entry.key.text, winner->cubin_key) != 0;
    if (config.family->is_unproven && (entry.origin != BSM_ORIGIN_EXACT || entry.stale)) return;
    entry.time_us = entry.stale ? 0 : winner->time_us;
    snprintf(entry.card, sizeof entry.card, "%s", winner->card);
    if (c->status == BSM_OK) c->status = append(c->winners, &entry);
}

static int by_origin_then_m(const void *left, const void *right) {
    const bsm_dispatch_entry *a = left, *b = right;
    if (a->origin != b->origin) return a->origin < b->origin ? -1 : 1;
    if (a->tuned_m != b->tuned_m) return a->tuned_m < b->tuned_m ? -1 : 1;
    if (a->stale != b->stale) return a->stale ? 1 : -1;
    return a->first_m < b->first_m ? -1 : 1;
}

// Leaves the usable winners of the earliest step that has any, one for each M, in order.
static bsm_status find_winners(const bsm_lookup *lookup, const bsm_problem *problem, bsm_dispatch_table *winners) {
    const bsm_line key = bsm_problem_key(problem);
    const bsm_result_filter filter = {.problem = key.text, .m = -1, .arch = lookup->device->arch};
    collector c = {lookup, problem, winners, BSM_OK};
    for (int i = 0; i < lookup->store_count; i++)
        BSM_TRY(bsm_store_status(bsm_store_visit(lookup->stores[i], BSM_WINNERS, filter, collect, &c)));
    BSM_TRY(c.status);
    if (winners->count) qsort(winners->entries, (size_t)winners->count, sizeof *winners->entries, by_origin_then_m);

    int kept = 0;
    for (int i = 0; i < winners->count; i++) {
        const bsm_dispatch_entry *entry = &winners->entries[i], *last = &winners->entries[BSM_MAX(kept - 1, 0)];
        if (kept && (entry->origin != last->origin || entry->tuned_m == last->tuned_m)) continue;
        bool usable = false;
        BSM_TRY(can_be_loaded(lookup, entry, &usable));
        if (usable) winners->entries[kept++] = *entry;
    }
    winners->count = kept;
    return BSM_OK;
}

// Nearness is a ratio, so distant neighbours meet at their geometric mean. But a winner tends to fill its tiles and
// its waves, and one more row starts another, so the upper one serves everything above half of its own M.
static int64_t border_between(int64_t lower, int64_t upper) {
    const int64_t mean = (int64_t)sqrt((double)lower * (double)upper);
    return BSM_MAX(lower, BSM_MIN(mean, upper / 2));
}

static void share_out(bsm_dispatch_table *table, int64_t min_m, int64_t max_m) {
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

bsm_status bsm_take_next_choice(const bsm_lookup *lookup, bsm_problem problem, bsm_dispatch_entry *entry) {
    bsm_space shortlist = {0};
    bsm_status status = bsm_space_of_level(&problem, lookup->device, (bsm_level){0}, &shortlist);
    bool usable = false;
    for (; status == BSM_OK && !usable && entry->choices_seen < shortlist.count; entry->choices_seen++) {
        const bsm_kernel *choice = &shortlist.kernels[entry->choices_seen];
        if (choice->config.family->is_unproven) continue;
        entry->kernel = *choice;
        status = bsm_kernel_key(choice, &entry->key);
        if (status == BSM_OK) status = can_be_loaded(lookup, entry, &usable);
    }
    bsm_space_free(&shortlist);
    if (status != BSM_OK || usable) return status;
    return BSM_FAIL(BSM_ERROR_NOT_FOUND, "the cache has no compiled kernel for %s; run blocksmith tune",
                    bsm_problem_text(&problem).text);
}

// Asks once for each doubling of M.
static bsm_status ask_model(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                            bsm_dispatch_table *table) {
    bsm_problem asked = *problem;
    for (int64_t first = problem->m, last = 8; first <= max_m; last *= 2) {
        if (last < first) continue;
        asked.m = BSM_MIN(last, max_m);
        bsm_dispatch_entry entry = {
            .first_m = first, .last_m = asked.m, .tuned_m = asked.m, .origin = BSM_ORIGIN_COST_MODEL};
        BSM_TRY(bsm_take_next_choice(lookup, asked, &entry));
        BSM_TRY(append(table, &entry));
        first = last + 1;
    }
    return BSM_OK;
}

// ---- The table

static bsm_status forbidden(const bsm_lookup *lookup, const bsm_problem *problem, int64_t m) {
    bsm_problem missing = *problem;
    missing.m = m;
    return BSM_FAIL(BSM_ERROR_NOT_FOUND, "the cache has no kernel for %s on %s by the step '%s'; run blocksmith tune",
                    bsm_problem_text(&missing).text,
                    *lookup->device->card ? lookup->device->card : lookup->device->arch,
                    bsm_origin_name(lookup->last_origin));
}

static bsm_status fill_table(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                             bsm_dispatch_table *table) {
    const bsm_origin last_origin = lookup->last_origin ? lookup->last_origin : BSM_ORIGIN_COST_MODEL;
    BSM_TRY(find_winners(lookup, problem, table));
    if (table->count == 0)
        return last_origin == BSM_ORIGIN_COST_MODEL ? ask_model(lookup, problem, max_m, table)
                                                    : forbidden(lookup, problem, problem->m);
    share_out(table, problem->m, max_m);
    for (const bsm_dispatch_entry *entry = table->entries; entry < table->entries + table->count; entry++) {
        if (bsm_origin_at(entry, entry->first_m) > last_origin) return forbidden(lookup, problem, entry->first_m);
        if (bsm_origin_at(entry, entry->last_m) > last_origin) return forbidden(lookup, problem, entry->last_m);
    }
    return BSM_OK;
}

bsm_status bsm_look_up(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m, bsm_dispatch_table *table) {
    *table = (bsm_dispatch_table){0};
    const bsm_status status = fill_table(lookup, problem, max_m, table);
    if (status != BSM_OK) {
        free(table->entries);
        *table = (bsm_dispatch_table){0};
    }
    return status;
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
