-- What spaces and sweeps are given; see docs/lua.md.
std = "lua54"
read_globals = { "device", "estimate", "filter", "level", "problem", "product", "range", "resolve" }
