#include "problem/layer.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/experts.h"
#include "problem/packing.h"

#include <math.h>

enum { PASS_CHOICES_MAX = 1 << 17, PASS_TOKENS_MIN = 256 };
enum { GATHERED_WIDTH_MAX = 1024, COPIED_ROWS_MAX = 2048, COPIED_ROWS_PER_EXPERT = 16 }; // as measured on an H100
static const size_t PASS_BYTES_MAX = (size_t)1 << 30;

// ---- The parts

static bsm_source operand(bsm_role role) { return (bsm_source){BSM_FROM_OPERAND, (int)role}; }

static bsm_layer_part *add_part(bsm_layer_parts *parts, const char *name, bsm_problem problem, int rows_per_token) {
    parts->parts[parts->count] = (bsm_layer_part){name, problem, rows_per_token, .local_share = 1, .sources = {{0}}};
    return &parts->parts[parts->count++];
}

// Gives a role of the latest part a buffer to write.
static bsm_source add_buffer(bsm_layer_parts *parts, bsm_role role) {
    parts->buffers[parts->buffer_count].part = parts->count - 1;
    parts->buffers[parts->buffer_count].role = role;
    return parts->parts[parts->count - 1].sources[role] = (bsm_source){BSM_FROM_BUFFER, parts->buffer_count++};
}

// What one part hands to the next.
typedef struct {
    bsm_source values, scales;
} handover;

// The latest part's D, in this format. A scale of the whole tensor is the operand `given`.
static handover hand_on(bsm_layer_parts *parts, bsm_format format, bsm_role given) {
    bsm_layer_part *part = &parts->parts[parts->count - 1];
    const bsm_format_info *info = bsm_format_of(format);
    handover result = {.values = add_buffer(parts, BSM_D)};
    if (info->has_global_scale)
        part->sources[part->problem.d_format ? BSM_D_GLOBAL_SCALE : BSM_GLOBAL_SCALE] = operand(given);
    if (info->scaling == BSM_PER_TENSOR)
        result.scales = part->sources[BSM_D_SCALES] = operand(given);
    else if (info->scaled)
        result.scales = add_buffer(parts, BSM_D_SCALES);
    return result;
}

static bsm_format format_of_inputs(const bsm_problem *layer) {
    return layer->a == BSM_FORMAT_FP8_BLOCK ? BSM_FORMAT_FP8_1X128 : layer->a;
}

// TMA can load a column of fp32 scales.
static bsm_layout layout_of_scales(const bsm_problem *layer) {
    return bsm_format_of(layer->a)->scaling == BSM_PER_BLOCK ? BSM_COLUMN_MAJOR : BSM_ROW_MAJOR;
}

static bsm_problem quantizer_of(const bsm_problem *layer, int64_t k) {
    return (bsm_problem){.op = BSM_OP_QUANTIZE,
                         .a = format_of_inputs(layer),
                         .k = k,
                         .input = layer->out,
                         .d_scales = layout_of_scales(layer),
                         .rounding = layer->rounding,
                         .static_scale = layer->static_scale,
                         .pow2_scales = layer->pow2_scales,
                         .sm_limit = layer->sm_limit};
}

static bool is_unsorted(const bsm_problem *layer) { return layer->design == BSM_DESIGN_UNSORTED; }

// Gathered rows cannot be multicast. Only thin experts save more in copies than that costs.
int64_t bsm_most_tokens_to_copy(const bsm_problem *layer) {
    if (layer->op != BSM_OP_MOE || layer->design || layer->n > GATHERED_WIDTH_MAX || bsm_against_gathering(layer))
        return BSM_DIMENSION_MAX;
    const int64_t rows = BSM_MAX(COPIED_ROWS_MAX, COPIED_ROWS_PER_EXPERT * layer->groups);
    return (int64_t)fmin((double)rows / bsm_local_choices(layer), BSM_DIMENSION_MAX);
}

static bool is_gathered(const bsm_problem *layer) {
    return layer->design == BSM_DESIGN_GATHERED || layer->m > bsm_most_tokens_to_copy(layer);
}

static void take_choices(bsm_problem *part, const bsm_problem *layer) {
    part->groups = layer->groups, part->top_k = layer->top_k, part->experts = layer->experts;
    part->shared_expert = layer->shared_expert, part->weigh_input = layer->weigh_input;
    part->wide_ids = layer->wide_ids;
}

static bsm_problem product_of(const bsm_problem *layer, int64_t n, int64_t k) {
    const bool has_experts = layer->op == BSM_OP_MOE,
               is_addmm = layer->bias == BSM_BIAS_VECTOR && !bsm_format_of(layer->b)->scaled;
    return (bsm_problem){.op = has_experts ? BSM_OP_GROUPED_OFFSETS
                               : is_addmm  ? BSM_OP_ADDMM
                                           : 0,
                         .a = layer->a,
                         .b = layer->b,
                         .n = n,
                         .k = k,
                         .groups = layer->groups,
                         .out = layer->out,
                         .b_layout = layer->b_layout,
                         .a_scales = layout_of_scales(layer),
                         .b_scales = layer->b_scales,
                         .bias = layer->bias,
                         .fast_accum = layer->fast_accum,
                         .constant_b = layer->constant_b,
                         .sm_limit = layer->sm_limit,
                         .load = layer->load,
                         .histogram = layer->histogram,
                         .batch_invariant = layer->batch_invariant,
                         .pow2_scales = bsm_has_pow2_scales(layer),
                         .zero_points = layer->zero_points};
}

static void read_ids(bsm_layer_part *part) {
    part->sources[BSM_EXPERT_IDS] = operand(BSM_EXPERT_IDS);
    part->sources[BSM_EXPERT_MAP] = operand(BSM_EXPERT_MAP);
}

// What sorting by expert leaves for the later parts.
typedef struct {
    bsm_source routing, positions, row_tokens;
} sorting;

static handover add_input(const bsm_problem *layer, bsm_layer_parts *parts, sorting *sorted) {
    bsm_problem p = quantizer_of(layer, layer->k);
    p.norm = layer->norm, p.residual = layer->residual;
    if (is_gathered(layer))
        p.d_scales = BSM_ROW_MAJOR; // so that a row's scales come in few sectors
    else if (!is_unsorted(layer))
        take_choices(&p, layer);
    if (!bsm_has_prologue(&p) && !bsm_format_of(p.a)->scaled) return (handover){.values = operand(BSM_A)};

    static const bsm_role own[] = {BSM_A, BSM_NORM_WEIGHT, BSM_RESIDUAL, BSM_NEW_RESIDUAL};
    bsm_layer_part *part = add_part(parts, p.top_k ? "dispatch" : p.norm ? "norm" : "input", p, 1);
    for (int i = 0; i < BSM_COUNT(own); i++) part->sources[own[i]] = operand(own[i]);
    if (p.top_k) read_ids(part);
    if (p.weigh_input) part->sources[BSM_EXPERT_WEIGHTS] = operand(BSM_EXPERT_WEIGHTS);
    const handover input = hand_on(parts, p.a, BSM_INPUT_SCALE);
    if (p.top_k) {
        sorted->routing = add_buffer(parts, BSM_ROUTING);
        sorted->positions = add_buffer(parts, BSM_POSITIONS);
    }
    return input;
}

static void add_sort(const bsm_problem *layer, bsm_layer_parts *parts, sorting *sorted) {
    bsm_problem p = {.op = BSM_OP_SORT, .a = BSM_FORMAT_BF16, .sm_limit = layer->sm_limit};
    take_choices(&p, layer);
    read_ids(add_part(parts, "sort", p, 1));
    sorted->routing = add_buffer(parts, BSM_ROUTING);
    sorted->positions = add_buffer(parts, BSM_POSITIONS);
    sorted->row_tokens = add_buffer(parts, BSM_ROW_TOKENS);
}

// `weights` are the layer's roles for B, its scales, its global scale and its bias.
static bsm_layer_part *add_product(const bsm_problem *layer, bsm_layer_parts *parts, const char *name,
                                   bsm_problem product, handover input, const bsm_role weights[4]) {
    static const bsm_role own[] = {BSM_B, BSM_B_SCALES, BSM_GLOBAL_SCALE, BSM_C};
    bsm_layer_part *part = add_part(parts, name, product, BSM_MAX(bsm_choices_per_token(layer), 1));
    const bool needs_workspace = bsm_is_microscaled(layer->b) && !bsm_is_packed(layer); // which must hold all the rows
    if (is_unsorted(layer)) {
        part->problem.op = product.activation ? BSM_OP_EXPERT_UP : BSM_OP_EXPERT_DOWN;
        part->problem.load = 0, part->problem.histogram.count = 0, part->problem.fast_accum = 0;
        take_choices(&part->problem, layer);
        read_ids(part);
        if (!product.activation) part->sources[BSM_EXPERT_WEIGHTS] = operand(BSM_EXPERT_WEIGHTS);
        part->rows_per_token = 1;
    } else if (layer->experts && !needs_workspace) {
        part->local_share = bsm_local_choices(layer) / part->rows_per_token;
    }
    part->sources[BSM_A] = input.values;
    part->sources[BSM_A_SCALES] = input.scales;
    for (int i = 0; i < BSM_COUNT(own); i++) part->sources[own[i]] = operand(weights[i]);
    return part;
}

static handover add_first_product(const bsm_problem *layer, bsm_layer_parts *parts, handover input,
                                  const sorting *sorted) {
    const bsm_format format = format_of_inputs(layer),
                     wide = layer->out == BSM_TYPE_FP16 ? BSM_FORMAT_FP16 : BSM_FORMAT_BF16;
    bsm_problem p = product_of(layer, bsm_sums_per_output(layer) * layer->n, layer->k);
    p.activation = layer->activation, p.gate = layer->gate, p.clamp = layer->clamp;
    // The kernel before writes its routing, unless that is only the quantizer of unsorted tokens.
    if (layer->top_k && (!is_unsorted(layer) || parts->count == 0)) p.constant_b = 0;
    if (is_gathered(layer)) p.gather = bsm_choices_per_token(layer), p.a_scales = BSM_ROW_MAJOR;
    const bool is_fused = bsm_epilogue_can_quantize(format, layer->n);
    if (is_fused) {
        p.d_format = format, p.d_scales = layout_of_scales(layer), p.rounding = layer->rounding;
        p.pow2_scales |= layer->pow2_scales;
    }
    const bsm_role weights[] = {BSM_B, BSM_B_SCALES, BSM_GLOBAL_SCALE, BSM_C};
    bsm_layer_part *part = add_product(layer, parts, layer->gate ? "gate_up" : "up", p, input, weights);
    part->sources[BSM_ROUTING] = sorted->routing;
    part->sources[BSM_ROW_TOKENS] = sorted->row_tokens;
    const handover inner = hand_on(parts, is_fused ? format : wide, BSM_DOWN_INPUT_SCALE);
    if (is_fused || format == wide) return inner;

    add_part(parts, "down_input", quantizer_of(layer, layer->n), BSM_MAX(bsm_choices_per_token(layer), 1))
        ->sources[BSM_A] = inner.values;
    return hand_on(parts, format, BSM_DOWN_INPUT_SCALE);
}

// Its positions and weights are old by the time it starts, and so is the routing of the product before it.
static void add_combine(const bsm_problem *layer, bsm_layer_parts *parts, bsm_source positions) {
    const bsm_source rows = add_buffer(parts, BSM_D);
    if (parts->buffers[0].role == BSM_D) parts->recycled = rows.index;
    const bsm_problem p = {.op = BSM_OP_COMBINE,
                           .a = layer->out == BSM_TYPE_FP16 ? BSM_FORMAT_FP16 : BSM_FORMAT_BF16,
                           .k = layer->k,
                           .top_k = layer->top_k,
                           .shared_expert = layer->shared_expert,
                           .weigh_input = layer->weigh_input,
                           .uncombined = layer->uncombined,
                           .constant_b = layer->constant_b,
                           .sm_limit = layer->sm_limit};
    bsm_layer_part *part = add_part(parts, "combine", p, 1);
    part->sources[BSM_A] = rows;
    part->sources[BSM_POSITIONS] = positions;
    if (!p.weigh_input) part->sources[BSM_EXPERT_WEIGHTS] = operand(BSM_EXPERT_WEIGHTS);
}

int64_t bsm_expected_rows(const bsm_layer_part *part, int64_t tokens) {
    return (int64_t)ceil((double)(tokens * part->rows_per_token) * part->local_share);
}

static bsm_status finish_parts(const bsm_problem *layer, bsm_layer_parts *parts, int64_t tokens) {
    for (bsm_layer_part *part = parts->parts; part < parts->parts + parts->count; part++) {
        part->problem.m = bsm_expected_rows(part, tokens);
        const bsm_status status = bsm_problem_finish(&part->problem);
        if (status != BSM_OK)
            return BSM_FAIL(status, "%s: its part %s would be %s", bsm_problem_text(layer).text, part->name,
                            bsm_last_error());
    }
    return BSM_OK;
}

static int64_t tokens_of_a_pass(const bsm_problem *layer, const bsm_layer_parts *parts) {
    if (!layer->top_k) return BSM_DIMENSION_MAX;
    int64_t tokens = PASS_CHOICES_MAX;
    for (bsm_layer_buffers buffers; tokens > PASS_TOKENS_MIN; tokens /= 2) {
        bsm_lay_out_buffers(parts, tokens, &buffers);
        if (buffers.bytes <= PASS_BYTES_MAX && tokens * bsm_choices_per_token(layer) <= PASS_CHOICES_MAX) break;
    }
    return tokens;
}

bsm_status bsm_parts_of_layer(const bsm_problem *layer, bsm_layer_parts *parts) {
    parts->count = parts->buffer_count = parts->recycled = 0;
    sorting sorted = {0};
    const handover input = add_input(layer, parts, &sorted);
    if (is_gathered(layer)) add_sort(layer, parts, &sorted);
    const handover inner = add_first_product(layer, parts, input, &sorted);
    const bsm_role weights[] = {BSM_DOWN, BSM_DOWN_SCALES, BSM_DOWN_GLOBAL_SCALE, BSM_DOWN_BIAS};
    add_product(layer, parts, "down", product_of(layer, layer->k, layer->n), inner, weights)->sources[BSM_ROUTING] =
        sorted.routing;
    if (layer->top_k && !is_unsorted(layer)) add_combine(layer, parts, sorted.positions);
    parts->parts[parts->count - 1].sources[BSM_D] = operand(BSM_D);

    BSM_TRY(finish_parts(layer, parts, 1));
    parts->pass_tokens = tokens_of_a_pass(layer, parts);
    return finish_parts(layer, parts, bsm_ceil_div(layer->m, BSM_MAX(bsm_ceil_div(layer->m, parts->pass_tokens), 1)));
}

// ---- The rules

#define OPTIONS_OF_BOTH                                                                                                \
    "out", "b_layout", "b_scales", "bias", "fast_accum", "constant_b", "sm_limit", "batch_invariant", "rounding",      \
        "static_scale", "pow2_scales", "activation", "gate", "clamp", "zero_points"

bsm_status bsm_layer_finish(bsm_problem *p) {
    static const char *const of_mlp[] = {OPTIONS_OF_BOTH, "norm", "residual", NULL};
    static const char *const of_moe[] = {OPTIONS_OF_BOTH, "groups",      "load",       "histogram", "top_k",  "experts",
                                         "shared_expert", "weigh_input", "uncombined", "wide_ids",  "design", NULL};
    const bsm_format_info *a = bsm_format_of(p->a);
    if (!p->activation) {
        p->activation = BSM_ACTIVATION_SILU;
        if (!p->gate) p->gate = BSM_GATE_HALVES;
    }
    if (!p->rounding) p->rounding = a->default_rounding;
    if (p->top_k && !p->load && !p->histogram.count) p->load = BSM_LOAD_RANDOM;
    p->static_scale |= bsm_has_tensor_scale(p->a);
    BSM_TRY(bsm_check_options(p, p->op == BSM_OP_MLP ? of_mlp : of_moe));

    const char *rule = NULL;
    if (p->out == BSM_TYPE_FP32 || (!a->scaled && a->element != bsm_output_type(p)))
        rule = "a layer's tokens and output have one type, bf16 or fp16";
    if (p->residual && !p->norm) rule = "a residual needs a norm";
    if (p->n == 0 && p->k > 0) rule = "a layer's N must be positive";
    if (is_unsorted(p) && p->uncombined) rule = "uncombined rows need the sorted design";
    if (!rule && p->design == BSM_DESIGN_GATHERED) rule = bsm_against_gathering(p);
    BSM_TRY(bsm_check_rule(p, rule));
    bsm_layer_parts parts;
    return bsm_parts_of_layer(p, &parts);
}
