// Which kernel serves which M. This needs no GPU, so the CLI can explain what the runtime would do.
#ifndef BSM_LOOKUP_H
#define BSM_LOOKUP_H

#include "blocksmith.h"
#include "search/family.h"
#include "store.h"

// One kernel and the run of M that it serves.
typedef struct {
    int64_t first_m, last_m;
    int64_t tuned_m;
    bsm_origin origin; // BSM_ORIGIN_EXACT holds at tuned_m alone: ask bsm_origin_at
    double time_us;    // 0 if unmeasured or stale
    bool stale;        // the templates have changed since it was stored
    char card[96];     // where it was tuned
    int choices_seen;  // of the cost model's shortlist
    bsm_kernel kernel;
    bsm_cubin_key key;
} bsm_dispatch_entry;

// Entries that cover a range of M, in order and without gaps.
typedef struct {
    bsm_dispatch_entry *entries; // from malloc
    int count;
} bsm_dispatch_table;

typedef struct {
    bsm_store *const *stores; // an earlier one hides a later one's winner for the same M
    int store_count;
    const bsm_device *device;
    bsm_origin last_origin;
    bool stored_cubins_only; // pass over winners whose cubin is missing, stale or damaged
} bsm_lookup;

// Covers every M from problem->m to max_m.
bsm_status bsm_look_up(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m, bsm_dispatch_table *table);

// Gives the entry the cost model's best kernel that it has not seen and that can be loaded.
bsm_status bsm_take_next_choice(const bsm_lookup *lookup, bsm_problem problem, bsm_dispatch_entry *entry);

// The entry that serves `m`, or -1.
int bsm_dispatch_find(const bsm_dispatch_table *table, int64_t m);

bsm_origin bsm_origin_at(const bsm_dispatch_entry *entry, int64_t m);
double bsm_distance_to(const bsm_dispatch_entry *entry, int64_t m); // the ratio of `m` and tuned_m, from 1 up
const char *bsm_origin_name(bsm_origin origin);

// The key under which a kernel's cubin is stored.
bsm_status bsm_kernel_key(const bsm_kernel *kernel, bsm_cubin_key *key);

bsm_status bsm_compile_kernel(const bsm_kernel *kernel, bsm_cubin *cubin);

// Searches the stores in order. Leaves cubin->image NULL if none has it.
bsm_status bsm_find_cubin(const bsm_lookup *lookup, bsm_cubin_key key, bsm_cubin *cubin);

// Turns a store's false into a status with its message.
bsm_status bsm_store_status(bool succeeded);

#endif
