-- Serves: qwen3_moe qwen3_vl_moe_text Qwen3MoeForCausalLM

return blocks(function(block)
    return { attention_after_norm(block, { bias = flag "attention_bias" }), qwen_feed_forward(block) }
end, { nested_module = "model.language_model.layers" })
