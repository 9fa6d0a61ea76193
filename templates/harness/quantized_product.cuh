// The part of conversions.cu for a GEMM that quantizes D.
#ifndef BSM_HARNESS_QUANTIZED_PRODUCT_CUH
#define BSM_HARNESS_QUANTIZED_PRODUCT_CUH

#include "harness/prologue.cuh"

DEVICE Interval interval_of(bsm_expected x) {
    const float slack = x.slack + 0x1p-22f * fabsf(x.value);
    return {x.value - slack, x.value + slack};
}

// Puts in the images each code and scale that some result within the reference's slack would give, and the reference's
// own in place of any other. So the comparison of images finds those, and every stray write. A thread takes a block.
KERNEL admit_product(const bsm_quantized_product_args &args) {
    const Args &quantizer = args.quantizer;
    const bsm_expected_outputs &d = args.expected;
    const int type = quantizer.d.type, scale_type = quantizer.d_scales.type, together = type == E2M1 ? 2 : 1;
    const i64 length = min(quantizer.block_k, 128u);
    for_each_element(d.groups, d.rows, (d.columns + length - 1) / length, [&](i64 group, i64 row, i64 block) {
        const i64 first = block * length, end = min(first + length, d.columns);
        const auto expected = [&](i64 column) { return expected_at(d, group, row - d.first_row, column); };
        const bool is_free = row < d.first_row || has_mark(expected(first), BSM_ANYTHING);
        if (!is_free && has_mark(expected(first), BSM_POISON)) return;

        float amaxes[2] = {}; // the least and the greatest that it may be
        for (i64 column = first; column < end && !is_free; column++) {
            const Interval x = interval_of(expected(column));
            amaxes[0] = fmaxf(amaxes[0], fmaxf(x.low, -x.high));
            amaxes[1] = fmaxf(amaxes[1], fmaxf(x.high, -x.low));
        }
        Interval scales;
        u32 codes = 0, scale = 0;
        for (i64 column = first; column < end; column++) {
            Interval allowed;
            u32 code = read_bits(args.found_d, group, row, column), own = code;
#pragma unroll 1
            for (int corner = 0; corner < 4 && !is_free; corner++) {
                const Interval x = interval_of(expected(column));
                const Quantized q =
                    quantized(quantizer, corner % 2 ? x.high : x.low, corner / 2 ? amaxes[1] : amaxes[0]);
                allowed.add(value_of(own = nearest(q.scaled, type), type));
                scales.add(value_of(scale = q.scale, scale_type));
            }
            codes = (column % together ? codes : 0) | (allowed.holds(value_of(code, type)) ? code : own)
                                                          << column % together * 4;
            if (column % together == together - 1) write_bits(quantizer.d, group, row, column, codes);
        }
        if (!quantizer.d_scales.data) return;
        const u32 found = read_bits(args.found_scales, group, row, block);
        write_bits(quantizer.d_scales, group, row, block,
                   is_free || scales.holds(value_of(found, scale_type)) ? found : scale);
    });
}

#endif
