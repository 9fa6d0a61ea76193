-- The cubes of PyTorch Inductor's benchmark.

local cubes = {}
for _, size in ipairs { 1024, 2048, 8192 } do
    table.insert(cubes, { m = size, n = size, k = size })
end
return cubes
