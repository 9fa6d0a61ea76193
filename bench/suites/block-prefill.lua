-- Block-scaled FP8 during prefill, when the time goes to the tensor cores.

local weights = { -- DeepSeek-V3's
    { n = 2112, k = 7168 }, { n = 24576, k = 1536 }, { n = 32768, k = 512 },
    { n = 7168, k = 16384 }, { n = 4096, k = 7168 }, { n = 7168, k = 2048 },
}

-- Short problems come first, as a long one leaves the card's clock low for the next.
local short = product(weights, { dtype = "fp8-block", a_scales = "column", m = 512 })
return { short, product(short, { m = 4096 }) }
