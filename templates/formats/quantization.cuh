// From a block's amax, its largest magnitude, to its scale and its codes. The order of operations is each upstream's
// own, since it decides the ties. Nothing here depends on how threads share a matrix.
#ifndef BSM_FORMATS_QUANTIZATION_CUH
#define BSM_FORMATS_QUANTIZATION_CUH

#include "arch/streaming.cuh"
#include "args.h"
#include "formats/scale_layouts.cuh"
#include "prelude.cuh"

constexpr float CODE_MAX = CODE_TYPE == E4M3 ? 448 : CODE_TYPE == E5M2 ? 57344 : 6;
constexpr float FP32_MIN = 0x1p-126f, FP32_MAX = 0x1.FFFFFEp127f;
constexpr u32 MANTISSA = 0x7FFFFF, INFINITE = 0x7F800000;

DEVICE float with_exponent_field(u32 field) { return __uint_as_float(field << 23); }

// As an exponent field. A logarithm in fp32 cannot tell a power of two from the values just above it.
DEVICE u32 ceil_log2(float x) {
    const u32 field = __float_as_uint(x) >> 23;
    const float exponent = int(field) - 127, excess = fmaf(x, with_exponent_field(254 - field), -1);
    return field + (fmaf(excess, 1.442695f, exponent) > exponent);
}

// ---- fp32 scales

struct Fp32Scale {
    static constexpr bool DIVIDES =
        ROUNDING == FLASHINFER || (!POW2_SCALES && (ROUNDING == DIVIDE || ROUNDING == VLLM || ROUNDING == DEEPSEEK));
    u32 stored;
    float multiplier, divisor, boost;

    DEVICE static Fp32Scale of_scale(float scale) {
        const float boost =
            ROUNDING == DIVIDE && !POW2_SCALES && scale < 0x1p-60f ? 0x1p64f : 1; // keeps remainders from underflowing
        const float divisor = ROUNDING == FLASHINFER ? scale + 1e-8f : scale * boost;
        return {__float_as_uint(scale), 1 / divisor, fminf(divisor, FP32_MAX), boost};
    }

    DEVICE static Fp32Scale of_amax(float amax) {
        constexpr bool FLOOR_1E_4 = ROUNDING == DEEPGEMM || ROUNDING == DEEPSEEK || ROUNDING == FLASHINFER;
        constexpr bool FLOOR_1E_10 = BLOCK_COLUMNS && (ROUNDING == VLLM || ROUNDING == SGLANG);
        amax = fmaxf(amax, FLOOR_1E_4             ? 1e-4f
                           : FLOOR_1E_10          ? 1e-10f
                           : ROUNDING == INDUCTOR ? 1e-12f
                                                  : CODE_MAX * FP32_MIN);
        if constexpr (ROUNDING == INDUCTOR) {
            const float multiplier = fminf(1 / amax * CODE_MAX, UNQUANTIZED_TYPE == FP16 ? 65504 : FP32_MAX);
            return {__float_as_uint(1 / multiplier), multiplier};
        }
        float scale = ROUNDING == SGLANG || ROUNDING == DEEPGEMM ? amax * (1 / CODE_MAX) : amax / CODE_MAX;
        if constexpr (ROUNDING == SGLANG && !POW2_SCALES) return {__float_as_uint(scale), CODE_MAX / amax};
        if constexpr (ROUNDING == VLLM && !BLOCK_COLUMNS) scale = fmaxf(scale, 1 / (CODE_MAX * 512));
        if constexpr (ROUNDING == VLLM && POW2_SCALES) scale = fmaxf(scale, 1e-10f);
        if constexpr (ROUNDING == FLASHINFER) return of_scale(with_exponent_field(ceil_log2(scale)));
        return of_scale(POW2_SCALES ? __uint_as_float(__float_as_uint(scale) + MANTISSA & INFINITE) : scale);
    }

    // Given the correctly rounded reciprocal, one step on the remainder gives the correctly rounded quotient
    // (Markstein). The signs are so placed that -0 stays -0.
    DEVICE float apply(float x) const {
        if constexpr (!DIVIDES) return x * multiplier;
        if constexpr (ROUNDING == DIVIDE) x = __fmul_rn(x, boost);
        const float guess = __fmul_rn(x, multiplier), quotient = fmaf(fmaf(guess, divisor, -x), -multiplier, guess);
        return STATIC_SCALE && fabsf(guess) > FP32_MAX ? guess : quotient;
    }
};

// ---- Microscales

struct Microscale {
    u32 stored;
    float multiplier;

    DEVICE float apply(float x) const { return __fmul_rn(x, multiplier); }
};

// torchao 0.18's to_mx, down to what it multiplies by under the lowest scale.
DEVICE Microscale mx_scale_of(float amax) {
    constexpr int MAX_EXPONENT = CODE_TYPE == E4M3 ? 8 : CODE_TYPE == E5M2 ? 15 : 2;
    constexpr int MANTISSA_BITS = CODE_TYPE == E4M3 ? 3 : CODE_TYPE == E5M2 ? 2 : 1;
    constexpr u32 CARRY = ROUNDING == CEIL ? MANTISSA : ROUNDING == EVEN ? 1 << (22 - MANTISSA_BITS) : 0;
    if (amax != amax) return {255, amax};
    if constexpr (ROUNDING == RCEIL) {
        const u32 code = min(ceil_log2(fmaxf(amax, FP32_MIN) / CODE_MAX), 254u);
        return {code, code == 0 ? 1 : code == 254 ? 0x1p-127f : with_exponent_field(254 - code)};
    }
    const u32 code = max(int(__float_as_uint(amax) + CARRY >> 23) - MAX_EXPONENT, 0);
    return {code, with_exponent_field(254 - max(code, 1u))};
}

// NVFP4's, in both conventions. The limits keep the multiplier of every block finite.
struct GlobalScale {
    float factor, inverse;

    DEVICE static GlobalScale of_scale(float scale) {
        scale = INVERSE_GLOBAL ? fminf(scale, 0x1p121f) : fmaxf(scale, 0x1p-121f);
        return INVERSE_GLOBAL ? GlobalScale{1 / scale, scale} : GlobalScale{scale, 1 / scale};
    }
    DEVICE static GlobalScale of_amax(float amax) {
        return of_scale(INVERSE_GLOBAL ? 2688 / amax : ROUNDING == TORCHAO_CUDA ? amax * (1.0f / 2688) : amax / 2688);
    }
};

DEVICE Microscale nvfp4_scale_of(float amax, GlobalScale global) {
    float wanted = global.inverse * (amax * rough_reciprocal(6));
    if constexpr (ROUNDING != SGLANG) {
        wanted = (ROUNDING == TORCHAO_CUDA ? amax * (1.0f / 6) : amax / 6) / global.factor;
        wanted = wanted < 0x1p-6f ? 0x1p-6f : wanted;
    }
    const u16 code = pack_e4m3(wanted, 0);
    const float scale = widen_fp16(e4m3_to_fp16(code));
    if constexpr (ROUNDING != SGLANG) return {code, global.inverse / scale};
    return {code, code ? rough_reciprocal(scale * rough_reciprocal(global.inverse)) : 0};
}

// ---- A block's scale, in any format

template <class TensorScale> DEVICE auto scale_of_amax(float amax, TensorScale tensor_scale) {
    if constexpr (SCALE_TYPE == E4M3)
        return nvfp4_scale_of(amax, tensor_scale);
    else if constexpr (SCALE_TYPE == E8M0)
        return mx_scale_of(amax);
    else
        return Fp32Scale::of_amax(amax);
}

using StoredScale = Unsigned<BITS_OF<SCALE_TYPE>>::Type;

template <Layout LAYOUT> DEVICE StoredScale *scale_at(const bsm_view &scales, u32 row, u32 column) {
    StoredScale *first = static_cast<StoredScale *>(scales.data);
    if constexpr (SCALE_TYPE == FP32) return first + row * scales.row_stride + column * scales.column_stride;
    return first + first_scale_of<LAYOUT>(row, scales.row_stride) + scale_past_first<LAYOUT>(column);
}

// ---- Codes

// Hopper cannot convert to e2m1. Its codes rise by 2, 1 and 1/2 a unit between 0, 2, 4 and 6, so each stretch is one
// saturating ramp. They are summed in the lowest subnormals, where a sum rounds to an even integer and its bits are
// that integer. A NaN gives 0.
DEVICE u32 e2m1_magnitude(float value) {
    const float x = fabsf(value);
    float code = __fmul_rn(__saturatef(x * 0.5f), 4 * 0x1p-149f);
    code = fmaf(__saturatef(fmaf(x, 0.5f, -1)), 2 * 0x1p-149f, code);
    return __float_as_uint(fmaf(__saturatef(fmaf(x, 0.5f, -2)), 0x1p-149f, code));
}

// Shifts a value's code into the low end of a word of e2m1.
template <class Scale> DEVICE u32 append_e2m1(u32 word, const Scale &scale, float value) {
    return __funnelshift_l(__float_as_uint(value), word, 1) * 8 + e2m1_magnitude(scale.apply(value));
}

// Under a scale that is NaN, the signs of e2m1 mean nothing and are left out.
template <class Scale> DEVICE bool is_nan(const Scale &scale) {
    return scale.stored == (SCALE_TYPE == E8M0 ? 0xFF : 0x7F);
}

template <class Scale> DEVICE u32 encode_pair(const Scale &scale, float first, float second) {
    if constexpr (CODE_TYPE == E2M1)
        return is_nan(scale) ? 0 : append_e2m1(append_e2m1(0, scale, second), scale, first);
    const float low = scale.apply(first), high = scale.apply(second);
    return CODE_TYPE == E4M3 ? pack_e4m3(low, high) : pack_e5m2(low, high);
}

#endif
