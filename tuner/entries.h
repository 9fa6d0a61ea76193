// The candidates of one tuning, with what is known of each, and their rows in the cache.
#ifndef BSM_ENTRIES_H
#define BSM_ENTRIES_H

#include "compile_pool.h"
#include "harness/statistics.h"
#include "search/space.h"

enum {
    BSM_SEEDS_MAX = 3,      // the stored winners for this M, and for the next on either side
    BSM_VARIATIONS_MAX = 6, // of the leader
};

typedef enum { BSM_UNTRIED, BSM_PASSED, BSM_FAILED } bsm_entry_state;

typedef struct bsm_entry {
    bsm_kernel kernel;
    bsm_line config;
    bsm_cubin_key key;
    bsm_build *build;
    bsm_entry_state state;
    bsm_blame blame;   // of a failure
    bool is_neighbour; // the winner at a neighbouring M
    bool is_built;     // its cubin was at hand when the last wave was chosen
    bsm_timing timing;
    double rank_us;   // its time, corrected for the card's speed at that moment. Never stored or shown.
    int64_t recorded; // when the cache got its result; 0 for a result of this run

    const struct bsm_entry *varies; // the entry of which it is a variation, or NULL
} bsm_entry;

typedef struct {
    bsm_store *store; // NULL records nothing
    const bsm_device *device;
    bsm_problem problem;
    bsm_method method; // stored times of another method are passed over
    bsm_entry *all;
    int count;
    int listed;           // the first entries, which come from the space
    bsm_entry *incumbent; // the stored winner, or NULL
    bsm_timing incumbent_timing;
    int64_t incumbent_recorded; // 0 if the incumbent is stale
} bsm_entries;

// Takes the space's kernels in order, and the stored winner too if the space lacks it. The caller frees `all`.
bsm_status bsm_entries_create(bsm_store *store, const bsm_device *device, const bsm_space *space, bsm_entries *entries);

// Marks the winners of the nearest M below and above, and adds those that the space lacks.
bsm_status bsm_entries_add_neighbours(bsm_entries *entries);

// Adds the leader's variations that are new here and share its cubin, at the end of `all`. Call it at most once.
bsm_status bsm_entries_add_variations(bsm_entries *entries, const bsm_entry *leader);

// Marks the entries for which the cache has a result that counts here: one from their present source, and by this
// method or under this toolchain.
bsm_status bsm_entries_resume(bsm_entries *entries);

// True if the stored winner was chosen by this method, after every result here had come in.
bool bsm_entries_are_settled(const bsm_entries *entries);

// Stores the cubin too if the file lacks it, as after a prune or a replacement during the search.
bsm_status bsm_record_winner(const bsm_entries *entries, const bsm_entry *entry, const bsm_cubin *cubin);

// Commits the measurements of those that have passed, all at once.
bsm_status bsm_record_measurements(const bsm_entries *entries, bsm_entry *const *members, int count);

// Marks the entry as failed, and stores that. A failure from the worker must be one that bsm_worker_ask() confirmed.
bsm_status bsm_record_failure(const bsm_entries *entries, bsm_entry *entry, const char *stage, const char *reason);

#endif
