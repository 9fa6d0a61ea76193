// Which candidates a pruned search times: first a wave of scouts, each of another kind, then a wave of those that the
// scouts' times make most promising.
#ifndef BSM_WAVES_H
#define BSM_WAVES_H

#include "entries.h"

enum {
    BSM_SEARCH_REACH = 512, // of a larger space, only so many of the best estimates count
    BSM_SEARCH_QUOTA = 32,
    BSM_SCOUTS = 16,
    BSM_WAVE_MAX = BSM_SEARCH_QUOTA + BSM_SEEDS_MAX,
};

typedef struct {
    bsm_entry *members[BSM_WAVE_MAX];
    int count;
} bsm_wave;

// It follows from the entries' states alone, so a search resumes where it stopped. It is empty once the search is over.
bsm_wave bsm_next_wave(const bsm_entries *entries);

#endif
