// How results lie in statements, for the files of this folder that read or write them.
#ifndef BSM_RESULTS_H
#define BSM_RESULTS_H

#include "store_internal.h"

// Every statement about a result numbers its columns, from 0, and its parameters, from 1, in this order.
enum {
    PROBLEM,
    ARCH,
    CARD,
    M,
    CONFIG,
    CUBIN_KEY,
    RECORDED,
    TIME_US,
    SPREAD_US,
    ROUNDS,
    TIMING,
    STAGE,
    REASON,
    TOOLCHAIN,
    REPEATS
};

#define SHARED_COLUMNS "problem, arch, card, m, config, cubin_key, recorded"
#define TIMED_COLUMNS SHARED_COLUMNS ", time_us, spread_us, rounds, timing"
#define TIMED_VALUES " (" TIMED_COLUMNS ") VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)"
#define FAILED_VALUES                                                                                                  \
    " (" SHARED_COLUMNS ", stage, reason, toolchain, repeats) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?12, ?13, ?14, ?15)"
#define SAME_PROBLEM "problem = ?1 AND arch = ?2 AND m = ?4"

// Whether two named rows are about one problem on one kind of card.
#define SAME_PLACE(a, b)                                                                                               \
    "(" a ".problem, " a ".arch, " a ".card, " a ".m) = (" b ".problem, " b ".arch, " b ".card, " b ".m)"

bsm_statement bsm_statement_about(const bsm_result *result, const char *sql);

// BSM_METHOD_COUNT for a name that is none of bsm_method_names.
bsm_method bsm_method_named(const char *name);

// Why this result cannot stand in this table, or NULL.
const char *bsm_result_flaw(bsm_result_table table, const bsm_result *result);

// "winner", "measurement" or "failure".
const char *bsm_result_noun(bsm_result_table table);

// Adds a flawless result, with its date, to the merge that has begun.
bool bsm_merge_result(bsm_store *store, bsm_result_table table, const bsm_result *result);

#endif
