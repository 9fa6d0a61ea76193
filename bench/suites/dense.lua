-- 16-bit cubes, in the ops of PyTorch Inductor's benchmark.

local problems = {}

local function add(size, kinds)
    table.insert(problems, product(kinds, { m = size, n = size, k = size }))
end

for _, size in ipairs { 1024, 2048, 8192 } do
    add(size, { { op = "mm", dtype = "bf16" }, { op = "mm", dtype = "fp16" }, { op = "addmm", dtype = "bf16" } })
end
for _, size in ipairs { 1024, 2048 } do
    add(size, { { op = "bmm", dtype = "bf16", groups = 8 } })
end
return problems
