-- Serves: qwen3 qwen3_vl_text Qwen3ForCausalLM

return blocks(function(block)
    return llama_block(block, { head_size = head_size(128), bias = flag "attention_bias" })
end, { nested_module = "model.language_model.layers" })
