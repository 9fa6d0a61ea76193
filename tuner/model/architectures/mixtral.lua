-- Serves: mixtral minimax_m2 MixtralForCausalLM

return blocks(function()
    local count = size "num_local_experts"
    return {
        attention {},
        router("block_sparse_moe.gate", count, { fp32 = config.model_type == "minimax_m2" }),
        experts("block_sparse_moe.experts.0", count, part "intermediate_size", { modules = { "w1", "w2" } }),
    }
end)
