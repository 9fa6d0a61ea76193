// Arithmetic on words that hold a pair of 16-bit values.
#ifndef BSM_FORMATS_PAIRS_CUH
#define BSM_FORMATS_PAIRS_CUH

#include "types.cuh"

DEVICE u32 twice(u32 half) { return half * 0x10001; }

template <Type TYPE> DEVICE u32 multiply_pairs(u32 a, u32 b) {
    return TYPE == BF16 ? multiply_bf16(a, b) : multiply_fp16(a, b);
}

template <Type TYPE> DEVICE float2 widen_pair(u32 pair) {
    if constexpr (TYPE == BF16) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
    return {widen_fp16(half_of<0>(pair)), widen_fp16(half_of<1>(pair))};
}

template <Type TYPE> DEVICE u32 fp8_to_fp16(u16 pair) {
    return TYPE == E4M3 ? e4m3_to_fp16(pair) : __byte_perm(pair, 0, 0x1404);
}

template <Type WIDE> DEVICE u32 e4m3_to_wide(u16 pair) {
    if constexpr (WIDE == FP16) return e4m3_to_fp16(pair);
    const float2 values = widen_pair<FP16>(e4m3_to_fp16(pair));
    return pack_bf16(values.x, values.y);
}

#endif
