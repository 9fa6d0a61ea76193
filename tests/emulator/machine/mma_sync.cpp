// mma.sync with 16 rows, 8 columns and 32 bytes of K, plain or block-scaled.
#include "machine.h"
#include "numbers.h"

#include <cmath>

namespace emulator {
namespace {

constexpr u32 K_MAX = 64;

u32 bits_of(Element element) { return element == Element::E2M1 ? 4 : is_8_bit(element) ? 8 : 16; }

const WarpMma &operands_of(u32 lane) { return *static_cast<const WarpMma *>(self->warp->lanes[lane].operands); }

// A row of A or a column of B lies in one quad. Each lane has a word of each half of K.
template <class Word> void read_line(Element element, u32 quad, Word word_of, float (&line)[K_MAX]) {
    const float *values = values_of(element);
    const u32 bits = bits_of(element);
    for (u32 word = 0, k = 0; word < 8; word++) {
        const u32 codes = word_of(operands_of(4 * quad + word % 4), word / 4);
        for (u32 shift = 0; shift < 32; shift += bits) line[k++] = values[codes >> shift & ((1U << bits) - 1)];
    }
}

double scale_of(u32 scales, u32 index, u32 count) {
    const u8 code = scales >> 8 * index;
    if (count == 0) return 1;
    if (count == 4) return values_of(Element::E4M3)[code & 0x7F];
    return code == 0xFF ? NAN : std::ldexp(1.0, code - 127);
}

void multiply(const WarpMma &form) {
    float a[16][K_MAX], b[8][K_MAX];
    for (u32 m = 0; m < 16; m++)
        read_line(
            form.a_element, m % 8, [&](const WarpMma &own, u32 half) { return own.a[2 * half + m / 8]; }, a[m]);
    for (u32 n = 0; n < 8; n++)
        read_line(
            form.b_element, n, [](const WarpMma &own, u32 half) { return own.b[half]; }, b[n]);

    const u32 blocks = std::max(form.scale_count, 1U), length = 256 / bits_of(form.a_element) / blocks;
    for (u32 block = 0; block < blocks; block++) {
        double a_scales[16], b_scales[8];
        for (u32 m = 0; m < 16; m++)
            a_scales[m] = scale_of(operands_of(m % 8 * 4 + m / 8).a_scales, block, form.scale_count);
        for (u32 n = 0; n < 8; n++) b_scales[n] = scale_of(operands_of(4 * n).b_scales, block, form.scale_count);
        for (u32 m = 0; m < 16; m++) {
            float sums[8] = {};
            for (u32 k = block * length; k < (block + 1) * length; k++)
                for (u32 n = 0; n < 8; n++) sums[n] += a[m][k] * b[n][k];
            for (u32 n = 0; n < 8; n++)
                operands_of(m % 8 * 4 + n / 2).d[m / 8 * 2 + n % 2] += float(sums[n] * a_scales[m] * b_scales[n]);
        }
    }
}

} // namespace

void multiply_in_warp(const WarpMma &own) {
    self->operands = &own;
    whole_warp("mma.sync", [&] { multiply(own); });
}

} // namespace emulator
