-- Serves: glm4_moe glm4v_moe_text

return blocks(function(block)
    local feed_forward = is_dense(block) and mlp("mlp", part "intermediate_size") or routed_and_shared "mlp"
    return { attention { bias = flag "attention_bias", output_bias = false }, feed_forward }
end, { nested_module = "model.language_model.layers" })
