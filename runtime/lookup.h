// Which kernel serves which M. This needs no GPU, so the CLI can explain what the runtime would do.
#ifndef BSM_LOOKUP_H
#define BSM_LOOKUP_H

#include "blocksmith.h"
#include "search/space.h"
#include "store.h"

#include <pthread.h>

// One kernel and the range of M that it serves.
typedef struct {
    int64_t first_m, last_m;
    int64_t tuned_m;
    bsm_origin origin; // BSM_ORIGIN_EXACT holds at tuned_m alone: see bsm_origin_at
    double time_us;    // 0 if unmeasured or stale
    bool stale;        // the kernel's source has changed since the winner was stored
    char card[96];     // where it was tuned
    bsm_kernel kernel;
    bsm_cubin_key key;
} bsm_dispatch_entry;

// Entries that cover a range of M, in order and without gaps.
typedef struct {
    bsm_dispatch_entry *entries; // from malloc
    int count;
} bsm_dispatch_table;

typedef struct {
    bsm_store *const *stores; // an earlier store hides a later one's winner for the same M
    int store_count;
    const bsm_device *device;
    bsm_origin last_origin;
    bool stored_cubins_only; // skip kernels whose cubin is missing, stale or damaged
    bsm_space rejected;      // kernels to skip, because they failed to compile, load or fit
    int unfit_cluster_size;  // 0, or the least size of cluster that the card has had no room for
    pthread_mutex_t *lock;   // held around each use of a store, or NULL if no other thread uses them
} bsm_lookup;

// Covers every M from problem->m to max_m. It reads the winners in that range and the nearest one on each side, so a
// layer's other winners cost nothing.
bsm_status bsm_look_up(const bsm_lookup *lookup, const bsm_problem *problem, int64_t max_m, bsm_dispatch_table *table);

// The index of the entry that serves `m`, or -1.
int bsm_dispatch_find(const bsm_dispatch_table *table, int64_t m);

bsm_origin bsm_origin_at(const bsm_dispatch_entry *entry, int64_t m);
double bsm_distance_to(const bsm_dispatch_entry *entry, int64_t m); // the ratio of `m` and tuned_m, from 1 up
const char *bsm_origin_name(bsm_origin origin);

bool bsm_same_config(const bsm_kernel *a, const bsm_kernel *b);

// The key under which a kernel's cubin is stored.
bsm_status bsm_kernel_key(const bsm_kernel *kernel, bsm_cubin_key *key);

bsm_status bsm_compile_kernel(const bsm_kernel *kernel, bsm_cubin *cubin);

// Searches the stores in order. Leaves cubin->image NULL if none has it.
bsm_status bsm_find_cubin(const bsm_lookup *lookup, bsm_cubin_key key, bsm_cubin *cubin);

// Turns a store's false into a status with its message.
bsm_status bsm_store_status(bool succeeded);

#endif
