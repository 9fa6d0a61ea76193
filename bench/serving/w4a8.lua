-- FP8 activations with row scales times packed 4-bit weights.

local weights = { -- of Llama 70B and Qwen3-8B, whole and sharded
    { n = 1280, k = 8192 }, { n = 4096, k = 12288 }, { n = 6144, k = 4096 },
    { n = 8192, k = 3584 }, { n = 28672, k = 8192 },
}

return product(weights, {
    dtype = { "fp8-row:int4-g128", "fp8-row:mxfp4" }, b_layout = "packed", constant_b = true, m = { 64, 256, 4096 },
})
