-- Serves: deepseek_v4 DeepseekV4ForCausalLM
-- The first output projection is a batch of small products, and the hyper-connections are no plain GEMMs.

local OVERLAPPING_RATIO = 4 -- such a compressor has two windows, and an indexer
local RATIOS = {
    sliding_attention = 0,
    compressed_sparse_attention = OVERLAPPING_RATIO,
    heavily_compressed_attention = 128,
}

local function compressor(name, module, width)
    return replicated(name, module, { whole(width), whole(width) }, { unquantized = true, fp32 = true })
end

local function compression(block)
    local ratio = entry(config.compress_ratios, block) or RATIOS[entry(config.layer_types, block)]
    if not ratio then error("compress_ratios is missing", 0) end
    if ratio == 0 then return {} end
    if ratio ~= OVERLAPPING_RATIO then return compressor("compressor", "compressor.wkv", size "head_dim") end
    local width, heads = size "index_head_dim", size "index_n_heads"
    return {
        compressor("compressor", "compressor.wkv", 2 * size "head_dim"),
        compressor("indexer_compressor", "indexer.compressor.wkv", 2 * width),
        replicated("indexer_wq_b", "indexer.wq_b", { whole(heads * width) }, { other = size "q_lora_rank" }),
        replicated("indexer_weights", "indexer.weights_proj", { whole(heads) }, { unquantized = true }),
    }
end

return blocks(function(block)
    local rank = size "q_lora_rank"
    return {
        within("attn", {
            replicated("wq_a_wkv", "wq_a", { whole(rank), whole(size "head_dim") }),
            column_parallel("wq_b", "wq_b", { part("num_attention_heads", size "head_dim") }, { other = rank }),
            compression(block),
            row_parallel("wo_b", "wo_b", { part("o_groups", size "o_lora_rank") }),
        }),
        routed_and_shared("ffn", { modules = { "w1", "w2" } }),
    }
end, { module = "layers" })
