-- FlashInfer's grouped benchmark, with the cases of many groups that its filters drop.

local weights = { { n = 128, k = 512 }, { n = 512, k = 128 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 } }
local batches = {}
for _, groups in ipairs { 1, 4, 8, 64, 128, 256 } do
    for _, rows in ipairs { 128, 256, 1024, 8192, 16384 } do
        if groups * rows <= 16384 or rows == 128 then
            table.insert(batches, { op = "grouped_contiguous", groups = groups, m = groups * rows })
            table.insert(batches,
                { op = "grouped_masked", groups = groups, capacity = rows, m = rows // 2, load = "ramp" })
        end
    end
end

local problems = {}
for _, batch in ipairs(batches) do
    table.insert(problems, product(weights, batch))
end

return product(problems, { dtype = "fp8-block", a_scales = "column" })
