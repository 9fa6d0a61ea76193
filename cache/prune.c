// Removing what this version has no use for.
#include "results.h"

// clang-format off

// A winner that is out of date keeps its measurements, from which retuning takes its candidates.
static const char OUTDATED_EVIDENCE[] =
    "DELETE FROM failures WHERE NOT " IS_CURRENT("failures") ";"
    "DELETE FROM measurements WHERE NOT " IS_CURRENT("measurements") " AND NOT EXISTS"
        " (SELECT 1 FROM winners WHERE " SAME_PLACE("winners", "measurements") " AND NOT " IS_CURRENT("winners") ")";

static const char ALL_EVIDENCE[] = "DELETE FROM failures; DELETE FROM measurements";

static const char UNUSABLE_WINNERS[] = "DELETE FROM winners WHERE " KEY_TODAY("winners") " IS NULL";

// A stale winner keeps two cubins: the one that an older runtime loads, and the one that this version does.
static const char IDLE_CUBINS[] =
    "DELETE FROM cubins WHERE key NOT IN"
        " (SELECT cubin_key FROM winners UNION SELECT " KEY_TODAY("winners") " FROM winners)";

// clang-format on

static bool shrink(bsm_store *store) {
    if (!bsm_store_follow_file(store, true)) return false;
    const int code = sqlite3_exec(store->db, "VACUUM", NULL, NULL, NULL);
    if (code == SQLITE_FULL) return bsm_store_fail(store->path, "was pruned, but the disk is too full to shrink it");
    return code == SQLITE_OK || bsm_store_fail_with(store, code);
}

bool bsm_store_prune(bsm_store *store, const bsm_prune_options *options, bsm_store_summary *left) {
    if (!bsm_store_begin(store)) return false;
    const bool pruned = bsm_sql_define_functions(store, options->key_today) &&
                        bsm_sql_script(store, UNUSABLE_WINNERS) &&
                        bsm_sql_script(store, options->winners_only ? ALL_EVIDENCE : OUTDATED_EVIDENCE) &&
                        bsm_sql_script(store, IDLE_CUBINS) && bsm_store_summarize(store, left);
    if (!pruned || options->dry_run) {
        bsm_sql_abandon(store);
        return pruned;
    }
    return bsm_store_commit(store) && shrink(store) && bsm_store_summarize(store, left);
}
