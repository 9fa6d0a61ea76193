-- Serves: llama mistral ministral ministral3 LlamaForCausalLM MistralForCausalLM

return blocks(function(block) return llama_block(block, { bias = flag "attention_bias" }) end)
