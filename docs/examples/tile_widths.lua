-- A space built from products: every tile width that keeps the SMs busy, or every split of K when M is small.
-- What is left out, such as the number of stages, is filled in. What the hardware cannot run is dropped.
--     blocksmith tune --dtype fp8-block --shape 1024x2112x7168 --space docs/examples/tile_widths.lua

local function ceil_div(a, b) return (a + b - 1) // b end

-- The share of the SMs that have a tile to work on, over all the waves.
local function occupancy(config)
    local tiles = ceil_div(problem.m, config.tile[1]) * ceil_div(problem.n, config.tile[2])
    return tiles / (ceil_div(tiles, device.sm_count) * device.sm_count)
end

if problem.m <= 64 then
    local rows = 8 * ceil_div(problem.m, 8)
    return product { family = "sm90_swap", tile = { { rows, 64 }, { rows, 128 } }, split = range(1, 8) }
end

local widths = product {
    family = "sm90_cooperative",
    tile = product { { 128, 256 }, range(64, 256, 16) },
    cluster = { "1x1", "2x1", "1x2" },
}

return {
    level(0), -- so that the result is never worse than the cost model's shortlist
    filter(widths, function(config) return occupancy(config) >= 0.8 and resolve(config) end),
}
