// What lookup.c and winners.c share.
#ifndef BSM_LOOKUP_INTERNAL_H
#define BSM_LOOKUP_INTERNAL_H

#include "lookup.h"

static inline void bsm_lock_stores(const bsm_lookup *lookup) {
    if (lookup->lock) pthread_mutex_lock(lookup->lock);
}

static inline void bsm_unlock_stores(const bsm_lookup *lookup) {
    if (lookup->lock) pthread_mutex_unlock(lookup->lock);
}

bsm_status bsm_dispatch_append(bsm_dispatch_table *table, const bsm_dispatch_entry *entry);

typedef enum { BSM_AVAILABLE, BSM_REJECTED, BSM_NOT_COMPILED } bsm_availability;

// Whether the look-up may choose this kernel. `key` is set unless the kernel is rejected.
bsm_status bsm_availability_of(const bsm_lookup *lookup, const bsm_kernel *kernel, bsm_cubin_key *key,
                               bsm_availability *availability);

// Fills an empty table with the usable winners of the earliest look-up step that has any: one for each tuned M, in
// order, and with no ranges yet. They include all that can serve an M from problem->m to max_m.
// `lacks_cubins` is set if a winner was skipped only because its cubin is not stored.
bsm_status bsm_find_winners(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m,
                            bsm_dispatch_table *winners, bool *lacks_cubins);

#endif
