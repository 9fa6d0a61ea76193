-- NVFP4 at the batch sizes of decoding.

local weights = { -- DeepSeek-R1's, at TP 4 and at TP 8
    { n = 1024, k = 7168 }, { n = 7168, k = 512 }, { n = 7168, k = 4608 }, { n = 9216, k = 7168 },
    { n = 512, k = 7168 }, { n = 7168, k = 256 }, { n = 7168, k = 2304 }, { n = 4608, k = 7168 },
}

return product(weights, {
    dtype = "nvfp4", a_scales = "128x4", b_scales = "128x4",
    m = { 1, 16, 64 },
})
