#include "waves.h"

#include "base/numbers.h"
#include "harness/race.h"

#include <limits.h>
#include <math.h>
#include <string.h>

// A candidate gets a trial if its forecast is within the margin of the best time. Compiling one takes as long as
// hundreds of trials, so one that is not built must promise a gain.
static const double MARGIN = 1.05, COMPILE_HANDICAP = 1.06;

enum { SCOUTS_OF_NEW_HEIGHTS = 5 };

// Every main loop gets a scout first. Then every kind gets one before any gets two. The many widths of one height
// could take them all, so the last go to other heights.
static int scouting_order(const bsm_space *space, const int *scouts, int count, int place) {
    int alike = 0;
    bool has_new_mainloop = true, has_new_height = true;
    for (int i = 0; i < count; i++) {
        if (scouts[i] == place) return INT_MAX;
        alike += bsm_are_alike(&space->kernels[scouts[i]], &space->kernels[place]);
        has_new_mainloop &= strcmp(space->kernels[scouts[i]].mainloop, space->kernels[place].mainloop) != 0;
        has_new_height &= !bsm_have_one_height(&space->kernels[scouts[i]], &space->kernels[place]);
    }
    if (has_new_mainloop) return -2;
    return has_new_height && count >= BSM_SCOUTS - SCOUTS_OF_NEW_HEIGHTS ? -1 : alike;
}

int bsm_choose_scouts(const bsm_space *space, int scouts[BSM_SCOUTS]) {
    int count = 0;
    for (; count < BSM_MIN(BSM_SCOUTS, space->count); count++) {
        for (int place = 0, lowest = INT_MAX; place < space->count; place++) {
            const int order = scouting_order(space, scouts, count, place);
            if (order < lowest) lowest = order, scouts[count] = place;
        }
    }
    return count;
}

static bool is_taken(const bsm_wave *wave, const bsm_entry *entry) {
    for (int i = 0; i < wave->count; i++)
        if (wave->members[i] == entry) return true;
    return entry->state != BSM_UNTRIED;
}

// The cost model errs alike for kernels of one kind. For a kind with no time, its mean error stands in.
static double forecast(const bsm_entries *entries, const bsm_entry *entry) {
    double kinds_error = INFINITY, log_sum = 0;
    int timed = 0;
    for (const bsm_entry *other = entries->all; other < entries->all + entries->count; other++) {
        if (other->state != BSM_PASSED) continue;
        const double error = other->rank_us / other->kernel.estimate_us;
        if (bsm_are_alike(&other->kernel, &entry->kernel)) kinds_error = fmin(kinds_error, error);
        log_sum += log(error);
        timed++;
    }
    const double error = isfinite(kinds_error) ? kinds_error : exp(log_sum / BSM_MAX(timed, 1));
    return entry->kernel.estimate_us * error * (entry->is_built ? 1 : COMPILE_HANDICAP);
}

// NULL if no forecast is below the limit.
static bsm_entry *most_promising(const bsm_entries *entries, const bsm_wave *wave, double limit_us) {
    bsm_entry *best = NULL;
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->listed; entry++) {
        const double time_us = is_taken(wave, entry) ? INFINITY : forecast(entries, entry);
        if (time_us < limit_us) best = entry, limit_us = time_us;
    }
    return best;
}

static bsm_wave first_wave(const bsm_entries *entries, const bsm_space *space, bool is_settled) {
    bsm_wave wave = {0};
    int scouts[BSM_SCOUTS];
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++)
        if (entry->state == BSM_UNTRIED && (entry == entries->incumbent || (entry->is_neighbour && !is_settled)))
            wave.members[wave.count++] = entry;
    for (int i = 0, count = bsm_choose_scouts(space, scouts); i < count; i++)
        if (!is_taken(&wave, &entries->all[scouts[i]])) wave.members[wave.count++] = &entries->all[scouts[i]];
    return wave;
}

// NULL if none has passed.
static const bsm_entry *leader_of(const bsm_entries *entries) {
    const bsm_entry *leader = NULL;
    for (const bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++)
        if (entry->state == BSM_PASSED && (!leader || entry->rank_us < leader->rank_us)) leader = entry;
    return leader;
}

bsm_wave bsm_next_wave(const bsm_entries *entries, const bsm_space *space) {
    const bool is_settled = bsm_entries_are_settled(entries);
    bsm_wave wave = first_wave(entries, space, is_settled);
    if (wave.count > 0 || is_settled) return wave;

    int tried = 0;
    for (int i = 0; i < entries->listed; i++) tried += entries->all[i].state != BSM_UNTRIED;
    const bsm_entry *leader = leader_of(entries);
    const int room = leader ? BSM_SEARCH_QUOTA - tried : BSM_SCOUTS;
    const double limit_us = leader ? MARGIN * leader->rank_us : INFINITY;
    for (bsm_entry *next; wave.count < room && (next = most_promising(entries, &wave, limit_us));)
        wave.members[wave.count++] = next;
    return wave;
}

bsm_status bsm_last_wave(bsm_entries *entries, bsm_wave *wave) {
    const bsm_entry *leader = leader_of(entries);
    const int first = entries->count;
    *wave = (bsm_wave){0};
    if (!leader || bsm_is_long(&entries->problem) || bsm_entries_are_settled(entries)) return BSM_OK;
    BSM_TRY(bsm_entries_add_variations(entries, leader));
    for (int i = first; i < entries->count; i++) wave->members[wave->count++] = &entries->all[i];
    return BSM_OK;
}
