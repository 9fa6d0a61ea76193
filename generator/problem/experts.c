#include "problem/experts.h"

#include "problem/packing.h"

#include <math.h>

// ---- Each of these gives the rule that a problem breaks, or NULL.

const char *bsm_against_expert_options(const bsm_problem *p) {
    const bool needs_top_k = p->op == BSM_OP_MOE || bsm_serves_experts(p) || bsm_reads_ids(p);
    if (p->design && p->op != BSM_OP_MOE) return "only moe has a design";
    if (p->gather && p->op != BSM_OP_GROUPED_OFFSETS) return "only grouped_offsets can gather";
    if (p->op != BSM_OP_ROUTE && (p->scoring || p->renormalize || p->expert_groups || p->top_groups))
        return "only route takes scoring, renormalize, expert_groups and top_groups";
    if (!p->top_k)
        return needs_top_k || p->experts || p->shared_expert || p->weigh_input || p->uncombined || p->wide_ids
                   ? "experts need a top_k"
                   : NULL;
    if (!needs_top_k && p->op != BSM_OP_QUANTIZE) return "only moe, its parts and route take a top_k";
    if (p->groups - p->shared_expert > BSM_EXPERTS_MAX) return "a rank may have 1024 experts beside a shared one";
    if (p->op == BSM_OP_MOE || p->op == BSM_OP_ROUTE) return NULL;
    return p->m * bsm_choices_per_token(p) > BSM_CHOICES_MAX ? "the tokens may make 2^20 choices in all" : NULL;
}

static const char *against_route(const bsm_problem *p) {
    if (p->k > BSM_EXPERTS_MAX || p->k < p->top_k) return "K counts the experts, from top_k to 1024";
    if (p->bias == BSM_BIAS_MATRIX) return "the bias must be a vector";
    if (!p->expert_groups != !p->top_groups) return "expert_groups and top_groups go together";
    if (!p->expert_groups) return NULL;
    if (p->k % p->expert_groups || p->k < 2 * (int64_t)p->expert_groups)
        return "the experts must fall into equal groups of two or more";
    if (p->top_groups > p->expert_groups) return "top_groups exceeds expert_groups";
    return p->k / p->expert_groups * p->top_groups < p->top_k ? "the top groups hold fewer than top_k experts" : NULL;
}

static const char *against_combine(const bsm_problem *p) {
    if (bsm_output_type(p) != bsm_format_of(p->a)->element) return "combine writes the type that it reads";
    if (p->m * bsm_choices_per_token(p) * p->k > (int64_t)1 << 38) return "a tensor may have 2^38 elements";
    return p->k % 8 ? "combine needs a K that is a multiple of 8" : NULL;
}

const char *bsm_against_reading_ids(const bsm_problem *p) {
    if (p->weigh_input || p->uncombined || p->batch_invariant || p->residual || p->fast_accum)
        return "unsorted experts take none of weigh_input, uncombined, batch_invariant, residual and fast_accum";
    if (p->op == BSM_OP_EXPERT_DOWN && (p->activation || p->d_format))
        return "expert_down takes no activation and no d_format";
    return bsm_against_streaming(p);
}

const char *bsm_against_gathering(const bsm_problem *p) {
    if (p->weigh_input) return "gathered rows cannot be weighed";
    if (p->cut || p->a_layout || p->unaligned_ab) return "gathering needs cut=m, and an aligned A that is row-major";
    if (p->k * bsm_type_of(bsm_format_of(p->a)->element)->bits % 128) return "gathering needs rows of whole 16 bytes";
    return bsm_is_microscaled(p->b) && !bsm_is_packed(p) ? "gathering needs microscaled weights to be packed" : NULL;
}

double bsm_local_choices(const bsm_problem *p) {
    const double share = p->experts ? fmin(1, (double)(p->groups - p->shared_expert) / p->experts) : 1;
    return p->top_k * share + p->shared_expert;
}

bsm_status bsm_experts_finish(bsm_problem *p) {
    static const char *const of_route[] = {"input",       "bias",          "top_k",      "wide_ids", "scoring",
                                           "renormalize", "expert_groups", "top_groups", "sm_limit", NULL};
    static const char *const of_combine[] = {"out",        "top_k",      "shared_expert", "weigh_input",
                                             "uncombined", "constant_b", "sm_limit",      NULL};
    static const char *const of_sort[] = {"groups", "top_k", "experts", "shared_expert", "wide_ids", "sm_limit", NULL};
    const bool is_route = p->op == BSM_OP_ROUTE;
    p->batch_invariant = 0; // every such kernel is, so both spellings share a key
    if (p->n) return bsm_check_rule(p, "a conversion has no N; its shape is Mx0xK");
    if (p->b != p->a || bsm_format_of(p->a)->scaled) return bsm_check_rule(p, "its dtype is bf16 or fp16");
    if (p->op == BSM_OP_SORT) {
        p->a = p->b = BSM_FORMAT_BF16;
        return p->k ? bsm_check_rule(p, "the shape of sort is Mx0x0") : bsm_check_options(p, of_sort);
    }
    if (is_route && !p->input) p->input = p->a == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16;
    if (is_route) p->a = p->b = p->input == BSM_TYPE_FP16 ? BSM_FORMAT_FP16 : BSM_FORMAT_BF16;
    BSM_TRY(bsm_check_options(p, is_route ? of_route : of_combine));
    return bsm_check_rule(p, is_route ? against_route(p) : against_combine(p));
}
