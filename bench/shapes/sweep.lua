-- torchao's 512 shapes, in its order: M varies slowest, then K, then N.

local sizes = { 256, 512, 1024, 2048, 4096, 8192, 16384, 32768 }

return product(product { m = sizes }, { k = sizes, n = sizes })
