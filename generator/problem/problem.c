#include "problem/problem.h"

#include "base/numbers.h"
#include "problem/packing.h"

#include <inttypes.h>
#include <string.h>

static const bsm_op_info ops[BSM_OP_END] = {
    [BSM_OP_SCALED_MM] = {.name = "scaled_mm"},
    [BSM_OP_MM] = {.name = "mm"},
    [BSM_OP_ADDMM] = {.name = "addmm"},
    [BSM_OP_BMM] = {"bmm", .grouping = BSM_BATCH},
    [BSM_OP_GROUPED_CONTIGUOUS] = {"grouped_contiguous", .grouping = BSM_CONTIGUOUS, .is_routed = true},
    [BSM_OP_GROUPED_MASKED] = {"grouped_masked", .grouping = BSM_MASKED, .is_routed = true},
    [BSM_OP_GROUPED_OFFSETS] = {"grouped_offsets", .grouping = BSM_OFFSETS, .is_routed = true},
    [BSM_OP_QUANTIZE] = {"quantize", .is_conversion = true},
    [BSM_OP_DEQUANTIZE] = {"dequantize", .is_conversion = true},
    [BSM_OP_CONVERT_SCALES] = {"convert_scales", .is_conversion = true},
    [BSM_OP_PACK] = {"pack", .is_conversion = true},
    [BSM_OP_UNPACK] = {"unpack", .is_conversion = true},
    [BSM_OP_MLP] = {"mlp", .is_layer = true},
    [BSM_OP_MOE] = {"moe", .is_layer = true},
    [BSM_OP_ROUTE] = {"route", .is_conversion = true},
    [BSM_OP_COMBINE] = {"combine", .is_conversion = true},
    [BSM_OP_EXPERT_UP] = {"expert_up", .reads_ids = true},
    [BSM_OP_EXPERT_DOWN] = {"expert_down", .reads_ids = true},
    [BSM_OP_SORT] = {"sort", .is_conversion = true},
};

static const char *const output_names[] = {
    [BSM_TYPE_BF16] = "bf16", [BSM_TYPE_FP16] = "fp16", [BSM_TYPE_FP32] = "fp32"};
static const char *const d_layout_names[] = {[BSM_ROW_MAJOR] = "row", [BSM_SHUFFLED] = "shuffled"};
static const char *const layout_names[] = {
    [BSM_ROW_MAJOR] = "row", [BSM_COLUMN_MAJOR] = "column", [BSM_SHUFFLED] = "shuffled"};
static const char *const b_layout_names[] = {
    [BSM_ROW_MAJOR] = "row", [BSM_COLUMN_MAJOR] = "column", [BSM_SHUFFLED] = "shuffled", [BSM_PACKED] = "packed"};
static const char *const scale_layout_names[] = {
    [BSM_ROW_MAJOR] = "row", [BSM_COLUMN_MAJOR] = "column", [BSM_TILED_128X4] = "128x4", [BSM_TILED_8X4] = "8x4"};
static const char *const bias_names[] = {
    [BSM_BIAS_NONE] = "none", [BSM_BIAS_VECTOR] = "vector", [BSM_BIAS_MATRIX] = "matrix"};
// Each is also the name of a function in templates/epilogue/activations.cuh, and of its reference in the harness.
static const char *const activation_names[BSM_ACTIVATION_END] = {
    [BSM_ACTIVATION_NONE] = "none", [BSM_ACTIVATION_RELU] = "relu", [BSM_ACTIVATION_RELU2] = "relu2",
    [BSM_ACTIVATION_SILU] = "silu", [BSM_ACTIVATION_GELU] = "gelu", [BSM_ACTIVATION_GELU_TANH] = "gelu_tanh"};
static const char *const gate_names[] = {
    [BSM_GATE_NONE] = "none", [BSM_GATE_HALVES] = "halves", [BSM_GATE_INTERLEAVED] = "interleaved"};
static const char *const norm_names[] = {[BSM_NORM_NONE] = "none", [BSM_NORM_RMS] = "rms", [BSM_NORM_GEMMA] = "gemma"};
static const char *const cut_names[] = {[BSM_CUT_M] = "m", [BSM_CUT_N] = "n", [BSM_CUT_K] = "k"};
static const char *const load_names[] = {
    [BSM_LOAD_EVEN] = "even", [BSM_LOAD_RAMP] = "ramp", [BSM_LOAD_SKEWED] = "skewed", [BSM_LOAD_RANDOM] = "random"};
// Each is also the name of a function in templates/experts/route.cu.
static const char *const scoring_names[] = {[BSM_SCORING_SOFTMAX] = "softmax",
                                            [BSM_SCORING_SIGMOID] = "sigmoid",
                                            [BSM_SCORING_SQRT_SOFTPLUS] = "sqrt_softplus"};
static const char *const design_names[] = {[BSM_DESIGN_FASTEST] = "fastest",
                                           [BSM_DESIGN_SORTED] = "sorted",
                                           [BSM_DESIGN_UNSORTED] = "unsorted",
                                           [BSM_DESIGN_GATHERED] = "gathered"};
static const char *const rounding_names[BSM_ROUNDING_END] = {
    [BSM_ROUND_RECIPROCAL] = "reciprocal",
    [BSM_ROUND_DIVIDE] = "divide",
    [BSM_ROUND_VLLM] = "vllm",
    [BSM_ROUND_SGLANG] = "sglang",
    [BSM_ROUND_DEEPGEMM] = "deepgemm",
    [BSM_ROUND_DEEPSEEK] = "deepseek",
    [BSM_ROUND_FLASHINFER] = "flashinfer",
    [BSM_ROUND_INDUCTOR] = "inductor",
    [BSM_ROUND_FLOOR] = "floor",
    [BSM_ROUND_CEIL] = "ceil",
    [BSM_ROUND_EVEN] = "even",
    [BSM_ROUND_RCEIL] = "rceil",
    [BSM_ROUND_TORCHAO] = "torchao",
    [BSM_ROUND_TORCHAO_CUDA] = "torchao_cuda",
};

#define OPTION(field, help, max, choices)                                                                              \
    { #field, help, offsetof(bsm_problem, field), sizeof((bsm_problem){0}.field), max, choices }
#define CHOICE(field, help, names) OPTION(field, help, BSM_COUNT(names) - 1, names)
#define FLAG(field, help) OPTION(field, help, 1, NULL)

const bsm_problem_option bsm_problem_options[] = {
    CHOICE(out, "the type of C, a residual, and a D that is not quantized (default: fp16 for fp16 operands, else bf16)",
           output_names),
    OPTION(groups, "the batch size of bmm, the groups of a grouped op, or this rank's experts in moe",
           BSM_DIMENSION_MAX, NULL),
    CHOICE(a_layout, "how A[M, K] lies in memory", layout_names),
    CHOICE(b_layout, "how B[N, K] lies in memory", b_layout_names),
    CHOICE(a_scales, "how A's block scales lie in memory", scale_layout_names),
    CHOICE(b_scales, "how B's block scales lie in memory", scale_layout_names),
    CHOICE(bias, "what is added to the product (default: a vector for addmm)", bias_names),
    FLAG(fast_accum, "keep FP8 sums in the tensor cores' short accumulator"),
    FLAG(unaligned_ab, "A and B need not be aligned to 16 bytes"),
    FLAG(unaligned_d, "D need not be aligned to 16 bytes"),
    FLAG(constant_b, "no kernel that may still be running writes B or the routing"),
    OPTION(sm_limit, "use at most this many SMs", 1024, NULL),
    OPTION(capacity, "grouped_masked: the rows that each group has room for", BSM_DIMENSION_MAX, NULL),
    OPTION(alignment, "grouped_contiguous: groups start on multiples of this (default: 128)", 1024, NULL),
    CHOICE(cut, "grouped_offsets: the side that is cut into groups", cut_names),
    CHOICE(load, "how work spreads over the groups, for tuning", load_names),
    OPTION(histogram, "in place of load: the relative loads of equal runs of groups, as in 60/4/1/0", BSM_HISTOGRAM_MAX,
           NULL),
    FLAG(batch_invariant, "a row's bits depend on neither M nor the other rows"),
    CHOICE(input, "quantize and route: the type of A (default: bf16)", output_names),
    CHOICE(d_layout, "conversions: the order of the quantized rows that are written", d_layout_names),
    CHOICE(d_scales, "how the scales that are written lie in memory", scale_layout_names),
    CHOICE(rounding, "whose formula to quantize by", rounding_names),
    FLAG(static_scale, "the scale of a quantized D's whole tensor is given"),
    FLAG(pow2_scales, "fp32 scales that are written become powers of two; a GEMM may rely on such block scales"),
    FLAG(inverse_global, "the global scale of a conversion, or of a GEMM's NVFP4 D, divides"),
    CHOICE(activation, "what the epilogue applies after the bias, or to a gate", activation_names),
    CHOICE(gate, "make activation(gate) * up of values that lie so along N, or along quantize's A[M, 2K]", gate_names),
    CHOICE(norm, "quantize and mlp: first normalize each row", norm_names),
    FLAG(residual, "add a residual: last in a GEMM, or before a norm, which writes out the sum"),
    FLAG(zero_points, "each INT4 scale has a zero point"),
    CHOICE(d_format, "the format to which a GEMM quantizes D", bsm_format_names),
    FLAG(clamp, "clamp a SiLU gate and its up, as gpt-oss and DeepSeek-V4 do"),
    OPTION(top_k, "the experts of each token", BSM_TOP_K_MAX, NULL),
    OPTION(experts, "moe: the experts of all ranks, which a map takes to this rank's", BSM_DIMENSION_MAX, NULL),
    FLAG(shared_expert, "moe: every token also takes the last expert"),
    FLAG(weigh_input, "moe: weights multiply the experts' inputs, not their outputs"),
    FLAG(uncombined, "moe: write a row for each of a token's experts, not their sum"),
    FLAG(wide_ids, "expert ids are int64"),
    CHOICE(scoring, "route: how logits become scores", scoring_names),
    FLAG(renormalize, "route: a token's weights add up to 1"),
    OPTION(expert_groups, "route: the experts fall into this many groups", 32, NULL),
    OPTION(top_groups, "route: a token chooses among its best so many groups", 32, NULL),
    CHOICE(design, "moe: how the tokens reach their experts", design_names),
    OPTION(gather, "grouped_offsets: A has a row for each so many of M, and row_tokens picks among them",
           BSM_TOP_K_MAX + 1, NULL),
};
const int bsm_problem_option_count = BSM_COUNT(bsm_problem_options);

bool bsm_option_is_list(const bsm_problem_option *option) { return option->bytes == sizeof(bsm_histogram); }

int64_t bsm_problem_get(const bsm_problem *problem, const bsm_problem_option *option) {
    if (bsm_option_is_list(option)) return problem->histogram.count;
    const void *field = (const char *)problem + option->offset;
    return option->bytes == sizeof(int64_t) ? *(const int64_t *)field : *(const int32_t *)field;
}

bool bsm_option_is_set(const bsm_problem *problem, const bsm_problem_option *option) {
    static const bsm_problem defaults = {.groups = 1, .bias = BSM_BIAS_NONE};
    if (option->offset == offsetof(bsm_problem, groups) && bsm_needs_groups(problem)) return true;
    return bsm_problem_get(problem, option) != bsm_problem_get(&defaults, option);
}

bsm_line bsm_problem_value(const bsm_problem *problem, const bsm_problem_option *option) {
    const int64_t value = bsm_problem_get(problem, option);
    if (option->choices) return bsm_line_of("%s", option->choices[value] ? option->choices[value] : "");
    if (!bsm_option_is_list(option)) return bsm_line_of("%" PRId64, value);
    bsm_line line = {0};
    for (int i = 0; i < value; i++) bsm_line_add(&line, "%s%d", i ? "/" : "", problem->histogram.loads[i]);
    return line;
}

static bsm_status set_histogram(bsm_histogram *histogram, const char *text) {
    *histogram = (bsm_histogram){0};
    for (const char *at = text; *at; at += *at == '/' && at[1]) {
        if (histogram->count == BSM_HISTOGRAM_MAX)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "histogram '%.64s' has more than %d loads", text, BSM_HISTOGRAM_MAX);
        const bsm_line number = bsm_line_of("%.*s", (int)strcspn(at, "/"), at);
        int64_t load = 0;
        BSM_TRY(bsm_parse_integers("a histogram's load", number.text, 1, 0, UINT8_MAX, &load));
        histogram->loads[histogram->count++] = (uint8_t)load;
        at += strcspn(at, "/");
    }
    return BSM_OK;
}

static bsm_status set_option(bsm_problem *problem, const bsm_problem_option *option, const char *text) {
    if (bsm_option_is_list(option)) return set_histogram(&problem->histogram, text);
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
    const char *names[BSM_OP_END];
    for (int i = 0; i < BSM_OP_END; i++) names[i] = ops[i].name;
    int op = 0;
    BSM_TRY(bsm_parse_choice("op", text, names, BSM_OP_END, &op));
    problem->op = (bsm_op)op;
    return BSM_OK;
}

static bsm_status set_dtype(bsm_problem *problem, const char *text) {
    const char *colon = strchr(text, ':');
    const bsm_line first = bsm_line_of("%.*s", (int)strcspn(text, ":"), text);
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

void bsm_keep_given_load(bsm_problem *problem) {
    if (problem->op == BSM_OP_MOE && problem->load == BSM_LOAD_EVEN && !problem->histogram.count)
        problem->histogram = (bsm_histogram){.count = 1, .loads = {1}};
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
    bool has_load = false;
    for (int i = 3; i < count; i++) {
        const char *value = NULL;
        BSM_TRY(bsm_split_assignment("problem", words[i], &value));
        BSM_TRY(bsm_problem_set(problem, words[i], value));
        has_load |= strcmp(words[i], "load") == 0;
    }
    if (has_load) bsm_keep_given_load(problem);
    return bsm_problem_finish(problem);
}

const bsm_op_info *bsm_op_of(bsm_op op) { return &ops[op]; }
const char *bsm_op_name(bsm_op op) { return ops[op].name; }
const char *bsm_activation_name(bsm_activation activation) { return activation_names[activation]; }
const char *bsm_scoring_name(bsm_scoring scoring) { return scoring_names[scoring]; }
const char *bsm_rounding_name(bsm_rounding rounding) { return rounding_names[rounding]; }

bsm_line bsm_problem_dtype(const bsm_problem *problem) {
    bsm_line line = bsm_line_of("%s", bsm_format_names[problem->a]);
    if (problem->b != problem->a) bsm_line_add(&line, ":%s", bsm_format_names[problem->b]);
    return line;
}

static bsm_line text_with_m(const bsm_problem *problem, const char *m) {
    bsm_line line = bsm_line_of("%s %s %sx%" PRId64 "x%" PRId64, bsm_op_name(problem->op),
                                bsm_problem_dtype(problem).text, m, problem->n, problem->k);
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++) {
        if (bsm_option_is_set(problem, o)) bsm_line_add(&line, " %s=%s", o->name, bsm_problem_value(problem, o).text);
    }
    return line;
}

bsm_line bsm_problem_text(const bsm_problem *problem) {
    return text_with_m(problem, bsm_line_of("%" PRId64, problem->m).text);
}

bsm_line bsm_problem_key(const bsm_problem *problem) { return text_with_m(problem, "M"); }

// ---- What follows from a problem

bsm_type bsm_wide_type(bsm_data_type name) {
    static const bsm_type types[] = {[BSM_TYPE_DEFAULT] = BSM_BF16,
                                     [BSM_TYPE_BF16] = BSM_BF16,
                                     [BSM_TYPE_FP16] = BSM_FP16,
                                     [BSM_TYPE_FP32] = BSM_FP32};
    _Static_assert(BSM_COUNT(types) == BSM_COUNT(output_names), "each named type needs a row here");
    return types[name];
}

bsm_type bsm_output_type(const bsm_problem *problem) { return bsm_wide_type(problem->out); }

int64_t bsm_output_columns(const bsm_problem *problem) {
    if (problem->op == BSM_OP_ROUTE) return problem->top_k;
    return bsm_is_conversion(problem) || bsm_is_layer(problem) ? problem->k
           : problem->gate                                     ? problem->n / 2
                                                               : problem->n;
}

bsm_type bsm_scale_type(const bsm_problem *problem, bsm_format format) {
    if (!bsm_is_int4(format)) return bsm_format_of(format)->scale;
    if (!bsm_format_of(problem->a)->scaled) return bsm_format_of(problem->a)->element;
    return problem->input == BSM_TYPE_FP16 || problem->out == BSM_TYPE_FP16 ? BSM_FP16 : BSM_BF16;
}

// fp16 decodes faster, so it is chosen where the values fit and A is not bf16 already.
bsm_type bsm_decoded_type(const bsm_problem *problem) {
    return bsm_format_of(problem->b)->needs_bf16_range || problem->a == BSM_FORMAT_BF16 ? BSM_BF16 : BSM_FP16;
}

// templates/packed/to_16_bits.cuh has the reason for the 64.
float bsm_decoding_factor(const bsm_problem *problem) {
    const bool is_int4_or_mxfp4 = bsm_is_int4(problem->b) || problem->b == BSM_FORMAT_MXFP4;
    if (problem->a == BSM_FORMAT_BF16 && bsm_is_packed(problem) && is_int4_or_mxfp4) return 64;
    return (float)(1 << (bsm_format_of(problem->a)->decoding_shift + bsm_format_of(problem->b)->decoding_shift));
}

bool bsm_may_sum_in_fp8(const bsm_problem *problem) {
    return bsm_format_of(problem->a)->fits_fp8 && bsm_format_of(problem->b)->fits_fp8;
}

bsm_operand_info bsm_operand_of(const bsm_problem *problem, bsm_side side) {
    const bool is_a = side == BSM_SIDE_A;
    const bsm_format_info *format = bsm_format_of(is_a ? problem->a : problem->b);
    return (bsm_operand_info){
        .name = is_a ? "a" : "b",
        .element = format->element,
        .layout = is_a ? problem->a_layout : problem->b_layout,
        .scale_layout = is_a ? problem->a_scales : problem->b_scales,
        .scaled = format->scaled,
        .microscaled = format->scaling == BSM_MICROSCALED,
        .scaling = format->scaling,
        .scale = bsm_scale_type(problem, is_a ? problem->a : problem->b),
        .block_rows = format->block_rows[side],
        .block_k = format->block_k,
    };
}

// The scales of an empty K stand for no data, so they may hold NaN or infinity, and the result must still be zero.
bsm_scaling bsm_epilogue_scaling(const bsm_problem *problem, bsm_side side) {
    const bsm_format_info *format = bsm_format_of(side == BSM_SIDE_A ? problem->a : problem->b);
    if (problem->k == 0) return BSM_UNSCALED;
    if (side == BSM_SIDE_B && format->has_global_scale) return BSM_PER_ROW;
    return format->scaling == BSM_PER_TENSOR || format->scaling == BSM_PER_ROW ? format->scaling : BSM_UNSCALED;
}

bool bsm_is_grouped(const bsm_problem *problem) { return ops[problem->op].is_routed; }
bool bsm_is_conversion(const bsm_problem *problem) { return ops[problem->op].is_conversion; }
bool bsm_is_layer(const bsm_problem *problem) { return ops[problem->op].is_layer; }
bool bsm_needs_groups(const bsm_problem *problem) { return problem->op == BSM_OP_MOE && problem->experts; }

// The M of grouped_masked is only a hint.
bool bsm_is_empty(const bsm_problem *problem) {
    return (problem->m == 0 && !problem->capacity) || (bsm_output_columns(problem) == 0 && problem->op != BSM_OP_SORT);
}
