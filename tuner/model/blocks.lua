-- What every architecture script is given: a config's fields, and the usual parts of a block. docs/architectures.md is
-- their manual. A module's name is the checkpoint's, and weights are fused as vLLM fuses them.

local is_built_in = ...
local SIZE_MAX, BLOCKS_MAX = 1 << 24, 512

-- ---- The config

function size(field, default)
    local value, least = config[field], default == 0 and 0 or 1
    if value == nil then return default or error(field .. " is missing", 0) end
    value = type(value) == "number" and math.tointeger(value)
    if value and value >= least and value <= SIZE_MAX then return value end
    error(("%s must be a whole number from %d to %d"):format(field, least, SIZE_MAX), 0)
end

function flag(field, default)
    if config[field] == nil then return default or false end
    if type(config[field]) ~= "boolean" then error(field .. " must be true or false", 0) end
    return config[field]
end

-- Releases of transformers differ in the name under which they save a field.
local function first_of(...)
    for _, field in ipairs { ... } do
        if config[field] ~= nil then return field end
    end
    return (...)
end

local function has(list, wanted)
    for _, item in ipairs(list or {}) do
        if item == wanted then return true end
    end
    return false
end

-- A block's entry in a list, or nil if the config has no such list.
local function entry(list, block)
    if type(list) ~= "table" then return nil end
    if list[block + 1] == nil then error("a list in the config has no entry for block " .. block, 0) end
    return list[block + 1]
end

local function checked(options, owner, ...)
    if options ~= nil and type(options) ~= "table" then error(owner .. " takes a table of options", 0) end
    for key in pairs(options or {}) do
        if not has({ ... }, key) then
            local known = ... and table.concat({ ... }, ", ") or "none"
            error(("%s has no option '%s'; it has %s"):format(owner, tostring(key), known), 0)
        end
    end
    return options or {}
end

-- ---- Weights

function part(field, unit_size) return { units = size(field), size = unit_size or 1, field = field } end
function whole(count) return { units = count, size = 1 } end

-- Of key or value heads, which ranks repeat when there are too few.
function repeated(units, unit_size, field) return { units = units, size = unit_size, field = field, repeats = true } end

local function weight_with(cut)
    return function(name, module, parts, options)
        options = checked(options, "a weight", "bias", "unquantized", "fp32", "other", "after", "head", "experts",
            "top_k", "weigh_input")
        local weight = { name = name, module = module, cut = cut, parts = parts, other = size "hidden_size" }
        for key, value in pairs(options) do weight[key] = value end
        return weight
    end
end

replicated, column_parallel, row_parallel = weight_with "none", weight_with "n", weight_with "k"

function within(module, weights)
    local flat = filter({ weights }, function() return true end)
    for _, weight in ipairs(flat) do weight.module = module .. "." .. weight.module end
    return flat
end

-- ---- Attention

local function head_size(default)
    return size("head_dim", default or math.max(size "hidden_size" // size "num_attention_heads", 1))
end

function attention(options)
    options = checked(options, "attention", "bias", "output_bias", "module", "head_size", "value_size", "key_heads",
        "after", "heads", "gated", "more")
    local width, heads = options.head_size or head_size(), options.heads or "num_attention_heads"
    local value_width = options.value_size or width
    local key_heads = options.key_heads or size("num_key_value_heads", size(heads))
    local parts = {
        part(heads, options.gated and 2 * width or width),
        repeated(key_heads, width, "num_key_value_heads"),
        repeated(key_heads, value_width, "num_key_value_heads"),
        table.unpack(options.more or {}),
    }
    local output_bias = options.output_bias
    if output_bias == nil then output_bias = options.bias end
    return within(options.module or "self_attn", {
        column_parallel("qkv_proj", "q_proj", parts, { bias = options.bias, after = options.after }),
        row_parallel("o_proj", "o_proj", { part(heads, value_width) }, { bias = output_bias }),
    })
end

-- The projections down to the latents are small and feed every head, so each rank has them whole.
function latent_attention(options)
    checked(options, "latent_attention")
    local bias, heads = flag "attention_bias", "num_attention_heads"
    local plain, rotary, value = size "qk_nope_head_dim", size "qk_rope_head_dim", size "v_head_dim"
    local q_rank, kv_rank = size("q_lora_rank", 0), size "kv_lora_rank"
    local query, kv_latent = part(heads, plain + rotary), whole(kv_rank + rotary)
    return within("self_attn", {
        q_rank > 0 and {
            replicated("qkv_a_proj", "q_a_proj", { whole(q_rank), kv_latent }, { bias = bias }),
            column_parallel("q_b_proj", "q_b_proj", { query }, { other = q_rank }),
        } or {
            column_parallel("q_proj", "q_proj", { query }),
            replicated("kv_a_proj", "kv_a_proj_with_mqa", { kv_latent }, { bias = bias }),
        },
        column_parallel("kv_b_proj", "kv_b_proj", { part(heads, plain + value) }, { other = kv_rank }),
        row_parallel("o_proj", "o_proj", { part(heads, value) }, { bias = bias }),
    })
end

-- ---- MLPs and experts

local USUAL_MODULES = { "gate_proj", "down_proj" }

local function pair(prefix, inner, options, up_options, down_options)
    local up, down = table.unpack(options.modules or (options.ungated and { "up_proj", "down_proj" }) or USUAL_MODULES)
    return {
        options.ungated and column_parallel(prefix .. "up_proj", up, { inner }, up_options)
            or column_parallel(prefix .. "gate_up_proj", up, { inner, inner }, up_options),
        row_parallel(prefix .. "down_proj", down, { inner }, down_options),
    }
end

function mlp(module, inner, options)
    options = checked(options, "mlp", "ungated", "modules", "shared", "fused")
    local bias = flag "mlp_bias"
    local up = { bias = bias, after = options.fused and "residual_norm" or nil }
    local down = { bias = bias, after = options.fused and "swiglu" or nil }
    return within(module, pair(options.shared and "shared_" or "", inner, options, up, down))
end

function router(module, experts, options)
    local weight = replicated("router", module, { whole(experts) }, options)
    weight.unquantized = true
    return weight
end

-- Nil for an activation that no kernel has.
local function activation_of_experts()
    local name = config[first_of("hidden_act", "hidden_activation", "mlp_hidden_act")] or "silu"
    if name == "swigluoai" or name == "silu" and (config.swiglu_limit or 0) ~= 0 then return "clamped_swiglu" end
    return ({ silu = "swiglu", gelu_pytorch_tanh = "geglu", relu2 = "relu2" })[name]
end

function experts(module, count, inner, options)
    options = checked(options, "experts", "ungated", "modules", "bias", "hidden_size", "after", "weigh_input")
    local function fields(after)
        local top_k = size(first_of("num_experts_per_tok", "top_k_experts"))
        local own = { experts = count, top_k = top_k, weigh_input = options.weigh_input, after = after }
        own.bias, own.other = options.bias, options.hidden_size
        return own
    end
    return within(module, pair("experts_", inner, options, fields(), fields(options.after or activation_of_experts())))
end

-- DeepSeek's: a router with fp32 logits, the routed experts, and the shared ones as one MLP.
local function routed_and_shared(module, options)
    local count, inner = size(first_of("n_routed_experts", "num_local_experts")), part "moe_intermediate_size"
    local shared = part "moe_intermediate_size"
    shared.units = shared.units * size("n_shared_experts", 0)
    local shared_options = { shared = true, modules = options and options.modules }
    return within(module, {
        router("gate", count, { fp32 = true }),
        experts("experts.0", count, inner, options),
        shared.units > 0 and mlp("shared_experts", shared, shared_options) or {},
    })
end

local function is_dense(block)
    local kind, frequency = entry(config.mlp_layer_types, block), entry(config.moe_layer_freq, block)
    if kind or frequency then return kind == "dense" or frequency == 0 end
    return block < size("first_k_dense_replace", 0)
end

-- Qwen's, whose models with no experts and with a shared one use it too.
local function qwen_feed_forward(block)
    local count = size(first_of("num_experts", "num_local_experts"), 0)
    if count == 0 or has(config.mlp_only_layers, block) or (block + 1) % size("decoder_sparse_step", 1) ~= 0 then
        return mlp("mlp", part "intermediate_size")
    end
    return within("mlp", {
        router("gate", count),
        experts("experts.0", count, part "moe_intermediate_size"),
        size("shared_expert_intermediate_size", 0) > 0 and {
            mlp("shared_expert", part "shared_expert_intermediate_size", { shared = true }),
            replicated("shared_expert_gate", "shared_expert_gate", { whole(1) }, { unquantized = true }),
        } or {},
    })
end

-- Attention behind a norm that the plug-ins fuse. The first block has no residual yet.
local function attention_after_norm(block, options)
    options.after = block == 0 and "norm" or "residual_norm"
    return attention(options)
end

-- A block whose MLP they fuse too.
local function llama_block(block, options)
    return { attention_after_norm(block, options), mlp("mlp", part "intermediate_size", { fused = true }) }
end

-- ---- The model

function blocks(weights_of_block, options)
    options = checked(options, "blocks", "count", "module", "nested_module")
    local count = options.count or size "num_hidden_layers"
    if count > BLOCKS_MAX then error("num_hidden_layers may be at most " .. BLOCKS_MAX, 0) end
    local prefix = options.module or (config == whole_config and "model.layers") or options.nested_module
    local weights = {}
    for block = 0, count - 1 do
        weights[block + 1] = within((prefix or "language_model.model.layers") .. "." .. block, weights_of_block(block))
    end
    return { weights, column_parallel("lm_head", "lm_head", { part "vocab_size" }, { head = true }) }
end

-- These may change, so a user's script does not see them.
if is_built_in then
    _ENV.first_of, _ENV.has, _ENV.entry, _ENV.head_size, _ENV.is_dense = first_of, has, entry, head_size, is_dense
    _ENV.routed_and_shared, _ENV.qwen_feed_forward = routed_and_shared, qwen_feed_forward
    _ENV.attention_after_norm, _ENV.llama_block = attention_after_norm, llama_block
end
