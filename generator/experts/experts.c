#include "experts/experts.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "search/isa.h"
#include "search/prelude.h"

#include <math.h>

enum { THREADS, ISA, THREAD_COLUMNS = 8, BLOCKS_MAX = 1 << 30 };

static const bsm_param each[] = {{"threads", "of a block", THREADS, 1, 32, BSM_SORT_THREADS, NULL}, BSM_ISA_PARAM(ISA)};
static const bsm_param *const params[] = {&each[0], &each[1], NULL};

void bsm_write_choices(const bsm_problem *problem, bsm_buffer *source) {
    bsm_write_int(source, "TOP_K", problem->top_k);
    if (problem->op != BSM_OP_COMBINE) bsm_write_bool(source, "WIDE_IDS", problem->wide_ids);
    if (problem->op == BSM_OP_ROUTE) return;
    bsm_write_int(source, "CHOICES", bsm_choices_per_token(problem));
    bsm_write_bool(source, "WEIGHS_INPUT", problem->weigh_input);
    if (problem->op != BSM_OP_COMBINE) bsm_write_bool(source, "HAS_MAP", problem->experts);
}

bsm_choices bsm_choices_of(const bsm_problem *problem, const bsm_checked_operands *operands) {
    const bsm_view *views = operands->views;
    return (bsm_choices){.ids = views[BSM_EXPERT_IDS],
                         .weights = views[BSM_EXPERT_WEIGHTS],
                         .positions = views[BSM_POSITIONS],
                         .map = views[BSM_EXPERT_MAP].data,
                         .ends = views[BSM_ROUTING].data,
                         .row_tokens = views[BSM_ROW_TOKENS].data,
                         .tokens = (unsigned)operands->given->m,
                         .groups = (unsigned)problem->groups,
                         .experts = (unsigned)problem->experts,
                         .scale = operands->routed_scale};
}

static const struct {
    const char *template_name;
    int fewest_threads, most_threads; // the levels offer each doubling between them
    int registers;
} of_op[BSM_OP_END] = {
    [BSM_OP_ROUTE] = {"experts/route.cu", 32, 256, 255},
    [BSM_OP_SORT] = {"experts/sort.cu", 512, BSM_SORT_THREADS, 64},
    [BSM_OP_COMBINE] = {"experts/combine.cu", 32, 256, 255},
};

static void enumerate(bsm_enumeration *e) {
    const bsm_op op = e->problem->op;
    bsm_config config = bsm_config_of(e->family);
    bsm_kernel kernel;
    int *threads = config.values[THREADS];
    for (*threads = of_op[op].fewest_threads; *threads <= of_op[op].most_threads; *threads *= 2)
        bsm_offer(e, &config, (bsm_level){0}, &kernel);
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_op op = kernel->problem.op;
    BSM_TRY(bsm_settle_isa(kernel->config.values[ISA], device));
    kernel->threads = bsm_settle(kernel, THREADS, 128);
    if (kernel->threads % 32 || kernel->threads > of_op[op].most_threads)
        return BSM_REFUSE("threads must be a multiple of 32, up to %d", of_op[op].most_threads);
    kernel->template_name = of_op[op].template_name;
    kernel->registers = of_op[op].registers;
    if (op == BSM_OP_SORT) kernel->shared_bytes = 8 * ((int)kernel->problem.groups + 1);
    return BSM_OK;
}

static int64_t tiles_across(const bsm_kernel *kernel) {
    return bsm_ceil_div(BSM_MAX(kernel->problem.k, 1), (int64_t)THREAD_COLUMNS * kernel->threads);
}

static int64_t tiles_of(const bsm_kernel *kernel, int64_t tokens) {
    if (kernel->problem.op == BSM_OP_SORT)
        return bsm_ceil_div(tokens * bsm_choices_per_token(&kernel->problem), kernel->threads);
    return kernel->problem.op == BSM_OP_ROUTE ? bsm_ceil_div(tokens, kernel->threads / 32)
                                              : tokens * tiles_across(kernel);
}

// Few tokens want small blocks on many SMs, and many tokens few blocks to start.
static double estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    if (kernel->problem.op == BSM_OP_SORT) // each block counts all the choices, and then its warps take turns
        return 1.5 + 2e-4 * (double)(kernel->problem.m * bsm_choices_per_token(&kernel->problem)) +
               0.005 * kernel->threads;
    const double blocks_per_sm = ceil((double)tiles_of(kernel, kernel->problem.m) / device->sm_count);
    return 2 + bsm_problem_bytes(&kernel->problem) / device->memory_bytes_per_us +
           blocks_per_sm * (0.01 + 1e-4 * kernel->threads);
}

static bool is_dependent(const bsm_kernel *kernel) { return kernel->config.values[ISA][0] == BSM_ISA_SM90; }

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *p = &kernel->problem;
    bsm_write_include(source, "types.cuh");
    if (!is_dependent(kernel)) bsm_write_isa(BSM_ISA_SM89, source); // neither converts FP8
    bsm_write_int(source, "THREADS", kernel->threads);
    bsm_write_choices(p, source);
    if (p->op == BSM_OP_SORT) return;
    if (p->op == BSM_OP_COMBINE) {
        bsm_write_named(source, "Type ROW_TYPE", bsm_type_name(bsm_output_type(p)));
        bsm_write_bool(source, "UNCOMBINED", p->uncombined);
        bsm_write_bool(source, "CONSTANT_CHOICES", p->constant_b);
        return;
    }
    bsm_write_named(source, "Type LOGIT_TYPE", bsm_type_name(bsm_unquantized_type(p)));
    bsm_write_int(source, "EXPERTS", (int)p->k);
    bsm_write_int(source, "EXPERT_GROUPS", BSM_MAX(p->expert_groups, 1));
    bsm_write_int(source, "TOP_GROUPS", BSM_MAX(p->top_groups, 1));
    bsm_write_bool(source, "HAS_BIAS", p->bias == BSM_BIAS_VECTOR);
    bsm_write_bool(source, "RENORMALIZE", p->renormalize);
    bsm_buffer_add(source, "#define SCORE %s\n", bsm_scoring_name(p->scoring));
}

static void plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks, bsm_plan *plan) {
    (void)resident_blocks;
    const bsm_problem *problem = &kernel->problem;
    const int64_t tiles = tiles_of(kernel, operands->given->m);
    bsm_launch_plan *launch = &plan->main;
    launch->args.experts = (bsm_experts_args){.choices = bsm_choices_of(problem, operands),
                                              .a = operands->views[BSM_A],
                                              .d = operands->views[BSM_D],
                                              .bias = operands->views[BSM_C].data,
                                              .columns = (unsigned)problem->k,
                                              .tiles = (unsigned)tiles,
                                              .tiles_across = bsm_divisor_of(tiles_across(kernel))};
    launch->blocks = (unsigned)BSM_MIN(tiles, problem->sm_limit ? problem->sm_limit : BLOCKS_MAX);
    launch->map_count = 0;
    launch->dependent = is_dependent(kernel);
}

#define FAMILY(family, op, text)                                                                                       \
    const bsm_family bsm_##family = {.name = #family,                                                                  \
                                     .summary = (text),                                                                \
                                     .function_name = #family,                                                         \
                                     .conversion = (op),                                                               \
                                     .params = params,                                                                 \
                                     .enumerate = enumerate,                                                           \
                                     .resolve = resolve,                                                               \
                                     .estimate_us = estimate_us,                                                       \
                                     .write_prelude = write_prelude,                                                   \
                                     .plan = plan}

FAMILY(route, BSM_OP_ROUTE, "a warp scores a token's experts, and picks the best");
FAMILY(sort, BSM_OP_SORT, "orders the tokens' choices by expert");
FAMILY(combine, BSM_OP_COMBINE, "adds up each token's rows from its experts");
