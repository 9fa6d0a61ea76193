-- Serves: llama4_text

local function has_experts(block)
    if config.moe_layers then return has(config.moe_layers, block) end
    return (block + 1) % size("interleave_moe_layer_step", 1) == 0
end

local function feed_forward(block)
    if not has_experts(block) then return mlp("feed_forward", part "intermediate_size_mlp") end
    local count, inner = size "num_local_experts", part "intermediate_size"
    return within("feed_forward", {
        router("router", count),
        experts("experts.0", count, inner, { weigh_input = true }),
        mlp("shared_expert", inner, { shared = true }),
    })
end

return blocks(function(block) return { attention { bias = flag "attention_bias" }, feed_forward(block) } end)
