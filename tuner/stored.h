// What a stored result, which is text, means to this version of blocksmith.
#ifndef BSM_STORED_H
#define BSM_STORED_H

#include "harness/statistics.h"
#include "search/family.h"
#include "upkeep.h"

// The problem's text with its M in place, whether or not this version accepts it.
bsm_line bsm_stored_problem_text(const bsm_result *result);
bsm_status bsm_stored_problem(const bsm_result *result, bsm_problem *problem);
bsm_status bsm_stored_kernel(const bsm_result *result, bsm_kernel *kernel);
bsm_key_today bsm_stored_key_today;

// The result's card, or "unmeasured".
const char *bsm_stored_card(const bsm_result *result);
bsm_timing bsm_stored_timing(const bsm_result *result);

typedef enum {
    BSM_CURRENT,  // this version builds the very source that the result is about
    BSM_STALE,    // it builds another
    BSM_UNUSABLE, // it does not accept the problem or the config
} bsm_stored_state;

bsm_stored_state bsm_state_of(const bsm_result *result);
const char *bsm_state_name(bsm_stored_state state);

// Whether both times were measured, and by the same method.
bool bsm_are_comparable(bsm_timing one, bsm_timing other);

// "slower", "faster" or, if noise and a card's drift between two runs could explain it, "same". NULL unless the two are
// comparable.
const char *bsm_time_verdict(bsm_timing before, bsm_timing after);

// Visits what is stored about a problem at its M, on this card or, if that is NULL, on any. A NULL store holds nothing.
bsm_status bsm_visit_results(bsm_store *store, bsm_result_table table, const bsm_problem *problem, const char *arch,
                             const char *card, bsm_result_visitor *visitor, void *context);

// Results that own their texts, in the order of bsm_store_visit. A zeroed list is empty.
typedef struct {
    bsm_result *all;
    size_t count;
    bool failed;
} bsm_results;

// Adds to the list. A NULL store holds nothing. The caller frees the list either way.
bsm_status bsm_results_load(bsm_store *store, bsm_result_table table, bsm_result_filter filter, bsm_results *results);
void bsm_results_free(bsm_results *results);

// Selects what is stored about this result's problem, M and card.
bsm_result_filter bsm_same_place(const bsm_result *result);

#endif
