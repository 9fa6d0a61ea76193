-- A sweep for release 0.1: the problems that cache.db holds.
local layers = {
    { dtype = "fp8-block", n = 128, k = 256 },
    { dtype = "bf16:nvfp4", n = 64, k = 256, b_scales = "128x4" },
    { op = "grouped_offsets", dtype = "bf16", n = 64, k = 128, groups = 3 },
}
return product(layers, { m = { 8, 16 } })
