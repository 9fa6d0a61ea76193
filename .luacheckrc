-- What spaces and sweeps are given; see docs/lua.md.
std = "lua54"
read_globals = { "device", "estimate", "filter", "level", "problem", "product", "range", "resolve" }

-- What architectures are given; see docs/architectures.md.
local model_globals = {
    "attention", "attention_after_norm", "blocks", "column_parallel", "config", "entry", "experts", "first_of", "flag",
    "has", "head_size", "is_dense", "latent_attention", "llama_block", "mlp", "part", "qwen_feed_forward", "repeated",
    "replicated", "routed_and_shared", "router", "row_parallel", "size", "whole", "whole_config", "within",
}
files["tuner/model"] = { globals = model_globals }
