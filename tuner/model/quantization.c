// From a checkpoint's quantization config to each weight's formats.
#include "base/numbers.h"
#include "problem/packing.h"
#include "weights.h"

#include <string.h>

#define REFUSE(...) BSM_FAIL(BSM_ERROR_ARGUMENT, __VA_ARGS__)

static bool is(const json_object *object, const char *field, const char *text) {
    return strcmp(bsm_json_text(object, field), text) == 0;
}

static double number(const json_object *object, const char *field) {
    return bsm_json_number(bsm_json_field(object, field));
}

static bool is_128x128(const json_object *block) {
    return bsm_json_number(bsm_json_item(block, 0)) == 128 && bsm_json_number(bsm_json_item(block, 1)) == 128;
}

// ---- Configs that name one scheme for the whole model

typedef struct {
    const char *name; // a quant_method, or ModelOpt's quant_algo
    bsm_format format;
    bool has_input_scale, has_plain_inputs, experts_only;
} scheme;

static const scheme SCHEMES[] = {
    {"fp8", .format = BSM_FORMAT_FP8_TENSOR},
    {"fbgemm_fp8", .format = BSM_FORMAT_FP8_ROW},
    {"mxfp4", BSM_FORMAT_MXFP4, .has_plain_inputs = true, .experts_only = true},
    {"mxfp8", .format = BSM_FORMAT_MXFP8},
    {"FP8", BSM_FORMAT_FP8_TENSOR, .has_input_scale = true},
    {"FP8_PER_CHANNEL_PER_TOKEN", .format = BSM_FORMAT_FP8_ROW},
    {"FP8_PB_WO", .format = BSM_FORMAT_FP8_BLOCK},
    {"MXFP8", .format = BSM_FORMAT_MXFP8},
    {"NVFP4", .format = BSM_FORMAT_NVFP4},
    {"W4A16_NVFP4", BSM_FORMAT_NVFP4, .has_plain_inputs = true},
};

static bsm_formats formats_of(const scheme *chosen, bsm_format plain) {
    return (bsm_formats){chosen->has_plain_inputs ? plain : chosen->format, chosen->format,
                         .static_scale = chosen->has_input_scale};
}

static bsm_status find_scheme(const json_object *quantization, const char *field, const scheme **found) {
    for (*found = SCHEMES; *found < SCHEMES + BSM_COUNT(SCHEMES); (*found)++)
        if (is(quantization, field, (*found)->name)) return BSM_OK;
    return REFUSE("there are no kernels for the %s '%.64s'", field, bsm_json_text(quantization, field));
}

static bsm_status apply_scheme(const json_object *quantization, const char *field, bsm_format plain,
                               bsm_weights *weights) {
    const scheme *chosen = NULL;
    BSM_TRY(find_scheme(quantization, field, &chosen));
    const json_object *block = bsm_json_field(quantization, "weight_block_size");
    const bool has_blocks = block && chosen->format == BSM_FORMAT_FP8_TENSOR;
    if (has_blocks && !is_128x128(block)) return REFUSE("there are no kernels for a weight_block_size but [128, 128]");
    bsm_formats formats = formats_of(chosen, plain);
    if (has_blocks) formats.a = formats.b = BSM_FORMAT_FP8_BLOCK;
    formats.pow2_scales = has_blocks && is(quantization, "scale_fmt", "ue8m0");
    formats.static_scale |= is(quantization, "activation_scheme", "static");
    for (bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++)
        if (bsm_may_be_quantized(weight) && (!chosen->experts_only || weight->experts)) weight->formats = formats;
    return BSM_OK;
}

// ---- INT4

// 0 if we have no such format. A group of -1 is the row.
static bsm_format int4_format(double bits, double group) {
    if (bits != 4) return 0;
    return group == 128  ? BSM_FORMAT_INT4_G128
           : group == 64 ? BSM_FORMAT_INT4_G64
           : group == 32 ? BSM_FORMAT_INT4_G32
           : group == -1 ? BSM_FORMAT_INT4_ROW
                         : 0;
}

static bool is_set(const json_object *object, const char *field, bool usual) {
    const json_object *value = bsm_json_field(object, field);
    return value ? json_object_get_boolean(value) : usual;
}

static bsm_status apply_awq_or_gptq(const json_object *quantization, bsm_format plain, bsm_weights *weights) {
    const bool is_awq = is(quantization, "quant_method", "awq");
    const bsm_formats formats = {plain, int4_format(number(quantization, "bits"), number(quantization, "group_size")),
                                 .zero_points = is_awq || !is_set(quantization, "sym", true)};
    if (!formats.b) return REFUSE("integer weights need 4 bits, and a group_size of 32, 64, 128 or -1");
    if (is_set(quantization, "desc_act", false) && formats.b != BSM_FORMAT_INT4_ROW)
        return REFUSE("there are no kernels for groups in activation order (desc_act)");
    for (bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++)
        if (bsm_may_be_quantized(weight)) weight->formats = formats;
    return BSM_OK;
}

// Only the routed experts are INT4.
static void apply_w4afp8(bsm_weights *weights) {
    const bsm_formats of_experts = {BSM_FORMAT_FP8_TENSOR, BSM_FORMAT_INT4_G128, .static_scale = true};
    const bsm_formats of_others = {BSM_FORMAT_FP8_BLOCK, .b = BSM_FORMAT_FP8_BLOCK};
    for (bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++)
        if (bsm_may_be_quantized(weight)) weight->formats = weight->experts ? of_experts : of_others;
}

// ---- compressed-tensors, which describes the weights and inputs of each group of modules

// 0 if we have no such format.
static bsm_format format_of_tensor(const json_object *tensor) {
    const double bits = number(tensor, "num_bits"), group = number(tensor, "group_size");
    if (is(tensor, "type", "int")) return int4_format(bits, is(tensor, "strategy", "channel") ? -1 : group);
    if (!is(tensor, "type", "float")) return 0;
    if (bits == 4) return group == 16 ? BSM_FORMAT_NVFP4 : group == 32 ? BSM_FORMAT_MXFP4 : 0;
    if (bits != 8) return 0;
    if (is(tensor, "strategy", "tensor")) return BSM_FORMAT_FP8_TENSOR;
    if (is(tensor, "strategy", "channel") || is(tensor, "strategy", "token")) return BSM_FORMAT_FP8_ROW;
    if (is(tensor, "strategy", "block"))
        return is_128x128(bsm_json_field(tensor, "block_structure")) ? BSM_FORMAT_FP8_BLOCK : 0;
    return group == 128 ? BSM_FORMAT_FP8_1X128 : group == 32 ? BSM_FORMAT_MXFP8 : 0;
}

static bsm_status apply_group(const char *name, const json_object *group, bsm_format plain, bsm_weights *weights) {
    const json_object *inputs = bsm_json_field(group, "input_activations"), *stored = bsm_json_field(group, "weights");
    bsm_problem pair = {.a = inputs ? format_of_tensor(inputs) : plain, .b = format_of_tensor(stored)};
    if (bsm_needs_packing(pair.a, pair.b)) pair.b_layout = BSM_PACKED;
    if (!pair.a || !pair.b || bsm_problem_finish(&pair) != BSM_OK)
        return REFUSE("there are no kernels for the weights and input_activations of '%.64s'", name);
    if (is(stored, "actorder", "group") || is(stored, "actorder", "dynamic") || is(stored, "actorder", "true"))
        return REFUSE("there are no kernels for the groups in activation order (actorder) of '%.64s'", name);
    const bsm_formats formats = {pair.a, pair.b, .static_scale = !is_set(inputs, "dynamic", false),
                                 .zero_points = bsm_is_int4(pair.b) && !is_set(stored, "symmetric", true)};
    return bsm_format_modules(bsm_json_field(group, "targets"), formats, weights);
}

static bool targets_all(const json_object *group) {
    const char *first = bsm_json_string(bsm_json_item(bsm_json_field(group, "targets"), 0));
    return first && strcmp(first, "Linear") == 0;
}

// A group that names its modules overrides one that takes them all.
static bsm_status apply_groups(const json_object *quantization, bsm_format plain, bsm_weights *weights) {
    const json_object *groups = bsm_json_field(quantization, "config_groups");
    if (!json_object_is_type(groups, json_type_object)) return BSM_OK;
    struct json_object_iter each;
    json_object_object_foreachC(groups, each) {
        if (targets_all(each.val)) BSM_TRY(apply_group(each.key, each.val, plain, weights));
    }
    json_object_object_foreachC(groups, each) {
        if (!targets_all(each.val)) BSM_TRY(apply_group(each.key, each.val, plain, weights));
    }
    return BSM_OK;
}

// ---- ModelOpt's MIXED_PRECISION, which names a scheme for each module or for one that holds it

static const json_object *entry_for(const json_object *modules, const bsm_weight *weight) {
    bsm_line name = bsm_line_of("%s", weight->module);
    for (char *dot = name.text + strlen(name.text); dot; dot = strrchr(name.text, '.')) {
        *dot = '\0';
        if (bsm_json_field(modules, name.text)) return bsm_json_field(modules, name.text);
    }
    return NULL;
}

static bsm_status apply_mixed(const json_object *quantization, bsm_format plain, bsm_weights *weights) {
    const json_object *modules = bsm_json_field(quantization, "quantized_layers");
    if (!modules) return REFUSE("MIXED_PRECISION needs quantized_layers, which hf_quant_config.json should hold");
    for (bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++) {
        const json_object *entry = weight->is_unquantized ? NULL : entry_for(modules, weight);
        const scheme *chosen = NULL;
        if (!entry) continue;
        BSM_TRY(find_scheme(entry, "quant_algo", &chosen));
        weight->formats = formats_of(chosen, plain);
    }
    return BSM_OK;
}

// ---- The whole

static bsm_status apply_uniform(const json_object *quantization, const char *field, bsm_format plain,
                                bsm_weights *weights) {
    static const char *const exclusions[] = {"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert"};
    if (is(quantization, field, "compressed-tensors"))
        BSM_TRY(apply_groups(quantization, plain, weights));
    else if (is(quantization, field, "awq") || is(quantization, field, "gptq"))
        BSM_TRY(apply_awq_or_gptq(quantization, plain, weights));
    else if (is(quantization, field, "w4afp8"))
        apply_w4afp8(weights);
    else
        BSM_TRY(apply_scheme(quantization, field, plain, weights));
    for (int i = 0; i < BSM_COUNT(exclusions); i++)
        BSM_TRY(bsm_format_modules(bsm_json_field(quantization, exclusions[i]), (bsm_formats){0}, weights));
    return BSM_OK;
}

bsm_status bsm_apply_quantization(const bsm_saved_quantization *saved, bsm_format plain, bsm_weights *weights) {
    const json_object *quantization = saved->own_file ? saved->own_file : saved->in_config;
    const json_object *nested = bsm_json_field(quantization, "quantization"); // as in hf_quant_config.json
    if (nested) quantization = nested;
    if (!quantization) return BSM_OK;
    const char *field = bsm_json_field(quantization, "quant_algo") ? "quant_algo" : "quant_method";
    const bool is_mixed = is(quantization, field, "MIXED_PRECISION");
    if (!is_mixed) BSM_TRY(apply_uniform(quantization, field, plain, weights));
    // The modules that ModelOpt left alone stay as they were in the FP8 checkpoint that it began with.
    if (is_mixed && is(saved->in_config, "quant_method", "fp8"))
        BSM_TRY(apply_scheme(saved->in_config, "quant_method", plain, weights));
    for (bsm_weight *weight = weights->all; saved->has_fp4_experts && weight < weights->all + weights->count; weight++)
        if (weight->experts) weight->formats = (bsm_formats){plain, .b = BSM_FORMAT_MXFP4};
    if (is_mixed) BSM_TRY(apply_mixed(quantization, plain, weights));
    return BSM_OK;
}

// Beside FP4 weights, 16-bit inputs are both faster and closer than FP4 ones on Hopper. An FP8 input with no stored
// scale gets one for each token, which needs no second pass. Each part of a fused weight has a tensor scale of its own,
// which is given to its rows. A linear layer packs FP4 weights whose inputs have 16 bits.
bsm_formats bsm_served_formats(const bsm_weight *weight, bsm_format plain) {
    bsm_formats served = weight->formats;
    if (!served.a) return served;
    if (bsm_format_of(served.a)->element == BSM_E2M1 && !served.is_asked) served.a = plain;
    served.is_packed =
        !weight->experts && !bsm_format_of(served.a)->scaled && bsm_format_of(served.b)->element == BSM_E2M1;
    if (served.is_asked) return served;
    if (served.a == BSM_FORMAT_FP8_TENSOR && !served.static_scale) served.a = BSM_FORMAT_FP8_ROW;
    if (served.b == BSM_FORMAT_FP8_TENSOR && weight->parts[1].units) served.b = BSM_FORMAT_FP8_ROW;
    served.static_scale = served.a == BSM_FORMAT_FP8_TENSOR;
    return served;
}
