-- Serves: qwen2 mimo Qwen2ForCausalLM

return blocks(function(block) return llama_block(block, { bias = true, output_bias = false }) end)
