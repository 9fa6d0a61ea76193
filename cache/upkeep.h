// Work on whole caches: merging, text export and import, and pruning. Each change happens whole or not at all.
#ifndef BSM_UPKEEP_H
#define BSM_UPKEEP_H

#include "store.h"

#include <stdio.h>

// Gives the key that a result's source has in this version, from its problem, m, arch and config. False if this version
// does not accept them. The store cannot tell by itself, since it knows them as text only.
typedef bool bsm_key_today(const bsm_result *result, bsm_cubin_key *key);

// ---- Merging: begin, add any number of stores and texts, commit. A step that fails rolls back all of them.
// The outcome depends neither on the order of the steps nor on repeats. docs/cache.md has the rules.

bool bsm_merge_begin(bsm_store *store, bsm_key_today *key_today);

// `from` is another file. Its damaged cubins are left behind, and their number is added to `damaged_cubins`.
bool bsm_merge_store(bsm_store *store, bsm_store *from, int64_t *damaged_cubins);

// Reads what bsm_store_export wrote. Errors call the text `name`. With a NULL store, the text is only checked.
bool bsm_merge_text(bsm_store *store, FILE *text, const char *name);

bool bsm_merge_commit(bsm_store *store);

// ---- Export

// Writes every result, and no cubin. Equal caches give equal texts. The caller checks `text` for errors.
bool bsm_store_export(bsm_store *store, FILE *text);

// ---- Pruning

typedef struct {
    bsm_key_today *key_today;
    bool winners_only; // remove every measurement and failure
    bool dry_run;      // only count
} bsm_prune_options;

// Removes what this version has no use for, and shrinks the file. `left` counts what stays.
bool bsm_store_prune(bsm_store *store, const bsm_prune_options *options, bsm_store_summary *left);

#endif
