#include "heats.h"

#include "harness/race.h"

#include <stdlib.h>

enum { SHORT_GRAPH_US = 300, FINAL_GRAPH_US = 2000 };

static const double RIVAL_REACH = 1.15;

static const bsm_finals FULL = {
    2, {{.leaders = 24, .reach = 1.15, .rounds = 3}, {.leaders = 5, .reach = 1.06, .rounds = BSM_FULL_ROUNDS}}};

static const bsm_finals PRUNED = {
    2,
    {{.leaders = 5, .reach = 1.04, .rounds = 5, .graph_us = SHORT_GRAPH_US},
     {.leaders = 3, .reach = 1.02, .rounds = BSM_FULL_ROUNDS, .graph_us = FINAL_GRAPH_US}}};

// Only full rounds bring the card to its power limit, where another kind of kernel may lead. So no short heat may thin
// out a long problem's field.
static const bsm_finals PRUNED_LONG = {
    1, {{.leaders = 3, .reach = 1.04, .rivals = 3, .rounds = BSM_FULL_ROUNDS, .graph_us = FINAL_GRAPH_US}}};

const bsm_heat bsm_hasty_heat = {.leaders = 2, .reach = 1.03, .rounds = 3, .graph_us = SHORT_GRAPH_US};

const bsm_finals *bsm_finals_for(const bsm_problem *problem, bool is_pruned) {
    return !is_pruned ? &FULL : bsm_is_long(problem) ? &PRUNED_LONG : &PRUNED;
}

static int by_rank(const void *left, const void *right) {
    const bsm_entry *a = *(bsm_entry *const *)left, *b = *(bsm_entry *const *)right;
    if (a->rank_us != b->rank_us) return a->rank_us < b->rank_us ? -1 : 1;
    return a < b ? -1 : 1;
}

static bool has_kind_of(const bsm_field *field, const bsm_entry *entry) {
    for (int i = 0; i < field->count; i++)
        if (bsm_are_alike(&field->members[i]->kernel, &entry->kernel)) return true;
    return false;
}

void bsm_narrow(bsm_field *field, const bsm_heat *heat, const bsm_entry *incumbent) {
    qsort(field->members, (size_t)field->count, sizeof(bsm_entry *), by_rank);
    bsm_field kept = {field->members, 0};
    for (int i = 0, rivals = 0; i < field->count; i++) {
        bsm_entry *entry = field->members[i];
        if (entry->state != BSM_PASSED) continue;
        const double fastest_us = (kept.count ? kept.members[0] : entry)->rank_us;
        const bool leads = kept.count < heat->leaders && entry->rank_us <= heat->reach * fastest_us;
        const bool is_rival =
            !leads && rivals < heat->rivals && entry->rank_us <= RIVAL_REACH * fastest_us && !has_kind_of(&kept, entry);
        rivals += is_rival;
        if (leads || is_rival || entry == incumbent) kept.members[kept.count++] = entry;
    }
    *field = kept;
}
