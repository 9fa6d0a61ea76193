-- FP8 cubes with tensor and row scales, in the recipes of torchao's benchmark.

local cubes = {}
for _, size in ipairs { 1024, 1536, 2048, 3072, 4096, 8192 } do
    table.insert(cubes, { m = size, n = size, k = size })
end
return product(cubes, { dtype = { "fp8-tensor", "fp8-row" }, fast_accum = { false, true } })
