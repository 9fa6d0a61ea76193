-- Serves: qwen3_next qwen3_5_text qwen3_5_moe_text

-- Qwen3-Next stores the fused projections, and Qwen3.5 their parts.
local function gated_delta_net()
    local is_fused = config.model_type == "qwen3_next"
    local key = part("linear_num_key_heads", size "linear_key_head_dim")
    local value, gates = part("linear_num_value_heads", size "linear_value_head_dim"), part "linear_num_value_heads"
    return within("linear_attn", {
        column_parallel("in_proj_qkvz", is_fused and "in_proj_qkvz" or "in_proj_qkv", { key, key, value, value }),
        column_parallel("in_proj_ba", is_fused and "in_proj_ba" or "in_proj_b", { gates, gates }),
        row_parallel("out_proj", "out_proj", { value }),
    })
end

local function has_full_attention(block)
    local kind = entry(config.layer_types, block)
    if kind then return kind == "full_attention" end
    return (block + 1) % size("full_attention_interval", 4) == 0
end

return blocks(function(block)
    local options = { head_size = head_size(256), bias = flag "attention_bias", gated = flag("attn_output_gate", true) }
    return { has_full_attention(block) and attention(options) or gated_delta_net(), qwen_feed_forward(block) }
end, { nested_module = "model.language_model.layers" })
