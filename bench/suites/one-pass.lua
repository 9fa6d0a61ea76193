-- The quantizers that read their input once, each with the scale layout that its upstream writes.

return product({
    { dtype = "fp8-tensor", static_scale = true },
    { dtype = "fp8-row" },
    { dtype = "fp8-1x128", d_scales = "column", rounding = "vllm" },
    { dtype = "fp8-block" },
    { dtype = "mxfp8", d_scales = "128x4" },
    { dtype = "mxfp4", d_scales = "128x4" },
    { dtype = "nvfp4", d_scales = "128x4", static_scale = true },
}, { op = "quantize", m = 32768, k = 4096 })
