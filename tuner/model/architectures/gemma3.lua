-- Serves: gemma2 gemma3_text
-- The multimodal configs leave out each field that has its default.

local DEFAULTS = { num_attention_heads = 8, num_key_value_heads = 4, head_dim = 256, vocab_size = 262208 }
for field, value in pairs(DEFAULTS) do config[field] = config[field] or value end

return blocks(function()
    return { attention { bias = flag "attention_bias" }, mlp("mlp", part "intermediate_size") }
end)
