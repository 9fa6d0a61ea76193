-- bf16 activations times packed 4-bit weights, at the batch sizes of decoding.

local weights = { -- of Llama 70B and Qwen3-8B, whole and sharded
    { n = 1280, k = 8192 }, { n = 4096, k = 12288 }, { n = 6144, k = 4096 },
    { n = 8192, k = 3584 }, { n = 28672, k = 8192 },
}

return product(weights, {
    dtype = { "bf16:int4-g128", "bf16:mxfp4", "bf16:nvfp4" }, b_layout = "packed", constant_b = true, m = { 1, 16, 64 },
})
