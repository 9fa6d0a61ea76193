#include "waves.h"

#include "base/numbers.h"

#include <math.h>
#include <string.h>

// A candidate that needs no compiling goes first, unless another promises this much more.
static const double COMPILE_HANDICAP = 1.01;

static bool is_taken(const bsm_wave *wave, const bsm_entry *entry) {
    for (int i = 0; i < wave->count; i++)
        if (wave->members[i] == entry) return true;
    return entry->state != BSM_UNTRIED;
}

// Every main loop gets a scout first. Then every kind gets one before any gets two.
static double scouting_order(const bsm_entries *entries, const bsm_wave *wave, const bsm_entry *entry) {
    int alike = 0;
    bool has_new_mainloop = true;
    for (const bsm_entry *other = entries->all; other < entries->all + entries->count; other++) {
        if (!is_taken(wave, other)) continue;
        alike += bsm_are_alike(&other->kernel, &entry->kernel);
        has_new_mainloop &= strcmp(other->kernel.mainloop, entry->kernel.mainloop) != 0;
    }
    return has_new_mainloop ? -1 : alike;
}

// The cost model errs alike for kernels of one kind. For a kind with no time, its mean error stands in.
static double forecast(const bsm_entries *entries, const bsm_wave *wave, const bsm_entry *entry) {
    (void)wave;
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

typedef double scoring(const bsm_entries *entries, const bsm_wave *wave, const bsm_entry *entry);

// The lowest score wins, and among equals the best estimate.
static bsm_entry *best_by(scoring *score_of, const bsm_entries *entries, const bsm_wave *wave) {
    bsm_entry *best = NULL;
    double best_score = 0;
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->listed; entry++) {
        if (is_taken(wave, entry)) continue;
        const double score = score_of(entries, wave, entry);
        if (best && score >= best_score) continue;
        best = entry;
        best_score = score;
    }
    return best;
}

bsm_wave bsm_next_wave(const bsm_entries *entries) {
    int tried = 0;
    bool any_passed = false;
    for (int i = 0; i < entries->count; i++) {
        tried += i < entries->listed && entries->all[i].state != BSM_UNTRIED;
        any_passed |= entries->all[i].state == BSM_PASSED;
    }
    const int quota = BSM_MIN(any_passed ? BSM_SEARCH_QUOTA : tried + BSM_SCOUTS, entries->listed);

    bsm_wave wave = {0};
    for (bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++)
        if (entry->state == BSM_UNTRIED && (entry == entries->incumbent || (entry->is_neighbour && tried < quota)))
            wave.members[wave.count++] = entry;
    const bool scouting = tried < BSM_SCOUTS || !any_passed;
    const int goal = scouting && any_passed ? BSM_MIN(BSM_SCOUTS, quota) : quota;
    for (bsm_entry *next; tried < goal && (next = best_by(scouting ? scouting_order : forecast, entries, &wave));
         tried++)
        wave.members[wave.count++] = next;
    return wave;
}
