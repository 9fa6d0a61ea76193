-- A space that starts from a level: keep what the cost model rates near its best,
-- then try each of those with and without dependent launch, which the model can only guess at.
--     blocksmith tune --dtype fp8-block --shape 128x4096x7168 --space docs/examples/near_best.lua

local candidates = level(2222)
local best = estimate(candidates[1])

local near_best = filter(candidates, function(config)
    return estimate(config) <= 1.15 * best
end)

-- A level's configs have every parameter set. This one depends on pdl, so have it chosen again.
for _, config in ipairs(near_best) do config.prefetch = nil end

return product(near_best, { pdl = { "off", "early", "late" } })
