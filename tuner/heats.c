#include "heats.h"

#include "harness/race.h"

#include <stdlib.h>

enum { SHORT_GRAPH_US = 300, FINAL_GRAPH_US = 2000 };

static const bsm_finals FULL = {
    2, {{.leaders = 24, .reach = 1.15, .rounds = 3}, {.leaders = 5, .reach = 1.06, .rounds = BSM_FULL_ROUNDS}}};

static const bsm_finals PRUNED = {
    2,
    {{.leaders = 5, .reach = 1.04, .fewest = 2, .rounds = 5, .graph_us = SHORT_GRAPH_US},
     {.leaders = 3, .reach = 1.02, .rounds = BSM_FULL_ROUNDS, .graph_us = FINAL_GRAPH_US}}};

// Only full rounds bring the card to its power limit, where another family or height may lead. So no short heat may
// thin out a long problem's field. Rivals still need a good trial: a kernel that is slow below the limit may tie at
// the clock that all entrants share, and yet be slow in a long run of its own.
static const bsm_finals PRUNED_LONG = {
    1, {{.leaders = 3, .reach = 1.04, .rivals = 3, .rounds = BSM_FULL_ROUNDS, .graph_us = FINAL_GRAPH_US}}};

const bsm_heat bsm_hasty_heat = {.leaders = 2, .reach = 1.03, .rounds = 3, .graph_us = SHORT_GRAPH_US};

const bsm_finals *bsm_finals_for(const bsm_problem *problem, bool is_pruned) {
    return !is_pruned ? &FULL : bsm_is_long(problem) ? &PRUNED_LONG : &PRUNED;
}

bsm_status bsm_first_field(const bsm_entries *entries, bsm_field *field) {
    *field = (bsm_field){.members = calloc((size_t)entries->count, sizeof(bsm_entry *))};
    if (!field->members) return BSM_OUT_OF_MEMORY();
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++)
        if (!entry->varies || entry->rank_us < entry->varies->rank_us) field->members[field->count++] = entry;
    return BSM_OK;
}

static int by_rank(const void *left, const void *right) {
    const bsm_entry *a = *(bsm_entry *const *)left, *b = *(bsm_entry *const *)right;
    if (a->rank_us != b->rank_us) return a->rank_us < b->rank_us ? -1 : 1;
    return a < b ? -1 : 1;
}

static bool has_height_of(const bsm_field *field, const bsm_entry *entry) {
    for (int i = 0; i < field->count; i++)
        if (bsm_have_one_height(&field->members[i]->kernel, &entry->kernel)) return true;
    return false;
}

void bsm_narrow(bsm_field *field, const bsm_heat *heat, const bsm_entry *incumbent) {
    qsort(field->members, (size_t)field->count, sizeof(bsm_entry *), by_rank);
    bsm_field kept = {field->members, 0};
    for (int i = 0, rivals = 0; i < field->count; i++) {
        bsm_entry *entry = field->members[i];
        if (entry->state != BSM_PASSED) continue;
        const bool is_near = entry->rank_us <= heat->reach * (kept.count ? kept.members[0] : entry)->rank_us;
        const bool leads = kept.count < (is_near ? heat->leaders : heat->fewest);
        const bool is_rival = is_near && !leads && rivals < heat->rivals && !has_height_of(&kept, entry);
        rivals += is_rival;
        if (leads || is_rival || entry == incumbent) kept.members[kept.count++] = entry;
    }
    *field = kept;
}
