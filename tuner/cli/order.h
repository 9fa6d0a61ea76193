// The orders in which `tune` takes a list of problems, other than the given one.
#ifndef BSM_ORDER_H
#define BSM_ORDER_H

#include "problem_list.h"

// Wherever a time budget runs out, each layer then has winners spread over its range of M.
bsm_status bsm_order_coarse_to_fine(const bsm_problem_list *problems, bsm_problem_list *ordered);

// Conversions need few compiles, so they keep the card busy while the cores compile the first GEMMs.
bsm_status bsm_order_conversions_first(const bsm_problem_list *problems, bsm_problem_list *ordered);

#endif
