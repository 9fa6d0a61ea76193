-- Ten layers of other models than the suites', each at an M that lies between two of a model's usual batch sizes.

local layers = {
    { m = 5, n = 6144, k = 4096 },    -- Llama-3-8B: query, key and value
    { m = 200, n = 4096, k = 14336 }, -- down
    { m = 13, n = 1280, k = 8192 },   -- Llama-3-70B on 8 ranks: query, key and value
    { m = 1200, n = 8192, k = 1024 }, -- attention output
    { m = 23, n = 4608, k = 3584 },   -- Qwen2.5-7B: query, key and value
    { m = 650, n = 3584, k = 3584 },  -- attention output
    { m = 45, n = 12800, k = 5120 },  -- Qwen3-32B on 4 ranks: gate and up
    { m = 333, n = 5120, k = 6400 },  -- down
    { m = 90, n = 5120, k = 2048 },   -- Qwen3-30B-A3B: query, key and value
    { m = 2500, n = 2048, k = 4096 }, -- attention output
}

return product(layers, { dtype = "fp8-block" })
