// Problems: their fields, their checks and their one canonical text, which is the cache's key:
//     scaled_mm fp8-block 16x4096x7168 out=bf16 a_scales=column
// An option at its default is left out, so a new option never changes an old key.
#ifndef BSM_PROBLEM_H
#define BSM_PROBLEM_H

#include "base/text.h"
#include "problem/format.h"

#define BSM_DIMENSION_MAX ((int64_t)1 << 30)
enum { BSM_EXPERTS_MAX = 1024, BSM_TOP_K_MAX = 16 };
enum { BSM_GROUPS_MAX = 4096, BSM_HISTOGRAM_MAX = sizeof((bsm_histogram){0}.loads) };

// The fields after op, dtype and shape. Parsing, printing, the CLI and Lua all read this list.
typedef struct {
    const char *name;
    const char *help;
    size_t offset;
    int bytes;
    int64_t max;                // values run from 0; a field with no choices and a max of 1 is a flag
    const char *const *choices; // a name for each value (NULL for a value with none), or NULL for a number
} bsm_problem_option;

extern const bsm_problem_option bsm_problem_options[];
extern const int bsm_problem_option_count;

bool bsm_option_is_list(const bsm_problem_option *option); // its number is then its length

int64_t bsm_problem_get(const bsm_problem *problem, const bsm_problem_option *option);
bool bsm_option_is_set(const bsm_problem *problem, const bsm_problem_option *option); // to other than its default
bsm_line bsm_problem_value(const bsm_problem *problem, const bsm_problem_option *option);

// Sets one field from text. `name` is op, dtype, shape (MxNxK), m, n, k or an option's name.
bsm_status bsm_problem_set(bsm_problem *problem, const char *name, const char *value);

// Call this before finishing a problem whose load was given. An even load is zero, which a moe takes for its default of
// random, so there it becomes a histogram of one run.
void bsm_keep_given_load(bsm_problem *problem);

// Fills in the defaults, and refuses what is out of range or contradictory. With no op, the dtype decides it.
// Everything else in the project takes finished problems.
bsm_status bsm_problem_finish(bsm_problem *problem);

// Refuses a problem for breaking this rule, unless that is NULL.
bsm_status bsm_check_rule(const bsm_problem *problem, const char *rule);

// Refuses any option that is set but is not among these names, which end with NULL.
bsm_status bsm_check_options(const bsm_problem *problem, const char *const *allowed);

// Reads the canonical text, with the options in any order, and finishes the problem.
bsm_status bsm_problem_parse(const char *text, bsm_problem *problem);

bsm_line bsm_problem_text(const bsm_problem *problem);
bsm_line bsm_problem_key(const bsm_problem *problem); // the text with a literal M: what all M of a layer share
bsm_line bsm_problem_dtype(const bsm_problem *problem);

// How an op divides its work into groups.
typedef enum { BSM_UNGROUPED, BSM_BATCH, BSM_CONTIGUOUS, BSM_MASKED, BSM_OFFSETS, BSM_GROUPING_COUNT } bsm_grouping;

typedef struct {
    const char *name;
    bsm_grouping grouping;
    bool is_routed;     // the device reads its groups from bsm_operands.routing
    bool reads_ids;     // a GEMM in which each of a token's choices is one row with an expert of its own
    bool is_conversion; // one kernel that is not a GEMM
    bool is_layer;      // several problems, which layer.h lists
} bsm_op_info;

enum { BSM_OP_END = BSM_OP_SORT + 1, BSM_ROUNDING_END = BSM_ROUND_TORCHAO_CUDA + 1 };
enum { BSM_ACTIVATION_END = BSM_ACTIVATION_GELU_TANH + 1 };
const bsm_op_info *bsm_op_of(bsm_op op);
const char *bsm_op_name(bsm_op op);
const char *bsm_activation_name(bsm_activation activation);
const char *bsm_scoring_name(bsm_scoring scoring);
const char *bsm_rounding_name(bsm_rounding rounding);

bool bsm_is_grouped(const bsm_problem *problem);
bool bsm_is_conversion(const bsm_problem *problem);
bool bsm_is_layer(const bsm_problem *problem);
bool bsm_needs_groups(const bsm_problem *problem); // they then have no default, so its text names even one
bool bsm_is_empty(const bsm_problem *problem);     // so that it needs no kernel

// Both count only the rows and groups that the expected load reaches.
double bsm_problem_flops(const bsm_problem *problem);
double bsm_problem_bytes(const bsm_problem *problem); // with each operand read once and the output written once

bsm_type bsm_wide_type(bsm_data_type name);
bsm_type bsm_output_type(const bsm_problem *problem);
int64_t bsm_output_columns(const bsm_problem *problem);

// The type of a format's scales in this problem.
bsm_type bsm_scale_type(const bsm_problem *problem, bsm_format format);

// The 16-bit type to which a kernel decodes operands that its tensor cores do not take, and what it must then multiply
// alpha by.
bsm_type bsm_decoded_type(const bsm_problem *problem);
float bsm_decoding_factor(const bsm_problem *problem);

// Whether the problem's error bound is that of the FP8 tensor cores. If not, all sums must be in fp32.
bool bsm_may_sum_in_fp8(const bsm_problem *problem);

// Whether B's fp32 block scales, and any of A, are promised to be powers of two.
static inline bool bsm_has_pow2_scales(const bsm_problem *problem) {
    return problem->pow2_scales && bsm_format_of(problem->b)->scaling == BSM_PER_BLOCK;
}

// The scales of one operand that are left for the epilogue: none, one for the tensor, or one for each row.
bsm_scaling bsm_epilogue_scaling(const bsm_problem *problem, bsm_side side);

// One operand of a problem, so that code is written once for A and B.
typedef struct {
    const char *name;
    bsm_type element, scale;
    bsm_layout layout, scale_layout;
    bsm_scaling scaling;
    bool scaled, microscaled;
    int block_rows, block_k;
} bsm_operand_info;

bsm_operand_info bsm_operand_of(const bsm_problem *problem, bsm_side side);

#endif
