-- PyTorch's grouped GEMMs, on eight groups of 1024 rows.

local weights = { { n = 4096, k = 7168 }, { n = 7168, k = 2048 } }

return product(weights, { op = "grouped_offsets", dtype = { "bf16", "fp8-row" }, groups = 8, m = 8 * 1024 })
