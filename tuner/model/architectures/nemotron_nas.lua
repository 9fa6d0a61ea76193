-- Serves: nemotron-nas DeciLMForCausalLM
-- A Llama in which each block has sizes of its own, and may lack either half.

local function half(spec, weights_of)
    if spec.replace_with_linear then error("a block with replace_with_linear is not planned", 0) end
    return spec.no_op and {} or weights_of(spec)
end

local function attention_of(spec)
    return attention { key_heads = size "num_attention_heads" // spec.n_heads_in_group }
end

local function mlp_of(spec)
    local width = spec.intermediate_size or (math.floor(2 * spec.ffn_mult * size "hidden_size" / 3) + 255) // 256 * 256
    return mlp("mlp", { units = width, size = 1, field = "intermediate size" })
end

return blocks(function(block)
    local spec = entry(config.block_configs, block) or error("block_configs is missing", 0)
    return { half(spec.attention, attention_of), half(spec.ffn, mlp_of) }
end)
