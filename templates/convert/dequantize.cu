// Dequantization: each code times its scale in fp32, rounded once more if the output has 16 bits.
#include "convert/tiles.cuh"

DEVICE float value_of(u32 scale, float global_factor) {
    if constexpr (SCALE_TYPE == E4M3) return widen_fp16(e4m3_to_fp16(scale)) * global_factor;
    // Code 0 is a subnormal, and code 255 a NaN.
    if constexpr (SCALE_TYPE == E8M0) return __uint_as_float(scale << 23 | (scale - 1 < 254 ? 0 : 1 << 22));
    return __uint_as_float(scale);
}

DEVICE Vector<UNQUANTIZED_TYPE> decode(const Vector<CODE_TYPE> &codes, float scale) {
    Vector<UNQUANTIZED_TYPE> x;
#pragma unroll
    for (int w = 0; w < x.WORDS; w++) {
        if constexpr (UNQUANTIZED_TYPE == FP32)
            x.words[w] = __float_as_uint(codes[w] * scale);
        else
            x.words[w] = pack<UNQUANTIZED_TYPE>(codes[2 * w] * scale, codes[2 * w + 1] * scale);
    }
    return x;
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void dequantize(const __grid_constant__ bsm_convert_args args) {
    follow_previous_kernel(args);
    const float global = SCALE_TYPE == E4M3 && args.tensor_scale ? *args.tensor_scale : 1;
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
        const Place first = place_in(args, tile);
        Vector<CODE_TYPE> codes[VECTORS];
        u32 scales[VECTORS];
#pragma unroll
        for (int r = 0; r < VECTORS; r++) {
            const Place at = first.of_vector(r), block = block_of(at.stored<A_SHUFFLED>());
            codes[r].load(args, at);
            scales[r] = is_inside(args, at) ? *scale_at<A_SCALE_LAYOUT>(args.a_scales, block.row, block.column) : 0;
        }
#pragma unroll
        for (int r = 0; r < VECTORS; r++)
            decode(codes[r], value_of(scales[r], INVERSE_GLOBAL ? 1 / global : global)).store(args, first.of_vector(r));
    }
}
