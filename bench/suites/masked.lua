-- Block-scaled FP8 on masked groups, which run from nearly empty to nearly full.

local weights = { { n = 128, k = 512 }, { n = 512, k = 128 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 } }
local batches = {}
for _, batch in ipairs { { 4, 1024 }, { 8, 256 }, { 64, 128 }, { 64, 256 } } do
    table.insert(batches, { groups = batch[1], capacity = batch[2], m = batch[2] // 2 })
end

local problems = {}
for _, batch in ipairs(batches) do
    table.insert(problems, product(weights, batch))
end

return product(problems, { op = "grouped_masked", dtype = "fp8-block", a_scales = "column", load = "ramp" })
