#include "model.h"

#include "base/numbers.h"
#include "config_path.h"
#include "problem/packing.h"
#include "shares.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALIGNMENT_BYTES = 16, RANKS_MAX = 4096 };
enum { SAMPLED_ROWS_MAX = 1024 }; // a head sees one token of each request, and this is vLLM's most by default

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

// It must pose the problem that the Python package's linear op does.
static bsm_status make_quantizer(const bsm_weight *weight, const bsm_problem *product, bsm_format plain,
                                 bsm_layer *layer) {
    const bsm_format_info *a = bsm_format_of(product->a);
    const bsm_rounding unclipped = a->element == BSM_E2M1 ? BSM_ROUND_EVEN : BSM_ROUND_RCEIL;
    *layer = (bsm_layer){.count = 1, .calls = 1, .is_head = weight->is_head};
    snprintf(layer->name, sizeof layer->name, "%s_input", weight->name);
    layer->problem = (bsm_problem){
        .size = sizeof layer->problem,
        .op = BSM_OP_QUANTIZE,
        .a = a->scaling == BSM_PER_BLOCK ? BSM_FORMAT_FP8_1X128 : product->a,
        .k = product->k,
        .input = plain == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16,
        .d_scales = product->a_scales,
        .rounding = a->scale == BSM_E8M0 ? unclipped : 0,
        .static_scale = weight->formats.static_scale,
        .unaligned_ab = bsm_bytes_of(BSM_BF16, product->k) % ALIGNMENT_BYTES != 0,
        .unaligned_d = bsm_bytes_of(a->element, product->k) % ALIGNMENT_BYTES != 0,
        .sm_limit = product->sm_limit,
    };
    return bsm_problem_finish(&layer->problem);
}

// False if no kernel does both.
static bool fuse_into_quantizer(const bsm_weight *weight, bsm_layer *quantizer) {
    bsm_problem *p = &quantizer->problem;
    const bool is_gate = weight->fused_input == BSM_SWIGLU;
    snprintf(quantizer->name, sizeof quantizer->name, "%s_%s", weight->name, is_gate ? "gate" : "norm");
    p->gate = is_gate ? BSM_GATE_HALVES : BSM_GATE_NONE;
    p->activation = is_gate ? BSM_ACTIVATION_SILU : BSM_ACTIVATION_NONE;
    p->norm = is_gate ? BSM_NORM_NONE : BSM_NORM_RMS;
    p->residual = weight->fused_input == BSM_RESIDUAL_NORM;
    return bsm_problem_finish(p) == BSM_OK;
}

static bsm_status add_layer(const bsm_layer *layer, bsm_model *model) {
    for (bsm_layer *known = model->layers; known < model->layers + model->count; known++) {
        if (strcmp(known->name, layer->name) != 0 || !bsm_layer_has(known, &layer->problem)) continue;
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

static bsm_status add_served_layers(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain,
                                    bsm_model *model) {
    bsm_layer product, quantizer;
    BSM_TRY(make_layer(weight, deployment, plain, &product));
    if (!weight->experts && bsm_format_of(product.problem.a)->scaled) {
        BSM_TRY(make_quantizer(weight, &product.problem, plain, &quantizer));
        bsm_layer fused = quantizer;
        const bool is_padded = weight->sharding == BSM_SHARDS_K && product.warning.text[0];
        if (weight->fused_input && !is_padded && fuse_into_quantizer(weight, &fused)) quantizer.calls = 0;
        BSM_TRY(add_layer(&quantizer, model));
        if (quantizer.calls == 0) BSM_TRY(add_layer(&fused, model));
    }
    BSM_TRY(add_layer(&product, model));
    return bsm_is_packed(&product.problem) ? add_repacking(&product, model) : BSM_OK;
}

// A server other than the plug-ins may follow the checkpoint to the letter, so that GEMM is listed too.
static bsm_status add_layers_of(const bsm_weight *weight, const bsm_deployment *deployment, bsm_format plain,
                                bsm_model *model) {
    bsm_weight served = *weight;
    served.formats = bsm_served_formats(weight, plain);
    served.formats.is_packed &= !deployment->fields.b_layout && !deployment->fields.b_scales;
    BSM_TRY(add_served_layers(&served, deployment, plain, model));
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

// ---- Formats

static const json_object *field_of_either(const json_object *whole_config, const char *name) {
    const json_object *field = bsm_json_field(bsm_text_config(whole_config), name);
    return field ? field : bsm_json_field(whole_config, name);
}

// A checkpoint in fp32 is served in bf16.
static bsm_format plain_format(const json_object *config, const bsm_problem *fields) {
    if (fields->a && !bsm_format_of(fields->a)->scaled) return fields->a;
    const json_object *dtype = field_of_either(config, "dtype");
    const char *name = bsm_json_string(dtype ? dtype : field_of_either(config, "torch_dtype"));
    return name && strcmp(name, "float16") == 0 ? BSM_FORMAT_FP16 : BSM_FORMAT_BF16;
}

// ModelOpt writes its config into a file of its own.
static bsm_status quantize_as_saved(const char *path, const json_object *config, bsm_format plain,
                                    bsm_weights *weights) {
    char beside[PATH_MAX];
    snprintf(beside, sizeof beside, "%.*shf_quant_config.json", (int)(basename(path) - path), path);
    json_object *own_file = NULL;
    if (access(beside, F_OK) == 0) BSM_TRY(bsm_json_read_object(beside, &own_file));
    const bsm_saved_quantization saved = {field_of_either(config, "quantization_config"), own_file,
                                          .has_fp4_experts = !strcmp(bsm_json_text(config, "expert_dtype"), "fp4")};
    const bsm_status status = bsm_apply_quantization(&saved, plain, weights);
    json_object_put(own_file);
    if (status == BSM_OK) return BSM_OK;
    return BSM_FAIL(status, "its quantization config: %s; --dtype overrides it", bsm_last_error());
}

// Where the checkpoint has the 4-bit weights that are asked for, only their inputs are left to choose.
static void quantize_as_asked(const bsm_problem *fields, bool is_saved_known, bsm_weights *weights) {
    const bsm_formats asked = {fields->a, .b = fields->b ? fields->b : fields->a, .is_asked = true};
    bsm_weight *const end = weights->all + weights->count;
    bool keeps_saved = false;
    for (const bsm_weight *weight = weights->all; is_saved_known && weight < end; weight++)
        keeps_saved |= weight->formats.b == asked.b && bsm_type_of(bsm_format_of(asked.b)->element)->bits == 4;
    for (bsm_weight *weight = weights->all; weight < end; weight++) {
        if (!keeps_saved)
            weight->formats = bsm_may_be_quantized(weight) ? asked : (bsm_formats){0};
        else if (weight->formats.b == asked.b)
            weight->formats =
                (bsm_formats){asked.a, asked.b, .zero_points = weight->formats.zero_points, .is_asked = true};
    }
}

// ---- The model

static bsm_status list_layers(const char *path, const json_object *config, const bsm_deployment *deployment,
                              bsm_weights *weights, bsm_model *model) {
    const bsm_format plain = plain_format(config, &deployment->fields);
    BSM_TRY(bsm_list_weights(config, deployment->architecture, weights));
    const bsm_status saved = quantize_as_saved(path, config, plain, weights);
    if (deployment->fields.a)
        quantize_as_asked(&deployment->fields, saved == BSM_OK, weights);
    else
        BSM_TRY(saved);

    bool has_experts = false;
    for (const bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++) {
        const bsm_status status = add_layers_of(weight, deployment, plain, model);
        if (status != BSM_OK) return BSM_FAIL(status, "%s: %s", weight->name, bsm_last_error());
        has_experts |= weight->experts > 0;
    }
    if (has_experts || (deployment->ep == 1 && !deployment->fields.op)) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "it has no experts, so %s does not apply",
                    deployment->ep > 1 ? "--ep" : "--op");
}

static bsm_status check_deployment(const bsm_deployment *d) {
    if (d->tp < 1 || d->dp < 1 || d->ep < 1 || (int64_t)d->tp * d->dp > RANKS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--tp, --dp and --ep count ranks, from 1 to %d in all", RANKS_MAX);
    if (d->tp * d->dp % d->ep)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--ep %d must divide --tp %d times --dp %d, which counts all the ranks",
                        d->ep, d->tp, d->dp);
    if (d->fields.groups || d->fields.cut)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--groups and --cut do not apply to --model");
    if (d->fields.op && !bsm_is_grouped(&d->fields))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "with --model, --op is the experts' op, so it must be a grouped one");
    return BSM_OK;
}

bsm_status bsm_read_model(const char *path, const bsm_deployment *deployment, bsm_model *model) {
    model->count = 0;
    BSM_TRY(check_deployment(deployment));
    char found[PATH_MAX];
    BSM_TRY(bsm_find_config(path, found));
    path = found;

    json_object *config = NULL;
    bsm_weights weights = {0};
    BSM_TRY(bsm_json_read_object(path, &config));
    const bsm_status status = list_layers(path, config, deployment, &weights, model);
    free(weights.all);
    json_object_put(config);
    return status == BSM_OK ? BSM_OK : BSM_FAIL(status, "%s: %s", path, bsm_last_error());
}

// Tokens are taken to spread evenly over the experts, and so over the ranks.
static int64_t expert_rows(const bsm_layer *layer, int64_t tokens) {
    const bsm_problem *p = &layer->problem;
    const int64_t choices = tokens * layer->batches * BSM_MIN(layer->experts_per_token, layer->experts);
    const int64_t rows = bsm_ceil_div(choices, layer->experts / p->groups), each = bsm_ceil_div(rows, p->groups);
    if (p->op == BSM_OP_GROUPED_MASKED) return BSM_MIN(each, p->capacity);
    if (p->op == BSM_OP_GROUPED_CONTIGUOUS) return BSM_MIN(rows, p->groups) * bsm_round_up(each, p->alignment);
    return rows;
}

bsm_status bsm_layer_problem(const bsm_layer *layer, int64_t tokens, bsm_problem *problem) {
    *problem = layer->problem;
    if (bsm_is_repacking(problem)) return BSM_OK; // its rows are the weight's
    if (layer->is_head) tokens = BSM_MIN(tokens, SAMPLED_ROWS_MAX);
    problem->m = layer->experts ? expert_rows(layer, tokens) : tokens;
    return bsm_problem_finish(problem);
}

bool bsm_layer_has(const bsm_layer *layer, const bsm_problem *problem) {
    return strcmp(bsm_problem_key(&layer->problem).text, bsm_problem_key(problem).text) == 0;
}

const bsm_layer *bsm_find_layer(const bsm_model *model, const bsm_problem *problem) {
    for (const bsm_layer *layer = model->layers; layer < model->layers + model->count; layer++)
        if (bsm_layer_has(layer, problem)) return layer;
    return NULL;
}
