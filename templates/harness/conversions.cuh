// The bytes that a conversion must write, from the formulas as the docs give them, and their comparison. It shares
// no arithmetic with the kernels that it checks, but for the rough reciprocal that one upstream uses.
#ifndef BSM_HARNESS_CONVERSIONS_CUH
#define BSM_HARNESS_CONVERSIONS_CUH

#include "arch/streaming.cuh"
#include "harness/activations.cuh"
#include "harness/arrays.cuh"
#include "roundings.cuh"

using Args = bsm_conversion_reference_args;

// ---- Numbers

DEVICE float infinity() { return __uint_as_float(0x7F800000); }

DEVICE float value_of(u32 bits, int type) {
    const Encoding e = encoding_of(type);
    const u32 sign = 1u << (e.bits - 1);
    const bool is_infinite = type != E4M3 && type != E8M0 && (bits & (sign - 1)) == e.largest + 1;
    return !is_infinite ? decode(bits, e) : bits & sign ? -infinity() : infinity();
}

DEVICE float value_at(const bsm_array &array, i64 row, i64 column) {
    return value_of(read_bits(array, 0, row, column), array.type);
}

// To nearest even. Codes saturate, and 16-bit types overflow. In e2m1, which has none, a NaN is 0.
DEVICE u32 nearest(float value, int type) {
    if (type == FP32) return __float_as_uint(value);
    const Encoding e = encoding_of(type);
    if (value != value) return type == E2M1 ? 0 : (1u << (e.bits - 1)) - 1;
    const float magnitude = fminf(fabsf(value), 0x1.FFFFFEp127f);
    const int exponent = max(int(__float_as_uint(magnitude) >> 23) - 127, 1 - e.bias);
    const u32 significand = rint(ldexp(double(magnitude), e.mantissa_bits - exponent));
    const u32 bits = ((exponent + e.bias - 1) << e.mantissa_bits) + significand;
    return min(bits, e.largest + (e.bits == 16)) | __float_as_uint(value) >> 31 << (e.bits - 1);
}

DEVICE float times_power_of_two(float x, int exponent) { return ldexp(double(x), exponent); }
DEVICE float ceil_log2_in_fp32(float x) { return ceilf(log2(double(x))); }

// ---- Formulas

struct Quantized {
    u32 scale;
    float scaled; // the element, before it is rounded
};

DEVICE Quantized by_fp32_scale(const Args &args, float x, float a, float most) {
    const int rounding = args.rounding;
    if (rounding == INDUCTOR) {
        const float t = fminf(1 / fmaxf(a, 1e-12f) * most, args.a.type == FP16 ? 65504 : infinity());
        return {__float_as_uint(1 / t), x * t};
    }
    float s = fmaxf(a / most, 0x1p-126f);
    if (rounding == VLLM) s = args.block_k == 128 ? fmaxf(a, 1e-10f) / most : fmaxf(a / most, 1 / (most * 512));
    if (rounding == VLLM && args.pow2_scales) s = fmaxf(s, 1e-10f);
    if (rounding == SGLANG) s = fmaxf(a, 1e-10f) * (1 / most);
    if (rounding == DEEPGEMM) s = fmaxf(a, 1e-4f) * (1 / most);
    if (rounding == DEEPSEEK || rounding == FLASHINFER) s = fmaxf(a, 1e-4f) / most;
    const float below = __uint_as_float(__float_as_uint(s) >> 23 << 23); // a card's log2 misses some powers of two
    if (args.pow2_scales && below < s)
        s = rounding == FLASHINFER ? times_power_of_two(1, ceil_log2_in_fp32(s)) : 2 * below;
    if (args.static_scale) s = fmaxf(*args.given_scale, 0x1p-126f);

    float scaled = rounding == DIVIDE || rounding == VLLM || rounding == DEEPSEEK ? x / s : x * (1 / s);
    if (rounding == SGLANG && !args.pow2_scales) scaled = x * (most / fmaxf(a, 1e-10f));
    if (rounding == FLASHINFER) scaled = x / (s + 1e-8f);
    return {__float_as_uint(s), scaled};
}

DEVICE Quantized by_mx_scale(const Args &args, float x, float a, float most) {
    if (a != a) return {255, a};
    if (args.rounding == RCEIL) {
        const int exponent = fminf(fmaxf(ceil_log2_in_fp32(a / most), -127), 127);
        return {u32(exponent + 127), exponent == -127 ? x : times_power_of_two(x, -exponent)};
    }
    const auto exponent_of = [](float v) { return int(__float_as_uint(v) >> 23) - 127; };
    const float fraction = (__float_as_uint(a) & 0x7FFFFF) * 0x1p-23f;
    const float half_a_step = power_of_two(-1 - encoding_of(args.d.type).mantissa_bits);
    const bool up = args.rounding == CEIL ? fraction > 0 : args.rounding == EVEN && fraction >= 1 - half_a_step;
    const int exponent = max(exponent_of(a) + up - exponent_of(most), -127);
    return {u32(exponent + 127), times_power_of_two(x, -max(exponent, -126))};
}

// As it is stored.
DEVICE float global_scale_of(const Args &args) {
    const float a = __uint_as_float(*args.tensor_peak);
    float scale = args.inverse_global ? 2688 / a : args.rounding == TORCHAO_CUDA ? a * (1 / 2688.0f) : a / 2688;
    if (args.static_scale) scale = args.given_scale ? *args.given_scale : 1;
    return args.inverse_global ? fminf(scale, 0x1p121f) : fmaxf(scale, 0x1p-121f);
}

DEVICE Quantized by_nvfp4_scale(const Args &args, float x, float a) {
    const float global = global_scale_of(args);
    const float p = args.inverse_global ? 1 / global : global, g = args.inverse_global ? global : 1 / global;
    if (args.rounding == SGLANG) {
        const u32 s = nearest(g * (a * rough_reciprocal(6)), E4M3);
        return {s, x * (s ? rough_reciprocal(value_of(s, E4M3) * rough_reciprocal(g)) : 0)};
    }
    const float wanted = (args.rounding == TORCHAO_CUDA ? a * (1 / 6.0f) : a / 6) / p;
    const u32 s = nearest(wanted != wanted ? wanted : fmaxf(wanted, 0x1p-6f), E4M3);
    return {s, x * (g / value_of(s, E4M3))};
}

DEVICE Quantized quantized(const Args &args, float x, float a) {
    if (encoding_of(args.d.type).bits == 16) return {0, x};
    const float most = value_of(encoding_of(args.d.type).largest, args.d.type);
    return args.d_scales.type == FP32   ? by_fp32_scale(args, x, a, most)
           : args.d_scales.type == E8M0 ? by_mx_scale(args, x, a, most)
                                        : by_nvfp4_scale(args, x, a);
}

// ---- Kernels

DEVICE i64 stored_row(int layout, i64 row) { return layout == SHUFFLED ? shuffled_row(row) : row; }

DEVICE u32 &peak_for(const Args &args, i64 row, i64 column) {
    return args.peaks[u32(row) / args.block_rows * args.d_scales.columns + u32(column) / args.block_k];
}

// Only a microscale takes notice of a NaN.
KERNEL find_peaks(const Args &args) {
    u32 own = 0, *latest = nullptr, latest_peak = 0;
    for_each_element(1, args.a.rows, args.a.columns, [&](i64, i64 row, i64 column) {
        const float x = value_at(args.a, row, column);
        const u32 bits = x != x && args.d_scales.type == FP32 ? 0 : __float_as_uint(fabsf(x));
        u32 *peak = &peak_for(args, row, column);
        if (peak != latest || bits > latest_peak) atomicMax(latest = peak, latest_peak = bits);
        if (x == x) own = max(own, bits);
    });
    atomicMax(args.tensor_peak, own);
}

KERNEL expect_quantized(const Args &args) {
    const int type = args.d.type, scale_type = args.d_scales.type, together = type == E2M1 ? 2 : 1;
    if (args.global_scale && blockIdx.x + threadIdx.x == 0) *args.global_scale = global_scale_of(args);
    for_each_element(1, args.a.rows, args.a.columns / together, [&](i64, i64 row, i64 number) {
        const i64 first = number * together, to = stored_row(args.d.layout, row);
        const float a = __uint_as_float(peak_for(args, row, first));
        Quantized q;
        u32 codes = 0;
        for (int i = 0; i < together; i++) {
            const float x = value_at(args.a, row, first + i);
            q = quantized(args, x, a);
            codes |= nearest(q.scaled, type) << 4 * i;
            if (type == E2M1) codes |= __float_as_uint(x) >> 31 << (4 * i + 3);
        }
        write_bits(args.d, 0, to, first, type == E2M1 && isnan(value_of(q.scale, scale_type)) ? 0 : codes);
        if (args.d_scales.data && u32(row) % args.block_rows == 0 && u32(first) % args.block_k == 0)
            write_bits(args.d_scales, 0, to / args.block_rows, first / args.block_k, q.scale);
    });
}

// A thread takes a group.
KERNEL expect_int4(const Args &args) {
    const i64 length = args.a.columns / args.d_scales.columns;
    for_each_element(1, args.a.rows, args.d_scales.columns, [&](i64, i64 row, i64 group) {
        float low = 0, high = 0;
        bool is_finite = true;
        for (i64 k = group * length; k < (group + 1) * length; k++) {
            const float x = value_at(args.a, row, k);
            low = fminf(low, x), high = fmaxf(high, x), is_finite &= fabsf(x) < infinity();
        }
        const float wanted = fabsf(args.zero_points.data ? high / 2 - low / 2 : fmaxf(high, -low)) / 7.5f;
        const u32 bits = nearest(is_finite ? wanted : __uint_as_float(0x7FFFFFFF), args.d_scales.type);
        const float scale = value_of(bits, args.d_scales.type);
        const float zero_point = !args.zero_points.data ? 8 : scale > 0 ? fminf(rintf(-low / scale), 15) : 0;
        const auto code = [&](i64 k) {
            return u32(fminf(fmaxf((scale > 0 ? rintf(value_at(args.a, row, k) / scale) : 0) + zero_point, 0), 15));
        };
        for (i64 k = group * length; k < (group + 1) * length; k += 2)
            write_bits(args.d, 0, row, k, code(k) | code(k + 1) << 4);
        write_bits(args.d_scales, 0, row, group, bits);
        if (args.zero_points.data) write_bits(args.zero_points, 0, row, group, u32(zero_point));
    });
}

#include "harness/prologue.cuh"
#include "harness/quantized_product.cuh"

KERNEL expect_dequantized(const Args &args) {
    const float global = !args.given_scale ? 1 : args.inverse_global ? 1 / *args.given_scale : *args.given_scale;
    for_each_element(1, args.d.rows, args.d.columns, [&](i64, i64 row, i64 column) {
        const i64 from = stored_row(args.a.layout, row);
        const float scale = global * value_at(args.a_scales, u32(from) / args.block_rows, u32(column) / args.block_k);
        const int zero_point =
            args.a.type == INT4 ? zero_point_of(args.zero_points, 0, row, u32(column) / args.block_k) : 0;
        write_bits(args.d, 0, row, column, nearest((value_at(args.a, from, column) - zero_point) * scale, args.d.type));
    });
}

KERNEL expect_moved_scales(const Args &args) {
    for_each_element(1, args.a_scales.rows, args.a_scales.columns, [&](i64, i64 row, i64 column) {
        const u32 scale = read_bits(args.a_scales, 0, stored_row(args.a.layout, row), column);
        write_bits(args.d_scales, 0, stored_row(args.d.layout, row), column, scale);
    });
}

// Any NaN may stand for any other, except for the poison.
KERNEL compare_images(const bsm_compare_images_args &args) {
    const int type = args.type, bits = max(encoding_of(type).bits, 8);
    const u32 poison = ~0u >> (32 - bits);
    const i64 threads = i64(gridDim.x) * blockDim.x;
    u64 wrong = 0, first_wrong = ~0ull;
    for (i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x; at < args.bytes / 4; at += threads) {
        const u32 found = args.found[at], expected = args.expected ? args.expected[at] : ~0u;
        for (int shift = 0; found != expected && shift < 32; shift += bits) {
            const u32 x = found >> shift & poison, y = expected >> shift & poison;
            if (x == y || (encoding_of(type).bits > 4 && x != poison && y != poison && isnan(value_of(x, type)) &&
                           isnan(value_of(y, type))))
                continue;
            if (wrong++ == 0) first_wrong = 4 * at + shift / 8;
        }
    }
    if (wrong) atomicAdd(&args.mismatches->wrong, wrong);
    if (wrong) atomicMin(&args.mismatches->first_wrong, first_wrong);
}

// What a conversion's bandwidth is measured against. `bytes` is a multiple of 16.
KERNEL copy(const bsm_copy_args &args) {
    constexpr int EACH = BSM_COPY_BLOCK_BYTES / 16 / BSM_HARNESS_THREADS;
    const i64 first = i64(blockIdx.x) * EACH * BSM_HARNESS_THREADS + threadIdx.x;
    uint4 held[EACH];
#pragma unroll
    for (int i = 0; i < 2 * EACH; i++) {
        const i64 at = first + i % EACH * BSM_HARNESS_THREADS;
        if (at < args.bytes / 16 && i < EACH) held[i] = static_cast<const uint4 *>(args.from)[at];
        if (at < args.bytes / 16 && i >= EACH) static_cast<uint4 *>(args.to)[at] = held[i - EACH];
    }
}

#endif
