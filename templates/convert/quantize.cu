// The quantizer by itself.
#include "convert/plain_input.cuh"
#include "convert/quantize_kernels.cuh"
