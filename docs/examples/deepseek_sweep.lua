-- A sweep: DeepSeek-V3's dense GEMMs on one rank, for a range of decode and prefill sizes.
--     blocksmith tune --sweep docs/examples/deepseek_sweep.lua --cache tuned.db

local ranks = 8 -- tensor parallelism
local hidden, heads, intermediate = 7168, 128, 18432

local layers = {
    { n = 1536 + 512 + 64, k = hidden },          -- query and key-value down projections, fused
    { n = heads * 192 / ranks, k = 1536 },        -- query up projection
    { n = heads * 256 / ranks, k = 512 },         -- key-value up projection
    { n = hidden, k = heads * 128 / ranks },      -- attention output
    { n = 2 * intermediate / ranks, k = hidden }, -- gate and up projections, fused
    { n = hidden, k = intermediate / ranks },     -- down projection
}

return product(layers, { dtype = "fp8-block", m = { 1, 16, 64, 256, 1024, 4096 } })
