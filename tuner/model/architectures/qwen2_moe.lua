-- Serves: qwen2_moe Qwen2MoeForCausalLM

return blocks(function(block)
    return { attention { bias = flag("qkv_bias", true), output_bias = false }, qwen_feed_forward(block) }
end)
