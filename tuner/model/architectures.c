// The weights that each architecture has. Fields and modules have the names that the transformers package gives them.
#include "weights.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCKS_MAX = 512, BLOCK_WEIGHTS_MAX = 12 };

typedef struct {
    bsm_json_reader config;
    bsm_weights *weights;
    int64_t hidden;
    int block;
} builder;

static int64_t size_of(builder *b, const char *field) { return bsm_json_size(&b->config, field); }

static bsm_weight_part part_of(builder *b, const char *field, int64_t unit_size) {
    return (bsm_weight_part){.units = size_of(b, field), .unit_size = unit_size, .field = field};
}

static bsm_weight *add(builder *b, const char *module, bsm_weight weight) {
    snprintf(weight.module, sizeof weight.module, "model.layers.%d.%s", b->block, module);
    if (!weight.other_side) weight.other_side = b->hidden;
    b->weights->all[b->weights->count] = weight;
    return &b->weights->all[b->weights->count++];
}

// ---- Attention

// A `usual_head_size` of 0 shares the hidden size among the heads.
static void add_attention(builder *b, int64_t usual_head_size, bool qkv_bias, bool output_bias) {
    const int64_t heads = size_of(b, "num_attention_heads");
    const int64_t head_size =
        bsm_json_size_or(&b->config, "head_dim", usual_head_size ? usual_head_size : BSM_MAX(b->hidden / heads, 1));
    const bsm_weight_part query = part_of(b, "num_attention_heads", head_size);
    const bsm_weight_part key = {bsm_json_size_or(&b->config, "num_key_value_heads", heads), head_size,
                                 "num_key_value_heads", .repeats = true};
    add(b, "self_attn.q_proj",
        (bsm_weight){"qkv_proj", .sharding = BSM_SHARDS_N, .parts = {query, key, key}, .has_bias = qkv_bias});
    add(b, "self_attn.o_proj",
        (bsm_weight){"o_proj", .sharding = BSM_SHARDS_K, .parts = {query}, .has_bias = output_bias});
}

// The projections down to the latents are small and feed every head, so each rank has them whole.
static void add_latent_attention(builder *b) {
    const bool bias = bsm_json_flag(&b->config, "attention_bias", false);
    const int64_t plain = size_of(b, "qk_nope_head_dim"), rotary = size_of(b, "qk_rope_head_dim");
    const int64_t value = size_of(b, "v_head_dim"), kv_rank = size_of(b, "kv_lora_rank");
    const int64_t q_rank = bsm_json_size_or(&b->config, "q_lora_rank", 0);
    const bsm_weight_part query = part_of(b, "num_attention_heads", plain + rotary);
    const bsm_weight_part q_latent = {.units = q_rank, .unit_size = 1};
    const bsm_weight_part kv_latent = {.units = kv_rank + rotary, .unit_size = 1};
    if (q_rank) {
        add(b, "self_attn.q_a_proj", (bsm_weight){"qkv_a_proj", .parts = {q_latent, kv_latent}, .has_bias = bias});
        add(b, "self_attn.q_b_proj",
            (bsm_weight){"q_b_proj", .sharding = BSM_SHARDS_N, .parts = {query}, .other_side = q_rank});
    } else {
        add(b, "self_attn.q_proj", (bsm_weight){"q_proj", .sharding = BSM_SHARDS_N, .parts = {query}});
        add(b, "self_attn.kv_a_proj_with_mqa", (bsm_weight){"kv_a_proj", .parts = {kv_latent}, .has_bias = bias});
    }
    add(b, "self_attn.kv_b_proj",
        (bsm_weight){"kv_b_proj", .sharding = BSM_SHARDS_N, .parts = {part_of(b, "num_attention_heads", plain + value)},
                     .other_side = kv_rank});
    add(b, "self_attn.o_proj",
        (bsm_weight){"o_proj", .sharding = BSM_SHARDS_K, .parts = {part_of(b, "num_attention_heads", value)},
                     .has_bias = bias});
}

// ---- MLPs and experts

typedef struct {
    const char *up_name, *up_module, *down_name, *down_module;
} mlp_names;

static const mlp_names DENSE = {"gate_up_proj", "mlp.gate_proj", "down_proj", "mlp.down_proj"};
static const mlp_names QWEN_SHARED = {"shared_gate_up_proj", "mlp.shared_expert.gate_proj", "shared_down_proj",
                                      "mlp.shared_expert.down_proj"};
static const mlp_names DEEPSEEK_SHARED = {"shared_gate_up_proj", "mlp.shared_experts.gate_proj", "shared_down_proj",
                                          "mlp.shared_experts.down_proj"};
static const mlp_names EXPERTS = {"experts_gate_up_proj", "mlp.experts.0.gate_proj", "experts_down_proj",
                                  "mlp.experts.0.down_proj"};
static const mlp_names MIXTRAL_EXPERTS = {"experts_gate_up_proj", "block_sparse_moe.experts.0.w1", "experts_down_proj",
                                          "block_sparse_moe.experts.0.w2"};
static const mlp_names GPT_OSS_EXPERTS = {"experts_gate_up_proj", "mlp.experts.gate_up_proj", "experts_down_proj",
                                          "mlp.experts.down_proj"};

static void add_pair(builder *b, const mlp_names *names, bsm_weight_part inner, bsm_weight common) {
    bsm_weight *up = add(b, names->up_module, common), *down = add(b, names->down_module, common);
    up->name = names->up_name;
    up->sharding = BSM_SHARDS_N;
    up->parts[0] = up->parts[1] = inner;
    down->name = names->down_name;
    down->sharding = BSM_SHARDS_K;
    down->parts[0] = inner;
}

static void add_mlp(builder *b, const mlp_names *names, bsm_weight_part inner) {
    add_pair(b, names, inner, (bsm_weight){.kind = BSM_MLP, .has_bias = bsm_json_flag(&b->config, "mlp_bias", false)});
}

static void add_dense_mlp(builder *b) { add_mlp(b, &DENSE, part_of(b, "intermediate_size", 1)); }

// Releases of transformers differ in the name under which they save it.
static int count_experts(builder *b, const char *field) {
    const bool renamed =
        !bsm_json_field(b->config.object, field) && bsm_json_field(b->config.object, "num_local_experts");
    return (int)size_of(b, renamed ? "num_local_experts" : field);
}

// Returns the router.
static bsm_weight *add_experts(builder *b, const mlp_names *names, const char *count_field, const char *width_field,
                               bool bias) {
    const int experts = count_experts(b, count_field), per_token = (int)size_of(b, "num_experts_per_tok");
    bsm_weight *router = add(
        b, "mlp.gate",
        (bsm_weight){"router", .kind = BSM_ROUTER, .parts = {{.units = experts, .unit_size = 1}}, .has_bias = bias});
    add_pair(b, names, part_of(b, width_field, 1),
             (bsm_weight){.kind = BSM_EXPERTS, .has_bias = bias, .experts = experts, .experts_per_token = per_token});
    return router;
}

static bool is_qwen_block_sparse(builder *b) {
    const json_object *dense_blocks = bsm_json_field(b->config.object, "mlp_only_layers");
    for (size_t i = 0; i < bsm_json_count(dense_blocks); i++)
        if (bsm_json_number(bsm_json_item(dense_blocks, i)) == b->block) return false;
    return (b->block + 1) % bsm_json_size_or(&b->config, "decoder_sparse_step", 1) == 0;
}

// ---- Blocks

static void add_biased_attention(builder *b, int64_t usual_head_size, bool usual_bias) {
    const bool bias = bsm_json_flag(&b->config, "attention_bias", usual_bias);
    add_attention(b, usual_head_size, bias, bias);
}

static void add_llama_block(builder *b) {
    add_biased_attention(b, 0, false);
    add_dense_mlp(b);
}

static void add_qwen2_block(builder *b) {
    add_attention(b, 0, true, false);
    add_dense_mlp(b);
}

static void add_qwen3_block(builder *b) {
    add_biased_attention(b, 128, false);
    add_dense_mlp(b);
}

static void add_qwen2_moe_block(builder *b) {
    add_attention(b, 0, bsm_json_flag(&b->config, "qkv_bias", true), false);
    if (!is_qwen_block_sparse(b)) {
        add_dense_mlp(b);
        return;
    }
    add_experts(b, &EXPERTS, "num_experts", "moe_intermediate_size", false);
    add_mlp(b, &QWEN_SHARED, part_of(b, "shared_expert_intermediate_size", 1));
    add(b, "mlp.shared_expert_gate",
        (bsm_weight){"shared_expert_gate", .kind = BSM_ROUTER, .parts = {{.units = 1, .unit_size = 1}}});
}

static void add_qwen3_moe_block(builder *b) {
    add_biased_attention(b, 0, false);
    if (is_qwen_block_sparse(b))
        add_experts(b, &EXPERTS, "num_experts", "moe_intermediate_size", false);
    else
        add_dense_mlp(b);
}

static void add_mixtral_block(builder *b) {
    add_attention(b, 0, false, false);
    add_experts(b, &MIXTRAL_EXPERTS, "num_local_experts", "intermediate_size", false);
}

static void add_deepseek_block(builder *b) {
    add_latent_attention(b);
    if (b->block < bsm_json_size_or(&b->config, "first_k_dense_replace", 0)) {
        add_dense_mlp(b);
        return;
    }
    add_experts(b, &EXPERTS, "n_routed_experts", "moe_intermediate_size", false)->fp32_out = true;
    bsm_weight_part shared = part_of(b, "moe_intermediate_size", 1);
    shared.units *= bsm_json_size_or(&b->config, "n_shared_experts", 0);
    if (shared.units) add_mlp(b, &DEEPSEEK_SHARED, shared);
}

static void add_gpt_oss_block(builder *b) {
    add_biased_attention(b, 64, true);
    add_experts(b, &GPT_OSS_EXPERTS, "num_local_experts", "intermediate_size", true);
}

typedef struct {
    const char *model_type, *class_name;
    void (*add_block)(builder *b);
    bool is_fused; // each block is as Llama's: query, key and value; output; gate and up; down
} architecture;

static const architecture ARCHITECTURES[] = {
    {"llama", "LlamaForCausalLM", add_llama_block, true},
    {"mistral", "MistralForCausalLM", add_llama_block, true},
    {"qwen2", "Qwen2ForCausalLM", add_qwen2_block, true},
    {"qwen3", "Qwen3ForCausalLM", add_qwen3_block, true},
    {"qwen2_moe", "Qwen2MoeForCausalLM", add_qwen2_moe_block, false},
    {"qwen3_moe", "Qwen3MoeForCausalLM", add_qwen3_moe_block, false},
    {"mixtral", "MixtralForCausalLM", add_mixtral_block, false},
    {"deepseek_v3", "DeepseekV3ForCausalLM", add_deepseek_block, false},
    {"gpt_oss", "GptOssForCausalLM", add_gpt_oss_block, false},
};

// A model that borrows an architecture may keep its class under a type of its own.
static bsm_status find_architecture(const json_object *config, const architecture **found) {
    const char *type = bsm_json_text(config, "model_type");
    const char *class_name = bsm_json_string(bsm_json_item(bsm_json_field(config, "architectures"), 0));
    bsm_line known = {0};
    for (*found = ARCHITECTURES; *found < ARCHITECTURES + BSM_COUNT(ARCHITECTURES); (*found)++) {
        if (!strcmp(type, (*found)->model_type) || (class_name && !strcmp(class_name, (*found)->class_name)))
            return BSM_OK;
        bsm_line_add(&known, "%s%s", *known.text ? ", " : "", (*found)->model_type);
    }
    if (!*type && !class_name)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "it names no model_type; list the GEMMs in a CSV file, and pass --shapes");
    return BSM_FAIL(BSM_ERROR_ARGUMENT,
                    "the architecture '%.64s' is not one of %s; list its GEMMs in a CSV file, and pass --shapes",
                    *type ? type : class_name, known.text);
}

bsm_status bsm_list_weights(const json_object *config, bsm_weights *weights) {
    const architecture *chosen = NULL;
    BSM_TRY(find_architecture(config, &chosen));
    builder b = {.config = {.object = config}, .weights = weights};
    b.hidden = size_of(&b, "hidden_size");
    const int64_t blocks = size_of(&b, "num_hidden_layers");
    if (blocks > BLOCKS_MAX) return BSM_FAIL(BSM_ERROR_ARGUMENT, "num_hidden_layers may be at most %d", BLOCKS_MAX);
    *weights = (bsm_weights){.all = calloc((size_t)blocks * BLOCK_WEIGHTS_MAX + 1, sizeof *weights->all)};
    if (!weights->all) return BSM_OUT_OF_MEMORY();

    for (; b.block < blocks; b.block++) {
        bsm_weight *block = weights->all + weights->count;
        chosen->add_block(&b);
        if (!chosen->is_fused) continue;
        block[0].fused_input = b.block == 0 ? BSM_FIRST_NORM : BSM_RESIDUAL_NORM;
        block[2].fused_input = BSM_RESIDUAL_NORM;
        block[3].fused_input = BSM_SWIGLU;
    }
    weights->all[weights->count++] = (bsm_weight){
        "lm_head", "lm_head", BSM_HEAD, BSM_SHARDS_N, {part_of(&b, "vocab_size", 1)}, .other_side = b.hidden};
    return b.config.status;
}
