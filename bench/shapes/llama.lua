-- torchao's Llama 70B layers on 8 ranks, for 4 sequences of 4096 tokens.

local layers = {
    { n = 1280, k = 8192 }, -- query, key and value
    { n = 8192, k = 1024 }, -- attention output
    { n = 7168, k = 8192 }, -- gate and up
    { n = 8192, k = 3584 }, -- down
}

return product(layers, { m = 4 * 4096 })
