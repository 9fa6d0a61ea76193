-- Serves: gpt_oss GptOssForCausalLM

return blocks(function()
    local count = size(first_of("num_local_experts", "num_experts"))
    local options = { bias = true, after = "clamped_interleaved_swiglu", modules = { "gate_up_proj", "down_proj" } }
    return {
        attention { head_size = head_size(64), bias = flag("attention_bias", true) },
        router("mlp.router", count, { bias = true }),
        experts("mlp.experts", count, part "intermediate_size", options),
    }
end)
