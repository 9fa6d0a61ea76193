// Which candidates a pruned search times: first a wave of scouts, each of another kind, then a wave of those that the
// scouts' times give a chance to win, and last the variations of the fastest.
#ifndef BSM_WAVES_H
#define BSM_WAVES_H

#include "entries.h"

enum {
    BSM_SEARCH_REACH = 512, // of a larger space, only so many of the best estimates count
    BSM_SEARCH_QUOTA = 24,
    BSM_SCOUTS = 13,
    BSM_WAVE_MAX = BSM_SEARCH_QUOTA + BSM_SEEDS_MAX,
};

// Writes their places in the space, and returns their number. They follow from the space alone, so they can be compiled
// long before their turn.
int bsm_choose_scouts(const bsm_space *space, int scouts[BSM_SCOUTS]);

typedef struct {
    bsm_entry *members[BSM_WAVE_MAX];
    int count;
} bsm_wave;

// It follows from the entries' states, so a search resumes where it stopped. It is empty once the search is over.
bsm_wave bsm_next_wave(const bsm_entries *entries, const bsm_space *space);

// Adds the leader's variations to the entries. There are none for a long problem, where they gain less than the noise.
bsm_status bsm_last_wave(bsm_entries *entries, bsm_wave *wave);

#endif
