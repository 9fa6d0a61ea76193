// The GEMMs of a language model, from its Hugging Face config.json, as one rank of a server runs them.
#ifndef BSM_MODEL_H
#define BSM_MODEL_H

#include "problem/layer.h"

enum { BSM_LAYERS_MAX = 128, BSM_BATCHES_MAX = 256 };

typedef struct {
    int64_t tokens[BSM_BATCHES_MAX];
    int count;
} bsm_batches;

// The GEMMs of one name and format, the quantizers of their input, or a whole mlp or moe, over all of the model's
// blocks.
typedef struct {
    char name[48];
    int count;
    int calls;                          // in one step of the vLLM plug-in; 0 where only other servers run it
    bsm_problem problem;                // all but its M
    int64_t experts, experts_per_token; // of the whole model; 0 unless the layer has experts
    int batches;                        // that the experts serve at once
    bool is_head;                       // which gets only the tokens that are sampled
    bsm_line warning;                   // why the problem differs from the rank's share, with the remedy
} bsm_layer;

typedef struct {
    bsm_layer layers[BSM_LAYERS_MAX];
    int count;
} bsm_model;

typedef struct {
    int tp;                   // ranks that share a batch
    int dp;                   // such groups, which each have a batch of their own but share the experts
    int ep;                   // the experts fall into this many sets, each cut over tp * dp / ep ranks
    bool has_a_scales;        // whether `fields` says how the activations' scales lie
    bool has_load;            // and whether it gives a load
    bsm_problem fields;       // each goes to the layers that can have it. A dtype overrides the quantization config.
    const char *architecture; // the path of a script, or NULL for the built-in ones
} bsm_deployment;

// `path` is whatever bsm_find_config() takes.
bsm_status bsm_read_model(const char *path, const bsm_deployment *deployment, bsm_model *model);

// What the layer computes for a batch of this many tokens.
bsm_status bsm_layer_problem(const bsm_layer *layer, int64_t tokens, bsm_problem *problem);

// A whole layer's parts, or else the problem as its own one part.
bsm_status bsm_kernels_of(const bsm_problem *problem, bsm_layer_parts *kernels);

// Whether they differ at most in M.
bool bsm_have_one_key(const bsm_problem *one, const bsm_problem *other);

// Such as "o_proj" or "experts.down".
bsm_line bsm_kernel_name(const bsm_layer *layer, const bsm_layer_part *part);

// The first layer that has the problem at some M, or NULL. It also gives that kernel for so many tokens.
// If the layer has that part only for fewer tokens or for more, `tokens` becomes the nearest such number.
const bsm_layer *bsm_find_layer(const bsm_model *model, const bsm_problem *problem, int64_t *tokens,
                                bsm_layer_part *part);

#endif
