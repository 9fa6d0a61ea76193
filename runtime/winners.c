// Finds the stored winners that can serve a range of M.
#include "base/numbers.h"
#include "lookup_internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS_MAX = 4 };

// A stored config, resolved. Many winners of a layer share a config, and emitting its source is the costly step.
typedef struct resolved_config {
    struct resolved_config *next;
    bool usable;
    bool is_complete; // the text leaves no parameter open, so the kernel is the same for every M
    bsm_kernel kernel;
    bsm_cubin_key key;
    char text[];
} resolved_config;

// The winners that one store has for one kind of card.
typedef struct winner_list {
    struct winner_list *next;
    int store;
    int key; // among the search's
    bsm_origin origin;
    char card[];
} winner_list;

typedef struct {
    const bsm_lookup *lookup;
    const bsm_problem *problem;
    bsm_line keys[KEYS_MAX]; // the problem's own, and then its twins'
    int key_count;
    bsm_dispatch_table *winners;
    resolved_config *configs;
    winner_list *lists, **end_of_lists;
    int listed_store, listed_key;
    bool lacks_cubins;
    bsm_status status; // of the visitors, which cannot return one
} winner_search;

// ---- Configs

static resolved_config *find_config(const winner_search *search, const char *text) {
    resolved_config *config = search->configs;
    while (config && strcmp(config->text, text) != 0) config = config->next;
    return config;
}

static resolved_config *add_config(winner_search *search, const char *text) {
    const size_t text_bytes = strlen(text) + 1;
    resolved_config *config = calloc(1, sizeof *config + text_bytes);
    if (!config) return NULL;
    memcpy(config->text, text, text_bytes);
    config->next = search->configs;
    return search->configs = config;
}

// A config that this version cannot parse, or that this card cannot run, is unusable. That is no error.
static bsm_status resolve_config(winner_search *search, const bsm_problem *tuned, resolved_config *config) {
    bsm_config parsed;
    config->usable = false;
    if (bsm_config_parse(config->text, &parsed) != BSM_OK ||
        bsm_resolve(tuned, search->lookup->device, &parsed, &config->kernel) != BSM_OK)
        return BSM_OK;
    bsm_availability availability = BSM_REJECTED;
    BSM_TRY(bsm_availability_of(search->lookup, &config->kernel, &config->key, &availability));
    search->lacks_cubins |= availability == BSM_NOT_COMPILED;
    config->usable = availability == BSM_AVAILABLE;
    config->is_complete = strcmp(bsm_config_text(&config->kernel.config).text, config->text) == 0;
    return BSM_OK;
}

// ---- Walking along M

typedef struct {
    winner_search *search;
    const winner_list *list;
    bsm_direction direction;
    int64_t goal_m; // the walk ends with the first usable winner at or beyond this M
    // A visitor must not use the store, so the walk pauses at a winner whose config has yet to be resolved.
    resolved_config *unresolved;
    bsm_problem paused_at;
} winner_walk;

static bool visit_winner(void *context, const bsm_result *winner) {
    winner_walk *walk = context;
    winner_search *search = walk->search;
    resolved_config *config = find_config(search, winner->config);
    if (config && !config->usable) return true;
    bsm_problem tuned = *search->problem;
    tuned.m = winner->m;
    if (bsm_problem_finish(&tuned) != BSM_OK) return true;

    if (!config || (!config->is_complete && config->kernel.problem.m != winner->m)) {
        walk->paused_at = tuned;
        walk->unresolved = config ? config : add_config(search, winner->config);
        if (!walk->unresolved) search->status = BSM_OUT_OF_MEMORY();
        return false;
    }

    // The safety rule: an unproven family serves only where the tuner checked this very source on this kind of card.
    const bool stale = strcmp(config->key.text, winner->cubin_key) != 0;
    if (config->kernel.config.family->is_unproven && (walk->list->origin != BSM_ORIGIN_EXACT || stale)) return true;

    bsm_dispatch_entry entry = {.first_m = search->winners->count, // breaks ties in the sort, until there is a range
                                .tuned_m = winner->m,
                                .origin = walk->list->origin,
                                .time_us = stale || walk->list->key ? 0 : winner->time_us,
                                .stale = stale,
                                .kernel = config->kernel,
                                .key = config->key};
    entry.kernel.problem = tuned;
    snprintf(entry.card, sizeof entry.card, "%s", winner->card);
    search->status = bsm_dispatch_append(search->winners, &entry);
    const bool reached_goal = walk->direction == BSM_UPWARD ? winner->m >= walk->goal_m : winner->m <= walk->goal_m;
    return search->status == BSM_OK && !reached_goal;
}

static bsm_status walk_winners(winner_search *search, const winner_list *list, bsm_direction direction, int64_t from_m,
                               int64_t goal_m) {
    const bsm_lookup *lookup = search->lookup;
    bsm_result_filter start = {search->keys[list->key].text, from_m, lookup->device->arch, list->card};
    for (;;) {
        winner_walk walk = {search, list, direction, .goal_m = goal_m};
        bsm_lock_stores(lookup);
        const bool read = bsm_store_walk_winners(lookup->stores[list->store], start, direction, visit_winner, &walk);
        bsm_unlock_stores(lookup);
        BSM_TRY(bsm_store_status(read));
        if (search->status != BSM_OK || !walk.unresolved) return search->status;
        BSM_TRY(resolve_config(search, &walk.paused_at, walk.unresolved));
        start.m = walk.paused_at.m;
    }
}

static bsm_status collect_winners(winner_search *search, const winner_list *list, int64_t max_m) {
    const bsm_dispatch_table *winners = search->winners;
    const int64_t min_m = search->problem->m;
    const int first = winners->count;
    BSM_TRY(walk_winners(search, list, BSM_UPWARD, min_m, max_m));
    if (winners->count > first && winners->entries[first].tuned_m == min_m) return BSM_OK;
    return walk_winners(search, list, BSM_DOWNWARD, min_m - 1, min_m - 1);
}

// ---- The steps of the look-up

static void add_list(void *context, const char *card) {
    winner_search *search = context;
    const size_t card_bytes = strlen(card) + 1;
    winner_list *list = calloc(1, sizeof *list + card_bytes);
    if (!list) {
        search->status = BSM_OUT_OF_MEMORY();
        return;
    }
    const bool is_this_card = strcmp(card, search->lookup->device->card) == 0;
    list->store = search->listed_store;
    list->key = search->listed_key;
    list->origin = !*card ? BSM_ORIGIN_UNMEASURED : is_this_card ? BSM_ORIGIN_EXACT : BSM_ORIGIN_OTHER_CARD;
    memcpy(list->card, card, card_bytes);
    *search->end_of_lists = list;
    search->end_of_lists = &list->next;
}

static bsm_status find_lists(winner_search *search) {
    const bsm_lookup *lookup = search->lookup;
    search->end_of_lists = &search->lists;
    for (int i = 0; i < search->key_count * lookup->store_count; i++) {
        search->listed_key = i / lookup->store_count;
        search->listed_store = i % lookup->store_count;
        bsm_lock_stores(lookup);
        const bool read =
            bsm_store_visit_cards(lookup->stores[search->listed_store], search->keys[search->listed_key].text,
                                  lookup->device->arch, add_list, search);
        bsm_unlock_stores(lookup);
        BSM_TRY(bsm_store_status(read));
    }
    return search->status;
}

// Of two winners for one M, a current one goes first, and then the one that was found first.
static int by_m_then_preference(const void *left, const void *right) {
    const bsm_dispatch_entry *a = left, *b = right;
    if (a->tuned_m != b->tuned_m) return a->tuned_m < b->tuned_m ? -1 : 1;
    if (a->stale != b->stale) return a->stale ? 1 : -1;
    return a->first_m < b->first_m ? -1 : 1;
}

static void keep_one_for_each_m(bsm_dispatch_table *winners) {
    if (winners->count == 0) return;
    qsort(winners->entries, (size_t)winners->count, sizeof *winners->entries, by_m_then_preference);
    int kept = 1;
    for (int i = 1; i < winners->count; i++)
        if (winners->entries[i].tuned_m != winners->entries[kept - 1].tuned_m)
            winners->entries[kept++] = winners->entries[i];
    winners->count = kept;
}

// Twins differ only in launch arguments: constant_b, and whether the activations' block scales lie by row or by column.
// So they have the same configs and cubins, and each one's winners can serve the others.
static void list_keys(winner_search *search) {
    const bool has_block_scales = bsm_format_of(search->problem->a)->scaling == BSM_PER_BLOCK;
    for (int changes = 0; changes < (has_block_scales ? KEYS_MAX : 2); changes++) {
        bsm_problem twin = *search->problem;
        bsm_layout *scales = twin.op == BSM_OP_QUANTIZE ? &twin.d_scales : &twin.a_scales;
        if (changes & 1) twin.constant_b = !twin.constant_b;
        if (changes & 2) *scales = *scales == BSM_ROW_MAJOR ? BSM_COLUMN_MAJOR : BSM_ROW_MAJOR;
        if (changes == 0 || twin.op == BSM_OP_QUANTIZE || !bsm_is_conversion(&twin))
            search->keys[search->key_count++] = bsm_problem_key(&twin);
    }
}

static bsm_status search_steps(winner_search *search, int64_t max_m) {
    static const bsm_origin steps[] = {BSM_ORIGIN_EXACT, BSM_ORIGIN_OTHER_CARD, BSM_ORIGIN_UNMEASURED};
    BSM_TRY(find_lists(search));
    for (int step = 0; step < BSM_COUNT(steps) && search->winners->count == 0; step++)
        for (const winner_list *list = search->lists; list; list = list->next)
            if (list->origin == steps[step]) BSM_TRY(collect_winners(search, list, max_m));
    keep_one_for_each_m(search->winners);
    return BSM_OK;
}

bsm_status bsm_find_winners(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                            bsm_dispatch_table *winners, bool *lacks_cubins) {
    winner_search search = {lookup, problem, .winners = winners};
    list_keys(&search);
    const bsm_status status = search_steps(&search, max_m);
    *lacks_cubins = search.lacks_cubins;
    for (resolved_config *next; search.configs; search.configs = next) {
        next = search.configs->next;
        free(search.configs);
    }
    for (winner_list *next; search.lists; search.lists = next) {
        next = search.lists->next;
        free(search.lists);
    }
    return status;
}
