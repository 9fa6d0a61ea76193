// Written apart from the product's conversions, so that the two check each other.
#include "numbers.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace emulator {
namespace {

struct Format {
    int exponent_bits, mantissa_bits;
    bool has_infinity;

    int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    u32 sign() const { return 1U << (exponent_bits + mantissa_bits); }
    u32 infinity() const { return sign() - (1U << mantissa_bits); }
};
constexpr Format BF16 = {8, 7, true}, FP16 = {5, 10, true};
constexpr Format FORMATS[] = {BF16, FP16, {4, 3, false}, {5, 2, true}, {2, 1, false}}; // By Element.

float decode_magnitude(u32 bits, Format format) {
    if (format.has_infinity && bits == format.infinity()) return INFINITY;
    if (format.has_infinity ? bits > format.infinity() : bits == 0x7F) return NAN; // e2m1 has none.
    const int exponent = std::max(int(bits >> format.mantissa_bits), 1);
    const u32 significand = bits - ((exponent - 1) << format.mantissa_bits);
    return std::ldexp(float(significand), exponent - format.bias() - format.mantissa_bits);
}

// Rounds to nearest even. A significand that rounds up carries into the exponent, and at last into infinity.
u32 encode(float value, Format format) {
    if (std::isnan(value)) return format.sign() - 1;
    const u32 sign = std::signbit(value) ? format.sign() : 0;
    if (std::isinf(value)) return sign | format.infinity();
    const int exponent = std::max(std::ilogb(value), 1 - format.bias());
    const u32 significand = std::lrint(std::ldexp(std::fabs(value), format.mantissa_bits - exponent));
    const u32 bits = ((exponent + format.bias() - 1) << format.mantissa_bits) + significand;
    return sign | (format.has_infinity ? std::min(bits, format.infinity()) : bits);
}

u32 encode_saturating(float value, Element element) {
    const Format format = FORMATS[int(element)];
    const float largest = decode_magnitude(format.has_infinity ? format.infinity() - 1 : format.sign() - 2, format);
    return encode(std::isnan(value) ? value : std::clamp(value, -largest, largest), format);
}

// fp32 has over twice the bits of these types, so rounding to it first changes nothing.
template <class Operation> u32 combine_pairs(u32 a, u32 b, Element element, Operation combine) {
    const float *values = values_of(element);
    const Format format = FORMATS[int(element)];
    return encode(combine(values[u16(a)], values[u16(b)]), format) |
           encode(combine(values[a >> 16], values[b >> 16]), format) << 16;
}

u16 narrow_pair(float low, float high, Element to) {
    return encode_saturating(low, to) | encode_saturating(high, to) << 8;
}

u32 larger_pairs(u32 a, u32 b, bool nan_wins, Element element) {
    const float *values = values_of(element);
    const auto half = [&](int shift) {
        const float larger = larger_fp32(values[u16(a >> shift)], values[u16(b >> shift)], nan_wins);
        return encode(larger, FORMATS[int(element)]) << shift;
    };
    return half(0) | half(16);
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

} // namespace

const float *values_of(Element element) {
    static std::vector<float> tables[std::size(FORMATS)];
    std::vector<float> &table = tables[int(element)];
    const Format format = FORMATS[int(element)];
    while (table.size() < format.sign()) table.push_back(decode_magnitude(table.size(), format));
    while (table.size() < 2 * format.sign()) table.push_back(-table[table.size() - format.sign()]);
    return table.data();
}

u32 arch::pack_bf16(float low, float high) { return encode(low, BF16) | encode(high, BF16) << 16; }
u32 arch::pack_fp16(float low, float high) { return encode(low, FP16) | encode(high, FP16) << 16; }
float arch::widen_fp16(u16 bits) { return values_of(Element::FP16)[bits]; }
u32 arch::e4m3_to_fp16(u16 pair) {
    return pack_fp16(values_of(Element::E4M3)[u8(pair)], values_of(Element::E4M3)[pair >> 8]);
}
u16 arch::fp16_to_e4m3(u32 pair) { return pack_e4m3(widen_fp16(pair), widen_fp16(pair >> 16)); }
u16 arch::fp16_to_e5m2(u32 pair) { return pack_e5m2(widen_fp16(pair), widen_fp16(pair >> 16)); }
u32 arch::add_fp16(u32 a, u32 b) { return combine_pairs(a, b, Element::FP16, std::plus()); }
u32 arch::fma_bf16(u32 a, u32 b, u32 c) {
    const float *values = values_of(Element::BF16);
    const auto half = [&](int shift) {
        return encode(std::fma(values[u16(a >> shift)], values[u16(b >> shift)], values[u16(c >> shift)]), BF16);
    };
    return half(0) | half(16) << 16;
}
u32 arch::multiply_fp16(u32 a, u32 b) { return combine_pairs(a, b, Element::FP16, std::multiplies()); }
u32 arch::multiply_bf16(u32 a, u32 b) { return combine_pairs(a, b, Element::BF16, std::multiplies()); }
u16 arch::pack_e4m3(float low, float high) { return narrow_pair(low, high, Element::E4M3); }
u16 arch::pack_e5m2(float low, float high) { return narrow_pair(low, high, Element::E5M2); }

// max.xorsign.abs
float arch::larger_fp32(float a, float b, bool nan_wins) {
    if (nan_wins && std::isunordered(a, b)) return NAN;
    const float larger = std::isnan(a) || std::fabs(b) > std::fabs(a) ? b : a;
    return std::copysign(larger, std::signbit(a) != std::signbit(b) ? -1.0F : 1.0F);
}
u32 arch::larger_bf16(u32 a, u32 b, bool nan_wins) { return larger_pairs(a, b, nan_wins, Element::BF16); }
u32 arch::larger_fp16(u32 a, u32 b, bool nan_wins) { return larger_pairs(a, b, nan_wins, Element::FP16); }

// A card's last bit may differ.
float arch::rough_reciprocal(float x) { return flushed(1 / flushed(x)); }
float arch::rough_exp2(float x) { return flushed(std::exp2(flushed(x))); }

} // namespace emulator
