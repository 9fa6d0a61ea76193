-- Serves: minimax_m3 minimax_m3_vl minimax_m3_vl_text

-- The indexer's queries and its one key are fused behind the values.
local function indexer_parts(block)
    local sparse = config.sparse_attention_config
    local is_sparse = sparse and entry(sparse.sparse_attention_freq, block) == 1
    if not (is_sparse or entry(config.layer_types, block) == "minimax_m3_sparse") then return {} end
    local width = sparse and sparse.sparse_index_dim or size "index_head_dim"
    local heads = sparse and sparse.sparse_num_index_heads or size "index_n_heads"
    return { repeated(heads, width, "index heads"), repeated(1, width) }
end

local function feed_forward(block)
    if is_dense(block) then return mlp("mlp", part "dense_intermediate_size") end
    local count = size "num_local_experts"
    return within("block_sparse_moe", {
        router("gate", count, { fp32 = true }),
        experts("experts.0", count, part "intermediate_size", { modules = { "w1", "w2" } }),
        mlp("shared_experts", part "shared_intermediate_size", { shared = true }),
    })
end

return blocks(function(block) return { attention { more = indexer_parts(block) }, feed_forward(block) } end)
