// FP8's conversions for a card that has none. Whatever is included after this gets them in place of the instructions.
#ifndef BSM_PORTABLE_SOFTWARE_FP8_CUH
#define BSM_PORTABLE_SOFTWARE_FP8_CUH

#include "arch/streaming.cuh"

namespace software {

// In fp16's lowest exponents every code is 2^8 too small. Only NaN's code carries into the highest, and so stays NaN.
DEVICE u32 e4m3_to_fp16(u16 pair) {
    const u32 bytes = __byte_perm(pair, 0, 0x1404), sizes = bytes >> 1 & 0x3F803F80;
    return multiply_fp16((bytes & 0x80008000) | sizes | ((sizes + 0x00800080) & 0x40004000), 0x5C005C00);
}

// fp32's own addition does the rounding, against a number whose last place is the distance between two codes.
template <int MANTISSA_BITS, int BIAS, int LARGEST> DEVICE u32 narrow(float value) {
    constexpr u32 LOWEST_EXPONENT = 128 - BIAS;
    const float size = fminf(fabsf(value), LARGEST);
    const u32 exponent = max(__float_as_uint(size) >> 23, LOWEST_EXPONENT);
    const u32 rounder = (exponent + 23 - MANTISSA_BITS) << 23;
    const u32 significand = __float_as_uint(size + __uint_as_float(rounder)) - rounder;
    const u32 code = ((exponent - LOWEST_EXPONENT) << MANTISSA_BITS) + significand;
    return value != value ? 0x7F : (__float_as_uint(value) >> 24 & 0x80) | code;
}

DEVICE u16 pack_e4m3(float low, float high) { return narrow<3, 7, 448>(low) | narrow<3, 7, 448>(high) << 8; }
DEVICE u16 pack_e5m2(float low, float high) { return narrow<2, 15, 57344>(low) | narrow<2, 15, 57344>(high) << 8; }

} // namespace software

#define e4m3_to_fp16 software::e4m3_to_fp16
#define pack_e4m3 software::pack_e4m3
#define pack_e5m2 software::pack_e5m2

#endif
