-- NVFP4 at the batch sizes of prefill.

local weights = { -- DeepSeek-R1's, at TP 4 and at TP 8
    { n = 1024, k = 7168 }, { n = 7168, k = 512 }, { n = 7168, k = 4608 }, { n = 9216, k = 7168 },
    { n = 512, k = 7168 }, { n = 7168, k = 256 }, { n = 7168, k = 2304 }, { n = 4608, k = 7168 },
}

-- Short problems come first, as a long one leaves the card's clock low for the next.
local problems = {}
for i, m in ipairs { 256, 1024, 4096, 16384 } do
    problems[i] = product(weights, { dtype = "nvfp4", a_scales = "128x4", b_scales = "128x4", m = m })
end
return problems
