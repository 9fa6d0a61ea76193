-- Block-scaled FP8 on contiguous groups of equal size.

local weights = { { n = 128, k = 512 }, { n = 512, k = 128 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 } }
local batches = { { groups = 1, m = 8192 }, { groups = 4, m = 4 * 1024 }, { groups = 8, m = 8 * 1024 } }

local problems = {}
for _, batch in ipairs(batches) do
    table.insert(problems, product(weights, batch))
end

return product(problems, { op = "grouped_contiguous", dtype = "fp8-block", a_scales = "column" })
