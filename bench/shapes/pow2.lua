-- torchao's cubes at the powers of two.

local cubes = {}
for _, size in ipairs { 1024, 2048, 4096, 8192, 16384 } do
    table.insert(cubes, { m = size, n = size, k = size })
end
return cubes
