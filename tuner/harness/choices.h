// The tokens' experts in a workload: made up, sorted and routed on the host, apart from the kernels that it checks.
#ifndef BSM_CHOICES_H
#define BSM_CHOICES_H

#include "verify.h"

// Fills a workload's ids, map, positions or row_tokens. Unless it is to be timed, some ids name no expert and some
// repeat.
bsm_status bsm_make_up_choices(bsm_workload *w);

int64_t bsm_group_of_choice(const bsm_workload *w, int64_t choice); // -1 if it has none

// For a problem that sorts: writes the images of its three lists. Any `choices` gets each sorted row's choice, or -1.
bsm_status bsm_expect_sorted(const bsm_workload *w, const bsm_array *routing, const bsm_array *positions,
                             const bsm_array *row_tokens, void *choices);

// For route: writes what is expected of the weights, and checks the ids.
bsm_status bsm_expect_routed(const bsm_workload *w, bsm_expected *weights);
bsm_status bsm_verify_routed(const bsm_workload *w, bsm_check_result *check);

#endif
