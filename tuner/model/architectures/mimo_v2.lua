-- Serves: mimo_v2_flash

local function attention_of(block)
    local options = { value_size = size "v_head_dim", bias = flag "attention_bias", output_bias = false }
    if entry(config.hybrid_layer_pattern, block) == 1 or entry(config.layer_types, block) == "sliding_attention" then
        options.heads = first_of("swa_num_attention_heads", "num_attention_heads")
        options.key_heads = size("swa_num_key_value_heads", 2 * size "num_key_value_heads")
        options.head_size = size("swa_head_dim", head_size())
        options.value_size = size("swa_v_head_dim", options.value_size)
    end
    return attention(options)
end

return blocks(function(block)
    return { attention_of(block), is_dense(block) and mlp("mlp", part "intermediate_size") or routed_and_shared "mlp" }
end)
