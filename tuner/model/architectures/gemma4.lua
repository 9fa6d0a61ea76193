-- Serves: gemma4_text

if size("hidden_size_per_layer_input", 0) > 0 or size("num_kv_shared_layers", 0) > 0 then
    error("Gemma's small models, with inputs for each layer or shared keys, are not planned", 0)
end

-- Where keys also serve as values, vLLM loads them twice.
local function attention_of(block)
    local options = { bias = flag "attention_bias" }
    if entry(config.layer_types, block) == "full_attention" then
        local own = (config.per_layer_config or {})[("%02d"):format(block)] or {}
        options.head_size = own.head_dim or size("global_head_dim", 512)
        options.key_heads = own.num_key_value_heads or flag "attention_k_eq_v" and config.num_global_key_value_heads
    end
    return attention(options)
end

return blocks(function(block)
    return {
        attention_of(block),
        mlp("mlp", part "intermediate_size"),
        flag "enable_moe_block" and {
            router("router.proj", size "num_experts", { fp32 = true }),
            experts("experts.0", size "num_experts", part "moe_intermediate_size"),
        } or {},
    }
end, { nested_module = "model.language_model.layers" })
