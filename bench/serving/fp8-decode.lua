-- Block-scaled FP8 as a server decodes with it: behind a plain kernel, and with weights that never change.

local weights = { -- DeepSeek-V3's
    { n = 2112, k = 7168 }, { n = 24576, k = 1536 }, { n = 32768, k = 512 },
    { n = 7168, k = 16384 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 },
}

return product(weights, { dtype = "fp8-block", a_scales = "column", constant_b = true, m = { 1, 16, 64, 128 } })
