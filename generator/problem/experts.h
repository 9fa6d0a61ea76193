// The problems that know each token's experts: route, sort, combine, a quantize that sorts by expert, and the GEMMs
// that gather their rows or need no sort.
#ifndef BSM_EXPERTS_H
#define BSM_EXPERTS_H

#include "problem/problem.h"

// A choice is one of a token's experts. Sorting gives each a row of its own.
enum { BSM_CHOICES_MAX = 1 << 20 };

static inline int bsm_choices_per_token(const bsm_problem *problem) { return problem->top_k + problem->shared_expert; }

static inline bool bsm_dispatches(const bsm_problem *problem) {
    return problem->op == BSM_OP_QUANTIZE && problem->top_k;
}

static inline bool bsm_sorts(const bsm_problem *problem) {
    return problem->op == BSM_OP_SORT || bsm_dispatches(problem);
}

// The conversions that quantize nothing.
static inline bool bsm_serves_experts(const bsm_problem *problem) {
    return problem->op == BSM_OP_ROUTE || problem->op == BSM_OP_SORT || problem->op == BSM_OP_COMBINE;
}

static inline bool bsm_has_expert_weights(const bsm_problem *problem) {
    return problem->top_k && problem->op != BSM_OP_EXPERT_UP && (!bsm_sorts(problem) || problem->weigh_input);
}

static inline bool bsm_reads_ids(const bsm_problem *problem) { return bsm_op_of(problem->op)->reads_ids; }

// Of a token's choices, those that are expected to name an expert of this rank.
double bsm_local_choices(const bsm_problem *problem);

// The rule that a problem breaks as one of the two GEMMs, or NULL.
const char *bsm_against_reading_ids(const bsm_problem *problem);

// The rule that a GEMM or a layer breaks by gathering its rows, or NULL.
const char *bsm_against_gathering(const bsm_problem *problem);

// The rule that a problem of any op breaks by its options about experts, or NULL.
const char *bsm_against_expert_options(const bsm_problem *problem);

// The part of bsm_problem_finish that only route, sort and combine need.
bsm_status bsm_experts_finish(bsm_problem *problem);

#endif
