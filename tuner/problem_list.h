// Lists of problems, and the drafts in which flags, CSV rows and Lua tables collect a problem's fields.
#ifndef BSM_PROBLEM_LIST_H
#define BSM_PROBLEM_LIST_H

#include "problem/problem.h"

enum { BSM_PROBLEMS_MAX = 100000 };

// Finished problems in the order in which they were first added. A zeroed list is empty.
typedef struct {
    bsm_problem *problems;
    int count;
    void *texts;       // a search tree, to find repeats
    bool omits_rivals; // the parts of a layer's second design, which it can do without
} bsm_problem_list;

// A problem that the list already holds is not added again. A layer is added as its parts.
bsm_status bsm_problem_list_add(bsm_problem_list *list, const bsm_problem *problem);
void bsm_problem_list_free(bsm_problem_list *list);

// A zeroed draft is empty.
typedef struct {
    bsm_problem problem;
    bool has_side[3];  // m, n and k: zero is a valid size, so it cannot stand for a missing one
    bool has_a_scales; // whose default is another with --model
    bool has_load;     // whose default is another in moe
} bsm_draft;

bsm_status bsm_draft_set(bsm_draft *draft, const char *name, const char *value);
bsm_status bsm_draft_finish(const bsm_draft *draft, bsm_problem *problem);

// Whether bsm_draft_set knows this name.
bool bsm_is_problem_field(const char *name);

// The option of this name, or NULL.
const bsm_problem_option *bsm_find_problem_option(const char *name);
bool bsm_option_is_flag(const bsm_problem_option *option);

#endif
