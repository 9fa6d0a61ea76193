-- A space for release 0.1, which uses each function and global that such a script has.
assert(device.sm_count > 0 and problem.k > 0)
local known = filter(level(0), function(config) return estimate(config) > 0 end)
assert(known[1].family and known[1].tile[1] and next(known[1]))
local kernel, reason = resolve("sm90_cooperative tile=8x8")
assert(not kernel and reason)
return product({ family = "sm90_swap", tile = { { 8, 64 }, { 24, 64 } }, stages = 4, pdl = { "late", "off" } })
