-- MXFP8 and MXFP4 on cubes, with the scales as torchao lays them out.

local cubes = {}
for _, size in ipairs { 2048, 4096, 8192 } do
    table.insert(cubes, { m = size, n = size, k = size })
end

return product(cubes, { dtype = { "mxfp8", "mxfp4" }, a_scales = "128x4", b_scales = "128x4" })
