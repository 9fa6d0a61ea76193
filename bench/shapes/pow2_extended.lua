-- torchao's cubes at the powers of two and half way between them.

local cubes = {}
for _, size in ipairs { 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576 } do
    table.insert(cubes, { m = size, n = size, k = size })
end
return cubes
