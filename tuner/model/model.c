#include "model.h"

#include "base/numbers.h"
#include "problem/designs.h"
#include "problem/experts.h"
#include "problem/packing.h"
#include "weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS_MAX = 4096 };
enum { SAMPLED_ROWS_MAX = 1024 }; // a head sees one token of each request, and this is vLLM's most by default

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

    BSM_TRY(bsm_add_layers(weights, deployment, plain, model));
    bool has_experts = false;
    for (int i = 0; i < weights->count; i++) has_experts |= weights->all[i].experts > 0;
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

// ---- Its layers at a batch size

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
    problem->m = !layer->experts         ? tokens
                 : bsm_is_layer(problem) ? tokens * layer->batches
                                         : expert_rows(layer, tokens);
    return bsm_problem_finish(problem);
}

bsm_status bsm_kernels_of(const bsm_problem *problem, bsm_layer_parts *kernels) {
    if (bsm_is_layer(problem)) return bsm_parts_of_layer(problem, kernels);
    kernels->count = 1;
    kernels->parts[0] = (bsm_layer_part){.problem = *problem};
    return BSM_OK;
}

bool bsm_have_one_key(const bsm_problem *one, const bsm_problem *other) {
    return strcmp(bsm_problem_key(one).text, bsm_problem_key(other).text) == 0;
}

bsm_line bsm_kernel_name(const bsm_layer *layer, const bsm_layer_part *part) {
    if (!part->name) return bsm_line_of("%s", layer->name);
    const char *design = bsm_reads_ids(&part->problem) ? "unsorted_" : part->problem.gather ? "gathered_" : "";
    return bsm_line_of("%s.%s%s", layer->name, design, part->name);
}

static bool find_part(const bsm_problem *whole, const bsm_problem *problem, bsm_layer_part *part) {
    bsm_layer_parts kernels;
    if (bsm_kernels_of(whole, &kernels) != BSM_OK) return false;
    for (int i = 0; i < kernels.count; i++) {
        *part = kernels.parts[i];
        if (bsm_have_one_key(&part->problem, problem)) return true;
    }
    return false;
}

static bool find_part_at(const bsm_layer *layer, int64_t tokens, const bsm_problem *problem, bsm_layer_part *part) {
    bsm_problem whole, rival;
    if (bsm_layer_problem(layer, tokens, &whole) != BSM_OK) return false;
    return find_part(&whole, problem, part) ||
           (bsm_unsorted_rival_of(&whole, &rival) && find_part(&rival, problem, part));
}

const bsm_layer *bsm_find_layer(const bsm_model *model, const bsm_problem *problem, int64_t *tokens,
                                bsm_layer_part *part) {
    for (const bsm_layer *layer = model->layers; layer < model->layers + model->count; layer++) {
        bsm_problem whole;
        if (find_part_at(layer, *tokens, problem, part)) return layer;
        if (bsm_layer_problem(layer, *tokens, &whole) != BSM_OK) continue;
        const int64_t copied = bsm_most_tokens_to_copy(&whole), across = *tokens > copied ? copied : copied + 1;
        if (copied == BSM_DIMENSION_MAX || !find_part_at(layer, across, problem, part)) continue;
        *tokens = across;
        return layer;
    }
    return NULL;
}
