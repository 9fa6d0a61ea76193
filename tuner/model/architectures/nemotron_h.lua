-- Serves: nemotron_h
-- Each block has just one mixer.

local function mamba()
    local inner, bias = part("mamba_num_heads", size "mamba_head_dim"), flag "use_bias"
    local state = repeated(size "n_groups", size "ssm_state_size", "n_groups")
    return within("mixer", {
        column_parallel("in_proj", "in_proj", { inner, inner, state, state, part "mamba_num_heads" }, { bias = bias }),
        row_parallel("out_proj", "out_proj", { inner }, { bias = bias }),
    })
end

local function full_attention()
    local width = size(first_of("head_dim", "attention_head_dim"), head_size())
    return attention { module = "mixer", head_size = width, bias = flag "attention_bias" }
end

local function dense() return mlp("mixer", part "intermediate_size", { ungated = true }) end

local function moe()
    local count, latent = size "n_routed_experts", size("moe_latent_size", 0)
    local options = { ungated = true, hidden_size = latent > 0 and latent or nil }
    return within("mixer", {
        router("gate", count, { fp32 = true }),
        latent > 0 and {
            replicated("fc1_latent_proj", "fc1_latent_proj", { whole(latent) }),
            replicated("fc2_latent_proj", "fc2_latent_proj", { whole(size "hidden_size") }, { other = latent }),
        } or {},
        experts("experts.0", count, part "moe_intermediate_size", options),
        mlp("shared_experts", part "moe_shared_expert_intermediate_size", { ungated = true, shared = true }),
    })
end

local MIXERS = { M = mamba, mamba = mamba, linear_attention = mamba, E = moe, moe = moe, ["-"] = dense, mlp = dense }
MIXERS["*"], MIXERS.attention, MIXERS.full_attention = full_attention, full_attention, full_attention

local kinds = config.layers_block_type or config.hybrid_override_pattern or error("layers_block_type is missing", 0)
return blocks(function(block)
    local kind = type(kinds) == "string" and kinds:sub(block + 1, block + 1) or kinds[block + 1]
    return (MIXERS[kind] or error("no block is of the kind " .. tostring(kind), 0))()
end, { module = "backbone.layers", count = #kinds })
