-- Other models' layers, with M off every tile grid, as a server's batches are.

local block = {
    { m = 3, n = 6144, k = 4096 },     -- Llama-3-8B: query, key and value
    { m = 77, n = 28672, k = 4096 },   -- gate and up
    { m = 1000, n = 4096, k = 14336 }, -- down
    { m = 7, n = 1280, k = 8192 },     -- Llama-3-70B on 8 ranks: query, key and value
    { m = 200, n = 8192, k = 1024 },   -- attention output
    { m = 3001, n = 8192, k = 3584 },  -- down
    { m = 23, n = 4608, k = 3584 },    -- Qwen2.5-7B: query, key and value
    { m = 333, n = 37888, k = 3584 },  -- gate and up
    { m = 45, n = 3584, k = 18944 },   -- down
    { m = 129, n = 10240, k = 5120 },  -- Qwen3-32B: query, key and value
    { m = 1537, n = 5120, k = 8192 },  -- attention output
    { m = 13, n = 5120, k = 25600 },   -- down
    { m = 97, n = 5120, k = 2048 },    -- Qwen3-30B-A3B: query, key and value
}
local row = {
    { m = 19, n = 14336, k = 8192 },  -- Llama-3-70B on 4 ranks: gate and up
    { m = 2049, n = 8192, k = 7168 }, -- down
}

-- gpt-oss's width of 2880 is no multiple of 128. It is served with attention in bf16 and experts in MXFP4.
local attention = {
    { m = 5, n = 5120, k = 2880 },   -- query, key and value
    { m = 611, n = 2880, k = 4096 }, -- output
}
local expert = {
    { m = 9, n = 5760, k = 2880 },   -- one expert's gate and up
    { m = 251, n = 5760, k = 2880 }, -- the same during prefill
    { m = 37, n = 2880, k = 2880 },  -- down
}

return {
    product(block, { dtype = "fp8-block", a_scales = "column" }),
    product(row, { dtype = "fp8-row" }),
    product(attention, { op = "addmm", dtype = "bf16" }),
    product(expert, { dtype = "bf16:mxfp4" }),
}
