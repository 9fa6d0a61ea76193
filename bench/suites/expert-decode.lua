-- Decoding through 32 experts that have 1 to 16 rows each. Reading the weights is all of the work.

return product({
    op = "grouped_masked", dtype = { "fp8-block", "bf16:mxfp4", "nvfp4" },
    groups = 32, capacity = 16, m = 8, load = "ramp", n = 4096, k = 7168,
})
