// How --budget spreads its time over a list of problems.
#ifndef BSM_BUDGET_H
#define BSM_BUDGET_H

#include "problem_list.h"

// Lists the problems so that, wherever the time runs out, each layer has winners spread over its range of M.
bsm_status bsm_order_coarse_to_fine(const bsm_problem_list *problems, bsm_problem_list *ordered);

// The share of one of the problems that are left. Time that one does not use goes to the later ones.
double bsm_share_of_budget(double seconds_left, int problems_left, int workers);

#endif
