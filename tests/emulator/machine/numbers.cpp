// Written apart from the product's conversions, so that the two check each other.
#include "numbers.h"

#include <algorithm>
#include <cmath>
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
constexpr Format FORMATS[] = {BF16, FP16, {4, 3, false}, {5, 2, true}}; // By Element.

float decode_magnitude(u32 bits, Format format) {
    if (format.has_infinity && bits == format.infinity()) return INFINITY;
    if (format.has_infinity ? bits > format.infinity() : bits == format.sign() - 1) return NAN;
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
    return sign | std::min(((exponent + format.bias() - 1) << format.mantissa_bits) + significand, format.infinity());
}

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

} // namespace emulator
