#include "problem.h"

#include "numbers.h"

#include <inttypes.h>
#include <string.h>

static const char *const op_names[BSM_OP_END] = {
    [BSM_OP_SCALED_MM] = "scaled_mm", [BSM_OP_MM] = "mm", [BSM_OP_ADDMM] = "addmm", [BSM_OP_BMM] = "bmm"};
static const char *const output_names[] = {[BSM_OUT_BF16] = "bf16", [BSM_OUT_FP16] = "fp16", [BSM_OUT_FP32] = "fp32"};
static const char *const layout_names[] = {[BSM_ROW_MAJOR] = "row", [BSM_COLUMN_MAJOR] = "column"};
static const char *const bias_names[] = {
    [BSM_BIAS_NONE] = "none", [BSM_BIAS_VECTOR] = "vector", [BSM_BIAS_MATRIX] = "matrix"};

#define OPTION(field, help, max, choices)                                                                              \
    { #field, help, offsetof(bsm_problem, field), sizeof((bsm_problem){0}.field), max, choices }
#define CHOICE(field, help, names) OPTION(field, help, BSM_COUNT(names) - 1, names)
#define FLAG(field, help) OPTION(field, help, 1, NULL)

const bsm_problem_option bsm_problem_options[] = {
    CHOICE(out, "the type of D and C (default: fp16 for fp16 operands, else bf16)", output_names),
    OPTION(groups, "the batch size of bmm", BSM_DIMENSION_MAX, NULL),
    CHOICE(a_layout, "how A[M, K] lies in memory", layout_names),
    CHOICE(b_layout, "how B[N, K] lies in memory", layout_names),
    CHOICE(a_scales, "how A's block scales lie in memory", layout_names),
    CHOICE(b_scales, "how B's block scales lie in memory", layout_names),
    CHOICE(bias, "what is added to the product (default: a vector for addmm)", bias_names),
    FLAG(fast_accum, "keep FP8 sums in the tensor cores' short accumulator"),
    FLAG(unaligned_ab, "A and B need not be aligned to 16 bytes"),
    FLAG(unaligned_d, "D need not be aligned to 16 bytes"),
    FLAG(constant_b, "the previous kernel never writes B"),
    OPTION(sm_limit, "use at most this many SMs", 1024, NULL),
};
const int bsm_problem_option_count = BSM_COUNT(bsm_problem_options);

int64_t bsm_problem_get(const bsm_problem *problem, const bsm_problem_option *option) {
    const void *field = (const char *)problem + option->offset;
    return option->bytes == sizeof(int64_t) ? *(const int64_t *)field : *(const int32_t *)field;
}

static bsm_status set_option(bsm_problem *problem, const bsm_problem_option *option, const char *text) {
    int64_t value = 0;
    if (option->choices) {
        int choice = 0;
        BSM_TRY(bsm_parse_choice(option->name, text, option->choices, (int)option->max + 1, &choice));
        value = choice;
    } else {
        BSM_TRY(bsm_parse_integers(option->name, text, 1, 0, option->max, &value));
    }
    void *field = (char *)problem + option->offset;
    if (option->bytes == sizeof(int64_t))
        *(int64_t *)field = value;
    else
        *(int32_t *)field = (int32_t)value;
    return BSM_OK;
}

static bsm_status set_op(bsm_problem *problem, const char *text) {
    int op = 0;
    BSM_TRY(bsm_parse_choice("op", text, op_names, BSM_COUNT(op_names), &op));
    problem->op = (bsm_op)op;
    return BSM_OK;
}

static bsm_status set_dtype(bsm_problem *problem, const char *text) {
    const char *colon = strchr(text, ':');
    bsm_line first = {0};
    bsm_line_add(&first, "%.*s", (int)strcspn(text, ":"), text);
    int a = 0, b = 0;
    BSM_TRY(bsm_parse_choice("dtype", first.text, bsm_format_names, BSM_FORMAT_END, &a));
    BSM_TRY(bsm_parse_choice("dtype", colon ? colon + 1 : text, bsm_format_names, BSM_FORMAT_END, &b));
    problem->a = (bsm_format)a;
    problem->b = (bsm_format)b;
    return BSM_OK;
}

static bsm_status set_shape(bsm_problem *problem, const char *text) {
    int64_t sizes[3];
    BSM_TRY(bsm_parse_integers("shape", text, 3, 0, BSM_DIMENSION_MAX, sizes));
    problem->m = sizes[0];
    problem->n = sizes[1];
    problem->k = sizes[2];
    return BSM_OK;
}

bsm_status bsm_problem_set(bsm_problem *problem, const char *name, const char *value) {
    if (strcmp(name, "op") == 0) return set_op(problem, value);
    if (strcmp(name, "dtype") == 0) return set_dtype(problem, value);
    if (strcmp(name, "shape") == 0) return set_shape(problem, value);
    if (strcmp(name, "m") == 0) return bsm_parse_integers(name, value, 1, 0, BSM_DIMENSION_MAX, &problem->m);
    if (strcmp(name, "n") == 0) return bsm_parse_integers(name, value, 1, 0, BSM_DIMENSION_MAX, &problem->n);
    if (strcmp(name, "k") == 0) return bsm_parse_integers(name, value, 1, 0, BSM_DIMENSION_MAX, &problem->k);
    bsm_line known = {"op, dtype, shape, m, n, k"};
    for (int i = 0; i < bsm_problem_option_count; i++) {
        if (strcmp(name, bsm_problem_options[i].name) == 0) return set_option(problem, &bsm_problem_options[i], value);
        bsm_line_add(&known, ", %s", bsm_problem_options[i].name);
    }
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "a problem has no field '%.64s'; it has %s", name, known.text);
}

// ---- Defaults and checks

static bsm_status check_range(const char *name, int64_t value, int64_t min, int64_t max) {
    if (value >= min && value <= max) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "the problem's %s is %" PRId64 "; it runs from %" PRId64 " to %" PRId64, name,
                    value, min, max);
}

static bsm_status check_ranges(const bsm_problem *problem) {
    if (!problem->a) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the problem has no dtype: the format of a is not set");
    BSM_TRY(check_range("format a", problem->a, 1, BSM_FORMAT_END - 1));
    BSM_TRY(check_range("format b", problem->b, 0, BSM_FORMAT_END - 1));
    BSM_TRY(check_range("op", problem->op, 0, BSM_COUNT(op_names) - 1));
    BSM_TRY(check_range("m", problem->m, 0, BSM_DIMENSION_MAX));
    BSM_TRY(check_range("n", problem->n, 0, BSM_DIMENSION_MAX));
    BSM_TRY(check_range("k", problem->k, 0, BSM_DIMENSION_MAX));
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++)
        BSM_TRY(check_range(o->name, bsm_problem_get(problem, o), 0, o->max));
    return BSM_OK;
}

static void fill_defaults(bsm_problem *p) {
    p->size = sizeof *p;
    if (!p->b) p->b = p->a;
    if (!p->op) p->op = bsm_format_of(p->a)->scaled ? BSM_OP_SCALED_MM : p->groups > 1 ? BSM_OP_BMM : BSM_OP_MM;
    if (!p->groups) p->groups = 1;
    if (!p->out) p->out = p->a == BSM_FORMAT_FP16 ? BSM_OUT_FP16 : BSM_OUT_BF16;
    if (!p->bias) p->bias = p->op == BSM_OP_ADDMM ? BSM_BIAS_VECTOR : BSM_BIAS_NONE;

    // Two spellings of one problem must not get two keys.
    if (p->a == BSM_FORMAT_FP8_BLOCK || p->a == BSM_FORMAT_FP8_1X128)
        p->a = p->b == BSM_FORMAT_FP8_1X128 ? BSM_FORMAT_FP8_1X128 : BSM_FORMAT_FP8_BLOCK;
    if (bsm_format_of(p->a)->block_k == BSM_WHOLE) p->a_scales = BSM_ROW_MAJOR;
    if (bsm_format_of(p->b)->block_k == BSM_WHOLE) p->b_scales = BSM_ROW_MAJOR;
}

static const char *contradiction(const bsm_problem *p) {
    const bsm_format_info *a = bsm_format_of(p->a), *b = bsm_format_of(p->b);
    const bool scaled = p->op == BSM_OP_SCALED_MM;
    if (scaled && !(a->scaled && b->scaled)) return "scaled_mm needs a dtype with scales on both sides";
    if (!scaled && (a->scaled || b->scaled)) return "a dtype with scales needs the op scaled_mm";
    if (!scaled && p->a != p->b) return "16-bit operands must have the same dtype";
    if (a->block_k != b->block_k) return "block scales on one side of the dtype need block scales on the other";
    if (scaled && (p->a_layout || p->b_layout)) return "FP8 operands must be row-major (a_layout, b_layout)";
    if (p->groups > 1 && p->op != BSM_OP_BMM) return "only bmm has groups";
    if (p->fast_accum && (!scaled || a->block_k)) return "fast_accum is for FP8 with tensor or row scales";
    if (p->op == BSM_OP_ADDMM) return p->bias == BSM_BIAS_NONE ? "addmm needs a bias" : NULL;
    if (p->bias == BSM_BIAS_MATRIX) return "only addmm takes bias=matrix";
    if (p->bias == BSM_BIAS_VECTOR && !scaled) return "only addmm and scaled_mm take a bias";
    return NULL;
}

// Keeps every offset inside 64 bits, and every count of tiles inside 31.
static bsm_status check_size(const bsm_problem *p) {
    const double m = (double)p->m, n = (double)p->n, k = (double)p->k, groups = (double)p->groups;
    if (groups * BSM_MAX(m * n, BSM_MAX(m, n) * k) <= 0x1p38 && groups * (m / 8 + 1) * (n / 16 + 1) < 0x1p31)
        return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is too large: a tensor, padded to 8x16, may have 2^38 elements",
                    bsm_problem_text(p).text);
}

bsm_status bsm_problem_finish(bsm_problem *problem) {
    BSM_TRY(check_ranges(problem));
    fill_defaults(problem);
    const char *reason = contradiction(problem);
    if (reason) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: %s", bsm_problem_text(problem).text, reason);
    return check_size(problem);
}

// ---- Text

bsm_status bsm_problem_parse(const char *text, bsm_problem *problem) {
    bsm_line storage;
    char *words[BSM_WORDS_MAX];
    int count = 0;
    BSM_TRY(bsm_split_words("problem", text, &storage, words, &count));
    if (count < 3)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "problem '%s' is not of the form 'OP DTYPE MxNxK [name=value ...]'", text);
    *problem = (bsm_problem){0};
    BSM_TRY(set_op(problem, words[0]));
    BSM_TRY(set_dtype(problem, words[1]));
    BSM_TRY(set_shape(problem, words[2]));
    for (int i = 3; i < count; i++) {
        const char *value = NULL;
        BSM_TRY(bsm_split_assignment("problem", words[i], &value));
        BSM_TRY(bsm_problem_set(problem, words[i], value));
    }
    return bsm_problem_finish(problem);
}

const char *bsm_op_name(bsm_op op) { return op_names[op]; }

bsm_line bsm_problem_dtype(const bsm_problem *problem) {
    bsm_line line = {0};
    bsm_line_add(&line, "%s", bsm_format_names[problem->a]);
    if (problem->b != problem->a) bsm_line_add(&line, ":%s", bsm_format_names[problem->b]);
    return line;
}

static bsm_line text_with_m(const bsm_problem *problem, const char *m) {
    static const bsm_problem unspoken = {.groups = 1, .bias = BSM_BIAS_NONE};
    bsm_line line = {0};
    bsm_line_add(&line, "%s %s %sx%" PRId64 "x%" PRId64, op_names[problem->op], bsm_problem_dtype(problem).text, m,
                 problem->n, problem->k);
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++) {
        const int64_t value = bsm_problem_get(problem, o);
        if (value == bsm_problem_get(&unspoken, o)) continue;
        if (o->choices)
            bsm_line_add(&line, " %s=%s", o->name, o->choices[value]);
        else
            bsm_line_add(&line, " %s=%" PRId64, o->name, value);
    }
    return line;
}

bsm_line bsm_problem_text(const bsm_problem *problem) {
    bsm_line m = {0};
    bsm_line_add(&m, "%" PRId64, problem->m);
    return text_with_m(problem, m.text);
}

bsm_line bsm_problem_key(const bsm_problem *problem) { return text_with_m(problem, "M"); }

// ---- What follows from a problem

bsm_type bsm_output_type(const bsm_problem *problem) {
    return problem->out == BSM_OUT_FP32 ? BSM_FP32 : problem->out == BSM_OUT_FP16 ? BSM_FP16 : BSM_BF16;
}

bsm_operand_info bsm_operand_of(const bsm_problem *problem, bsm_side side) {
    const bool is_a = side == BSM_SIDE_A;
    const bsm_format_info *format = bsm_format_of(is_a ? problem->a : problem->b);
    return (bsm_operand_info){
        .name = is_a ? "a" : "b",
        .rows = is_a ? problem->m : problem->n,
        .element = format->element,
        .layout = is_a ? problem->a_layout : problem->b_layout,
        .scale_layout = is_a ? problem->a_scales : problem->b_scales,
        .scaled = format->scaled,
        .block_rows = format->block_rows[side],
        .block_k = format->block_k,
    };
}

double bsm_problem_flops(const bsm_problem *p) {
    return 2.0 * (double)p->groups * (double)p->m * (double)p->n * (double)p->k;
}

double bsm_problem_bytes(const bsm_problem *p) {
    const int64_t addends = p->bias == BSM_BIAS_MATRIX ? p->m : p->bias == BSM_BIAS_VECTOR;
    int64_t bytes = (p->m + addends) * p->n * bsm_type_of(bsm_output_type(p))->bytes;
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const bsm_operand_info x = bsm_operand_of(p, side);
        bytes += x.rows * p->k * bsm_type_of(x.element)->bytes;
        if (x.scaled) bytes += bsm_block_count(x.rows, x.block_rows) * bsm_block_count(p->k, x.block_k) * 4;
    }
    return (double)p->groups * (double)bytes;
}
