// From a model's weights to the layers that one rank of a server runs.
#include "weights.h"

#include "base/numbers.h"
#include "problem/packing.h"

#include <stdio.h>
#include <string.h>

enum { ALIGNMENT_BYTES = 16 };

// ---- From a weight to a layer

static void keep_fields_of_format(const bsm_formats *formats, bsm_problem *p) {
    const bsm_format_info *b = bsm_format_of(p->b);
    if (!bsm_is_microscaled(p->b) && p->b_layout == BSM_SHUFFLED) p->b_layout = BSM_ROW_MAJOR;
    if (!b->scaled && bsm_is_packed(p)) p->b_layout = BSM_ROW_MAJOR;
    if (formats->is_packed || bsm_needs_packing(p->a, p->b)) p->b_layout = BSM_PACKED;
    if (bsm_is_packed(p) && bsm_packs_scales(p->b)) p->b_scales = BSM_ROW_MAJOR;
    if (!b->scaled || b->block_k != BSM_WHOLE || bsm_is_packed(p)) p->fast_accum = 0;
    p->zero_points = bsm_is_int4(p->b) && (p->zero_points || formats->zero_points);
}

static void keep_fields_of_op(const bsm_weight *weight, bsm_problem *p) {
    if (weight->experts) {
        if (!p->op) p->op = BSM_OP_GROUPED_OFFSETS;
        p->constant_b = 0;
        return;
    }
    p->constant_b = 1;
    p->op = p->bias == BSM_BIAS_VECTOR && !bsm_format_of(p->b)->scaled ? BSM_OP_ADDMM : 0;
    p->capacity = p->alignment = 0;
    p->load = BSM_LOAD_EVEN;
    p->histogram = (bsm_histogram){0};
}

static bsm_status make_layer(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain,
                             bsm_layer *layer) {
    *layer = (bsm_layer){
        .count = 1, .calls = 1, deployment->fields, weight->experts, .experts_per_token = weight->experts_per_token};
    layer->batches = deployment->dp;
    layer->is_head = weight->is_head;
    snprintf(layer->name, sizeof layer->name, "%s", weight->name);
    bsm_problem *p = &layer->problem;
    p->a = weight->formats.a ? weight->formats.a : plain;
    p->b = weight->formats.b ? weight->formats.b : plain;
    if (!p->out) p->out = weight->fp32_out ? BSM_TYPE_FP32 : plain == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16;
    if (!p->bias && weight->has_bias) p->bias = BSM_BIAS_VECTOR;
    keep_fields_of_format(&weight->formats, p);
    keep_fields_of_op(weight, p);
    BSM_TRY(bsm_take_share(weight, deployment, layer));
    const bool has_block_scales = bsm_format_of(p->a)->scaling == BSM_PER_BLOCK && !weight->experts;
    if (has_block_scales && !deployment->has_a_scales) p->a_scales = BSM_COLUMN_MAJOR;

    // A server's rows lie back to back.
    p->unaligned_ab |= bsm_bytes_of(bsm_format_of(p->b)->element, p->k) % ALIGNMENT_BYTES != 0;
    p->unaligned_d |= bsm_bytes_of(bsm_output_type(p), p->n) % ALIGNMENT_BYTES != 0;
    return bsm_problem_finish(p);
}

// The OCP's own rule for MX clips the largest element of many blocks.
static bsm_rounding rounding_of(bsm_format inputs) {
    const bsm_format_info *a = bsm_format_of(inputs);
    return a->scale != BSM_E8M0 ? 0 : a->element == BSM_E2M1 ? BSM_ROUND_EVEN : BSM_ROUND_RCEIL;
}

// It must pose the problem that the Python package's linear op does.
static bsm_status make_quantizer(const bsm_weight *weight, const bsm_problem *product, bsm_format plain,
                                 bsm_layer *layer) {
    const bsm_format_info *a = bsm_format_of(product->a);
    *layer = (bsm_layer){.count = 1, .calls = 1, .is_head = weight->is_head};
    snprintf(layer->name, sizeof layer->name, "%s_input", weight->name);
    layer->problem = (bsm_problem){
        .size = sizeof layer->problem,
        .op = BSM_OP_QUANTIZE,
        .a = a->scaling == BSM_PER_BLOCK ? BSM_FORMAT_FP8_1X128 : product->a,
        .k = product->k,
        .input = plain == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16,
        .d_scales = product->a_scales,
        .rounding = rounding_of(product->a),
        .static_scale = weight->formats.static_scale,
        .pow2_scales = weight->formats.pow2_scales,
        .unaligned_ab = bsm_bytes_of(BSM_BF16, product->k) % ALIGNMENT_BYTES != 0,
        .unaligned_d = bsm_bytes_of(a->element, product->k) % ALIGNMENT_BYTES != 0,
        .sm_limit = product->sm_limit,
    };
    return a->scaled ? bsm_problem_finish(&layer->problem) : BSM_OK; // which without scales needs a norm
}

// False if no kernel does both.
static bool fuse_into_quantizer(const bsm_weight *weight, bsm_layer *quantizer) {
    bsm_problem *p = &quantizer->problem;
    const bool is_gate = weight->fused_input == BSM_SWIGLU;
    if (weight->fused_input > BSM_SWIGLU || (is_gate && !bsm_format_of(p->a)->scaled)) return false;
    snprintf(quantizer->name, sizeof quantizer->name, "%s_%s", weight->name, is_gate ? "gate" : "norm");
    p->gate = is_gate ? BSM_GATE_HALVES : BSM_GATE_NONE;
    p->activation = is_gate ? BSM_ACTIVATION_SILU : BSM_ACTIVATION_NONE;
    p->norm = is_gate ? BSM_NORM_NONE : BSM_NORM_RMS;
    p->residual = weight->fused_input == BSM_RESIDUAL_NORM;
    return bsm_problem_finish(p) == BSM_OK;
}

static bsm_status add_layer(const bsm_layer *layer, bsm_model *model) {
    for (bsm_layer *known = model->layers; known < model->layers + model->count; known++) {
        if (strcmp(known->name, layer->name) != 0 || !bsm_have_one_key(&known->problem, &layer->problem)) continue;
        known->count++;
        known->calls += layer->calls;
        return BSM_OK;
    }
    if (model->count == BSM_LAYERS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "it has more than %d kinds of layer", BSM_LAYERS_MAX);
    model->layers[model->count++] = *layer;
    return BSM_OK;
}

// A layer packs its weight as it loads, and unpacks it to save or to change it. No step calls either.
static bsm_status add_repacking(const bsm_layer *product, bsm_model *model) {
    static const bsm_op ops[] = {BSM_OP_PACK, BSM_OP_UNPACK};
    const bsm_problem *p = &product->problem;
    for (int i = 0; i < BSM_COUNT(ops); i++) {
        bsm_layer layer = {
            .count = 1,
            .problem = {.op = ops[i], .a = p->a, .b = p->b, .m = p->n, .k = p->k, .zero_points = p->zero_points}};
        snprintf(layer.name, sizeof layer.name, "%.40s_%s", product->name, bsm_op_name(ops[i]));
        BSM_TRY(bsm_problem_finish(&layer.problem));
        BSM_TRY(add_layer(&layer, model));
    }
    return BSM_OK;
}

// A weight's GEMM and quantizer are listed even where a whole layer stands in for them, since it may be called alone.
static bsm_status add_served_layers(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain,
                                    bool is_in_layer, bsm_model *model) {
    bsm_layer product, quantizer;
    BSM_TRY(make_layer(weight, deployment, plain, &product));
    if (!weight->experts && bsm_format_of(product.problem.b)->scaled) {
        BSM_TRY(make_quantizer(weight, &product.problem, plain, &quantizer));
        bsm_layer fused = quantizer;
        const bool is_padded = weight->sharding == BSM_SHARDS_K && product.warning.text[0];
        const bool is_fused = weight->fused_input && !is_in_layer && !is_padded && fuse_into_quantizer(weight, &fused);
        quantizer.calls = !is_fused && !is_in_layer;
        if (bsm_format_of(product.problem.a)->scaled) BSM_TRY(add_layer(&quantizer, model));
        if (is_fused) BSM_TRY(add_layer(&fused, model));
    }
    product.calls = !is_in_layer;
    BSM_TRY(add_layer(&product, model));
    return bsm_is_packed(&product.problem) ? add_repacking(&product, model) : BSM_OK;
}

static bsm_weight as_served(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain) {
    bsm_weight served = *weight;
    served.formats = bsm_served_formats(weight, plain);
    served.formats.is_packed &= !deployment->fields.b_layout && !deployment->fields.b_scales;
    return served;
}

// A server other than the plug-ins may follow the checkpoint to the letter, so that GEMM is listed too.
static bsm_status add_layers_of(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain,
                                bool is_in_layer, bsm_model *model) {
    const bsm_weight served = as_served(weight, deployment, plain);
    BSM_TRY(add_served_layers(&served, deployment, plain, is_in_layer, model));
    if (served.formats.a == weight->formats.a && served.formats.b == weight->formats.b && !served.formats.is_packed)
        return BSM_OK;

    bsm_layer as_saved;
    bsm_deployment unpacked = *deployment;
    if (bsm_is_packed(&unpacked.fields)) unpacked.fields.b_layout = BSM_ROW_MAJOR;
    BSM_TRY(make_layer(weight, &unpacked, plain, &as_saved));
    as_saved.calls = 0;
    as_saved.warning = (bsm_line){0}; // the served layer has given it
    return add_layer(&as_saved, model);
}

// ---- Whole layers

static void set_activation(bsm_fused_input step, bsm_problem *p) {
    p->activation = step == BSM_GEGLU   ? BSM_ACTIVATION_GELU_TANH
                    : step == BSM_RELU2 ? BSM_ACTIVATION_RELU2
                                        : BSM_ACTIVATION_SILU;
    p->gate = step == BSM_RELU2                ? BSM_GATE_NONE
              : step == BSM_INTERLEAVED_SWIGLU ? BSM_GATE_INTERLEAVED
                                               : BSM_GATE_HALVES;
    p->clamp = step == BSM_CLAMPED_SWIGLU || step == BSM_INTERLEAVED_SWIGLU;
}

// In a layer of experts, FP4 weights are packed, every row has its own scale, and only FP8 weights take a static input.
static bsm_weight as_served_in_layer(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain) {
    bsm_weight dense = *weight;
    dense.experts = 0;
    bsm_weight served = as_served(&dense, deployment, plain);
    bsm_formats *formats = &served.formats;
    served.experts = weight->experts;
    if (!weight->experts || formats->is_asked) return served;
    if (formats->b == BSM_FORMAT_FP8_TENSOR) formats->b = BSM_FORMAT_FP8_ROW;
    if (formats->a == BSM_FORMAT_FP8_TENSOR && bsm_is_int4(formats->b)) formats->a = BSM_FORMAT_FP8_ROW;
    return served;
}

// The two GEMMs of an MLP or of experts, as the plug-ins serve them together. False if the weights are no such pair.
static bool make_halves(const bsm_weight pair[2], const bsm_deployment *deployment, bsm_format plain,
                        bsm_layer halves[2]) {
    if (pair[1].fused_input < BSM_SWIGLU || pair[0].experts != pair[1].experts) return false;
    for (int i = 0; i < 2; i++) {
        const bsm_weight served = as_served_in_layer(&pair[i], deployment, plain);
        if (make_layer(&served, deployment, plain, &halves[i]) != BSM_OK) return false;
    }
    const bsm_problem *up = &halves[0].problem, *down = &halves[1].problem;
    const int sums_per_output = pair[1].fused_input == BSM_RELU2 ? 1 : 2;
    return up->a == down->a && up->b == down->b && up->n == sums_per_output * down->k && up->k == down->n;
}

// Behind an all-to-all that fills masked groups, the first GEMM gates and quantizes for the second.
static bool fuse_masked_halves(bsm_fused_input step, bsm_layer halves[2]) {
    bsm_problem *up = &halves[0].problem, *down = &halves[1].problem;
    set_activation(step, up);
    down->constant_b = 1;
    if (bsm_format_of(up->a)->scaled) {
        if (up->b != BSM_FORMAT_FP8_BLOCK) return false;
        up->a_scales = up->d_scales = down->a_scales = BSM_COLUMN_MAJOR;
        up->d_format = BSM_FORMAT_FP8_1X128;
    }
    for (int i = 0; i < 2; i++) {
        halves[i].warning = (bsm_line){0};
        snprintf(halves[i].name, sizeof halves[i].name, "experts_fused_%s", i ? "down" : "up");
    }
    return bsm_problem_finish(up) == BSM_OK && bsm_problem_finish(down) == BSM_OK;
}

// The mlp or moe that the plug-ins make of two weights. False where they keep the two apart.
static bool make_whole_layer(const bsm_weight pair[2], const bsm_layer halves[2], const bsm_deployment *deployment,
                             bsm_layer *layer) {
    *layer = halves[0];
    layer->warning = (bsm_line){0};
    snprintf(layer->name, sizeof layer->name, "%s", layer->experts ? "experts" : "mlp");
    bsm_problem *p = &layer->problem;
    set_activation(pair[1].fused_input, p);
    p->n = halves[1].problem.k, p->a_scales = BSM_ROW_MAJOR, p->constant_b = 1, p->rounding = rounding_of(p->a);
    p->pow2_scales |= pair[0].formats.pow2_scales;
    if (layer->experts) {
        p->op = BSM_OP_MOE;
        p->top_k = (int32_t)layer->experts_per_token, p->weigh_input = pair[0].weighs_input;
        p->experts = deployment->ep > 1 ? (int32_t)layer->experts : 0;
        if (deployment->has_load) bsm_keep_given_load(p);
        return !deployment->fields.op && bsm_problem_finish(p) == BSM_OK;
    }
    p->op = BSM_OP_MLP, p->norm = BSM_NORM_RMS, p->residual = 1;
    const bool is_worthwhile = bsm_format_of(p->b)->scaled && p->a != BSM_FORMAT_FP8_ROW && !halves[1].warning.text[0];
    return is_worthwhile && pair[0].fused_input == BSM_RESIDUAL_NORM && bsm_problem_finish(p) == BSM_OK;
}

// Gives the number of layers that run in place of the two GEMMs, which is 0 where nothing does.
static int fuse_pair(const bsm_weight pair[2], const bsm_deployment *deployment, bsm_format plain, bsm_layer fused[2]) {
    if (!make_halves(pair, deployment, plain, fused)) return 0;
    if (fused[0].problem.op == BSM_OP_GROUPED_MASKED) return fuse_masked_halves(pair[1].fused_input, fused) ? 2 : 0;
    const bsm_layer halves[2] = {fused[0], fused[1]};
    return make_whole_layer(pair, halves, deployment, fused);
}

static bsm_status add_pair(const bsm_weight pair[2], const bsm_layer *fused, int count,
                           const bsm_deployment *deployment, bsm_format plain, bsm_model *model) {
    for (int i = 0; i < 2; i++) BSM_TRY(add_layers_of(&pair[i], deployment, plain, true, model));
    for (int i = 0; i < count; i++) BSM_TRY(add_layer(&fused[i], model));
    for (int i = 0; i < 2; i++) { // the plug-ins may pack what the GEMMs alone do not
        const bsm_weight alone = as_served(&pair[i], deployment, plain),
                         served = as_served_in_layer(&pair[i], deployment, plain);
        bsm_layer product;
        if (!served.formats.is_packed || alone.formats.is_packed) continue;
        BSM_TRY(make_layer(&served, deployment, plain, &product));
        BSM_TRY(add_repacking(&product, model));
    }
    return BSM_OK;
}

bsm_status bsm_add_layers(const bsm_weights *weights, const bsm_deployment *deployment, bsm_format plain,
                          bsm_model *model) {
    for (const bsm_weight *weight = weights->all, *end = weight + weights->count; weight < end; weight++) {
        bsm_layer fused[2];
        const int count = weight + 1 < end ? fuse_pair(weight, deployment, plain, fused) : 0;
        const bsm_status status = count ? add_pair(weight, fused, count, deployment, plain, model)
                                        : add_layers_of(weight, deployment, plain, false, model);
        if (status != BSM_OK) return BSM_FAIL(status, "%s: %s", weight->name, bsm_last_error());
        weight += count > 0;
    }
    return BSM_OK;
}
