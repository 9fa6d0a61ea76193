-- Serves: deepseek_v3 deepseek_v32 kimi_k2 glm_moe_dsa glm4_moe_lite DeepseekV3ForCausalLM

-- It chooses the tokens that sparse attention reads. Some blocks use an earlier one's choice.
local function indexer(block)
    if not config.index_n_heads or entry(config.indexer_types, block) == "shared" then return {} end
    local width, heads = size "index_head_dim", size "index_n_heads"
    return within("self_attn.indexer", {
        replicated("indexer_wq_b", "wq_b", { whole(heads * width) }, { other = size "q_lora_rank" }),
        replicated("indexer_wk", "wk", { whole(width), whole(heads) }, { unquantized = true }),
    })
end

return blocks(function(block)
    local feed_forward = is_dense(block) and mlp("mlp", part "intermediate_size") or routed_and_shared "mlp"
    return { latent_attention(), indexer(block), feed_forward }
end)
