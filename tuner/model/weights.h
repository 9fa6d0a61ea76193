// A model's weight matrices, whole, and fused as servers fuse them; and the steps from its config to its layers.
#ifndef BSM_WEIGHTS_H
#define BSM_WEIGHTS_H

#include "json.h"
#include "model.h"

#include <limits.h>

// Which side tensor parallelism cuts.
typedef enum { BSM_REPLICATED, BSM_SHARDS_N, BSM_SHARDS_K } bsm_sharding;

// One of the matrices in a fused weight, by its extent along the side that may be cut. No rank takes part of a unit.
typedef struct {
    int64_t units, unit_size;
    char field[40]; // of the config, which gives the units
    bool repeats;   // with fewer units than ranks, several ranks hold each
} bsm_weight_part;

typedef struct {
    bsm_format a, b;   // 0 where it is not quantized
    bool static_scale; // the checkpoint holds the input's scale
    bool pow2_scales;  // the input's are rounded up to powers of two
    bool zero_points;
    bool is_packed; // though the pair has other kernels too
    bool is_asked;  // by the user, in place of the checkpoint's
} bsm_formats;

// What comes just before a weight, where the plug-ins fuse it: a norm, or the activation of the weight listed before.
typedef enum {
    BSM_NOTHING_FUSED,
    BSM_FIRST_NORM,
    BSM_RESIDUAL_NORM,
    BSM_SWIGLU,
    BSM_CLAMPED_SWIGLU,
    BSM_INTERLEAVED_SWIGLU, // gpt-oss's, which is clamped too
    BSM_GEGLU,
    BSM_RELU2
} bsm_fused_input;

enum { BSM_PARTS_MAX = 6 };

typedef struct {
    char name[40];
    char module[120]; // its first part's name in the checkpoint
    bsm_sharding sharding;
    bsm_weight_part parts[BSM_PARTS_MAX]; // along K if that is cut, else along N
    int64_t other_side;
    bool has_bias, fp32_out, is_head;
    bool is_unquantized; // whatever the checkpoint's scheme, as a router is
    int64_t experts, experts_per_token;
    bool weighs_input; // of experts, and not their output
    bsm_formats formats;
    bsm_fused_input fused_input;
} bsm_weight;

typedef struct {
    bsm_weight *all; // from malloc
    int count;
} bsm_weights;

// `model` is its config.json, that file's folder, or a name such as Qwen/Qwen3-8B that has been downloaded from Hugging
// Face.
bsm_status bsm_find_config(const char *model, char path[PATH_MAX]);

// The part of a config that describes the language model.
const json_object *bsm_text_config(const json_object *whole_config);

// Lists the weights of every block, by this script or, if that is NULL, by the built-in one for the config. The caller
// frees the list either way.
bsm_status bsm_list_weights(const json_object *whole_config, const char *script_path, bsm_weights *weights);

// By a scheme for the whole model. The head is quantized only where a config names it.
static inline bool bsm_may_be_quantized(const bsm_weight *weight) {
    return !weight->is_unquantized && !weight->is_head;
}

typedef struct {
    const json_object *in_config, *own_file; // each may be NULL
    bool has_fp4_experts;                    // beside FP8, as DeepSeek-V4 has
} bsm_saved_quantization;

// Sets the formats as a checkpoint has them. `plain` is the format of activations that are not quantized.
bsm_status bsm_apply_quantization(const bsm_saved_quantization *saved, bsm_format plain, bsm_weights *weights);

// Gives the formats to each weight that may be quantized and that the list names. An entry is "Linear" for all of them,
// "re:" and a regular expression, or some whole components of a module's name, in which * stands for anything.
bsm_status bsm_format_modules(const json_object *list, bsm_formats formats, bsm_weights *weights);

// The formats in which the plug-ins and the Python loader run a weight.
bsm_formats bsm_served_formats(const bsm_weight *weight, bsm_format plain);

// Sets the layer's N, K and groups; its formats must be set. A share that would cut a block of scales is widened to
// whole blocks, and the layer gets a warning.
bsm_status bsm_take_share(const bsm_weight *weight, const bsm_deployment *deployment, bsm_layer *layer);

// `plain` is the format of what is not quantized.
bsm_status bsm_add_layers(const bsm_weights *weights, const bsm_deployment *deployment, bsm_format plain,
                          bsm_model *model);

#endif
