-- Decoding without block scales.

local weights = { -- DeepSeek-V3's
    { n = 2112, k = 7168 }, { n = 24576, k = 1536 }, { n = 32768, k = 512 },
    { n = 7168, k = 16384 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 },
}

return product(product(weights, { m = { 1, 2, 4, 8, 16 } }), { dtype = { "bf16", "fp8-row" } })
