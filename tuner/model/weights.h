// A model's weight matrices, whole, and fused as servers fuse them.
#ifndef BSM_WEIGHTS_H
#define BSM_WEIGHTS_H

#include "json.h"
#include "problem/problem.h"

typedef enum { BSM_ATTENTION, BSM_MLP, BSM_EXPERTS, BSM_ROUTER, BSM_HEAD } bsm_weight_kind;

// Which side tensor parallelism cuts.
typedef enum { BSM_REPLICATED, BSM_SHARDS_N, BSM_SHARDS_K } bsm_sharding;

// One of the matrices in a fused weight, by its extent along the side that may be cut. No rank takes part of a unit.
typedef struct {
    int64_t units, unit_size;
    const char *field; // of the config, which gives the units
    bool repeats;      // with fewer units than ranks, several ranks hold each
} bsm_weight_part;

typedef struct {
    bsm_format a, b;   // 0 where it is not quantized
    bool static_scale; // the checkpoint holds the input's scale
} bsm_formats;

// What comes just before a weight, where the vLLM plug-in does it in the quantizer.
typedef enum { BSM_NOTHING_FUSED, BSM_FIRST_NORM, BSM_RESIDUAL_NORM, BSM_SWIGLU } bsm_fused_input;

enum { BSM_PARTS_MAX = 3 };

typedef struct {
    const char *name;
    char module[80]; // its first part's name in the checkpoint
    bsm_weight_kind kind;
    bsm_sharding sharding;
    bsm_weight_part parts[BSM_PARTS_MAX]; // along K if that is cut, else along N
    int64_t other_side;
    bool has_bias, fp32_out;
    int experts, experts_per_token;
    bsm_formats formats;
    bsm_fused_input fused_input;
} bsm_weight;

typedef struct {
    bsm_weight *all; // from malloc
    int count;
} bsm_weights;

// Lists the weights of every block. The caller frees the list either way.
bsm_status bsm_list_weights(const json_object *config, bsm_weights *weights);

// Routers and the head stay in 16 bits.
static inline bool bsm_may_be_quantized(const bsm_weight *weight) { return weight->kind < BSM_ROUTER; }

// Sets the formats from a quantization config. `plain` is the format of activations that are not quantized.
bsm_status bsm_apply_quantization(const json_object *quantization, bsm_format plain, bsm_weights *weights);

#endif
