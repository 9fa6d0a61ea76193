// Merging. Of the rows that share a key, the greatest in a total order stays, so neither order nor repeats matter.
// The card is part of every key, and the method ranks before the time, so only times that were taken alike meet.
#include "results.h"

// clang-format off

// Merit comes first in a rank. The other columns follow, so that only equal rows tie.
#define IS_SERVING(r) r ".timing = 'serving'"
#define WINNER_RANK(r)                                                                                                 \
    IS_SERVING(r) ", -" r ".time_us, " r ".rounds, -" r ".spread_us, " r ".recorded, " r ".config, " r ".cubin_key"
#define MEASUREMENT_RANK(r)                                                                                            \
    IS_SERVING(r) ", " r ".rounds, -" r ".time_us, -" r ".spread_us, " r ".recorded, " r ".cubin_key"
#define FAILURE_RANK(r)                                                                                                \
    BLAMES_KERNEL(r) ", " r ".recorded, " r ".stage, " r ".reason, " r ".toolchain, " r ".repeats, " r ".cubin_key"

// A current row beats a stale one whatever their ranks. Asking is slow, and needless for two rows of one source.
#define IF_IT_OUTRANKS(table, RANK)                                                                                    \
    " WHERE CASE WHEN (excluded.config, excluded.cubin_key) = (" table ".config, " table ".cubin_key)"                 \
    " THEN (" RANK("excluded") ") > (" RANK(table) ")"                                                                 \
    " ELSE (" IS_CURRENT("excluded") ", " RANK("excluded") ") > (" IS_CURRENT(table) ", " RANK(table) ") END"

#define TAKE_SOURCE " DO UPDATE SET cubin_key = excluded.cubin_key, recorded = excluded.recorded"
#define TAKE_TIME TAKE_SOURCE ", time_us = excluded.time_us, spread_us = excluded.spread_us,"                          \
    " rounds = excluded.rounds, timing = excluded.timing"
#define TAKE_CAUSE TAKE_SOURCE ", stage = excluded.stage, reason = excluded.reason,"                                   \
    " toolchain = excluded.toolchain, repeats = excluded.repeats"

// Winners wait in a table of their own until every failure is in, since a failure may bar one.
static const char BEGIN[] = "CREATE TEMP TABLE nominees AS SELECT " TIMED_COLUMNS " FROM winners LIMIT 0";

static const char *const ADMIT[] = {
    [BSM_WINNERS] = "INSERT INTO nominees" TIMED_VALUES,
    [BSM_MEASUREMENTS] =
        "INSERT INTO measurements" TIMED_VALUES " ON CONFLICT (problem, arch, card, m, config)" TAKE_TIME
        IF_IT_OUTRANKS("measurements", MEASUREMENT_RANK),
    [BSM_FAILURES] =
        "INSERT INTO failures" FAILED_VALUES " ON CONFLICT (problem, arch, card, m, config)" TAKE_CAUSE
        IF_IT_OUTRANKS("failures", FAILURE_RANK),
};

#define HAS_RIVAL(table, rivals, condition)                                                                            \
    " EXISTS (SELECT 1 FROM " rivals " AS rival WHERE " SAME_PLACE("rival", table)                                     \
    " AND rival.config = " table ".config AND " condition ")"
#define HAS_FAILED(table)                                                                                              \
    HAS_RIVAL(table, "failures", BLAMES_KERNEL("rival") " AND rival.cubin_key = " table ".cubin_key")
#define RIVAL_IS_AS_CURRENT(table) IS_CURRENT("rival") " >= " IS_CURRENT(table)

// A kernel that was at fault on one machine is not trusted for having passed on another. Any other failure gives way
// to a measurement.
static const char SETTLE[] =
    "DELETE FROM measurements WHERE"
        HAS_RIVAL("measurements", "failures", BLAMES_KERNEL("rival") " AND " RIVAL_IS_AS_CURRENT("measurements")) ";"
    "DELETE FROM failures WHERE" HAS_RIVAL("failures", "measurements", RIVAL_IS_AS_CURRENT("failures")) ";"
    "DELETE FROM winners WHERE" HAS_FAILED("winners") ";"
    "INSERT INTO winners (" TIMED_COLUMNS ") SELECT * FROM nominees WHERE NOT" HAS_FAILED("nominees")
        " ON CONFLICT (problem, arch, card, m)" TAKE_TIME ", config = excluded.config"
        IF_IT_OUTRANKS("winners", WINNER_RANK) ";"
    "DROP TABLE nominees";

// clang-format on

bool bsm_merge_begin(bsm_store *store, bsm_key_today *key_today) {
    if (!bsm_store_begin(store) || !bsm_schema_upgrade(store)) return false;
    return (bsm_sql_define_functions(store, key_today) && bsm_sql_script(store, BEGIN)) || bsm_sql_abandon(store);
}

bool bsm_merge_result(bsm_store *store, bsm_result_table table, const bsm_result *result) {
    const bsm_statement admit = bsm_statement_about(result, ADMIT[table]);
    return bsm_sql_run(store, &admit);
}

typedef struct {
    bsm_store *store;
    bsm_result_table table;
    bool succeeded;
} table_merge;

static void merge_visited(void *context, const bsm_result *result) {
    table_merge *merge = context;
    merge->succeeded = merge->succeeded && bsm_merge_result(merge->store, merge->table, result);
}

static bool merge_table(bsm_store *store, bsm_store *from, bsm_result_table table) {
    table_merge merge = {store, table, true};
    return bsm_store_visit(from, table, (bsm_result_filter){.m = -1}, merge_visited, &merge) && merge.succeeded;
}

bool bsm_merge_store(bsm_store *store, bsm_store *from, int64_t *damaged_cubins) {
    const bool merged = bsm_store_begin_reading(from) && merge_table(store, from, BSM_WINNERS) &&
                        merge_table(store, from, BSM_MEASUREMENTS) && merge_table(store, from, BSM_FAILURES) &&
                        bsm_cubins_merge(store, from, damaged_cubins);
    bsm_sql_abandon(from);
    return merged || bsm_sql_abandon(store);
}

bool bsm_merge_commit(bsm_store *store) {
    return bsm_sql_script(store, SETTLE) ? bsm_store_commit(store) : bsm_sql_abandon(store);
}
