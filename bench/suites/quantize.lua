-- Dynamic per-tensor quantization of fp16, from a size that L2 holds to 2^30 elements.

return product { op = "quantize", dtype = "fp8-tensor", input = "fp16", m = { 1024, 4096, 32768, 262144 }, k = 4096 }
