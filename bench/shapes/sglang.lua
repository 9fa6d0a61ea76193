-- The problems of SGLang's NVFP4 benchmark.

local weights = { -- DeepSeek-R1's, at TP 4 and at TP 8
    { n = 1024, k = 7168 }, { n = 7168, k = 512 }, { n = 7168, k = 4608 }, { n = 9216, k = 7168 },
    { n = 512, k = 7168 }, { n = 7168, k = 256 }, { n = 7168, k = 2304 }, { n = 4608, k = 7168 },
}

return product(weights, {
    dtype = "nvfp4", a_scales = "128x4", b_scales = "128x4",
    m = { 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 3072, 4096, 8192, 16384 },
})
