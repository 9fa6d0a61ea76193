#include "problem/packing.h"

#include "base/numbers.h"

static bool has_16_bits(bsm_format format) { return !bsm_format_of(format)->scaled; }

static bool is_e4m3_with_fp32_scales(bsm_format format) {
    return bsm_format_of(format)->element == BSM_E4M3 && bsm_format_of(format)->scale == BSM_FP32;
}

static bool has_4_bits(bsm_format format) { return bsm_type_of(bsm_format_of(format)->element)->bits == 4; }

bool bsm_packs_scales(bsm_format format) {
    return bsm_format_of(format)->scaled && bsm_format_of(format)->scale != BSM_FP32;
}

static bool can_pack(bsm_format a, bsm_format b) {
    if (has_16_bits(a)) return a == b || has_4_bits(b) || is_e4m3_with_fp32_scales(b);
    if (!is_e4m3_with_fp32_scales(a)) return false;
    if (is_e4m3_with_fp32_scales(b)) return bsm_format_of(a)->block_k == bsm_format_of(b)->block_k;
    return has_4_bits(b) && bsm_format_of(b)->fits_fp8;
}

bool bsm_needs_packing(bsm_format a, bsm_format b) {
    if (!a || !b) return false;
    const bool has_plain_kernels = has_16_bits(a) ? a == b || bsm_is_microscaled(b) : !has_4_bits(b);
    return can_pack(a, b) && !has_plain_kernels;
}

const char *bsm_against_packing(const bsm_problem *p) {
    if (!can_pack(p->a, p->b))
        return "packed weights are INT4, FP4 or e4m3 beside 16 bits; INT4 or mxfp4 beside e4m3; or like their "
               "activations, without microscales";
    if (p->k % 32) return "packed weights need a K that is a multiple of 32";
    return bsm_is_int4(p->b) && bsm_format_of(p->b)->block_k && p->k % bsm_format_of(p->b)->block_k
               ? "INT4 needs a K that is a multiple of its group"
               : NULL;
}

const char *bsm_against_streaming(const bsm_problem *p) {
    if (bsm_is_packed(p)) return NULL;
    if (bsm_is_microscaled(p->b) || !can_pack(p->a, p->b) || p->a_layout || p->b_layout || p->unaligned_ab || p->cut)
        return "weights that are not packed must be 16-bit or e4m3, row-major and aligned like A, and not cut";
    const bool has_whole_slabs = p->n % (p->gate == BSM_GATE_HALVES ? 32 : 16) == 0;
    return has_whole_slabs && p->k % BSM_PACKED_HALF_K == 0
               ? NULL
               : "weights that are not packed need a K in multiples of 64, and an N, or each half of it, in multiples of 16";
}

bsm_packing bsm_packing_of(const bsm_problem *problem) {
    const bsm_format_info *format = bsm_format_of(problem->b);
    const int bits = bsm_packs_scales(problem->b) ? bsm_type_of(format->scale)->bits + 4 * problem->zero_points : 0;
    const int of_group = BSM_STRIP_ROWS * bits / 8;
    bsm_packing packing = {.row_scales = format->block_k == BSM_WHOLE && problem->k > 0 ? of_group : 0,
                           .step_scales =
                               format->block_k == BSM_WHOLE ? 0 : BSM_PACKED_STEP_K / format->block_k * of_group,
                           .half_codes = BSM_STRIP_ROWS * BSM_PACKED_HALF_K * bsm_type_of(format->element)->bits / 8};
    packing.strip = packing.row_scales +
                    bsm_ceil_div(problem->k, BSM_PACKED_HALF_K) * (packing.half_codes + packing.step_scales / 2);
    return packing;
}

int bsm_promotion_interval(const bsm_problem *problem) {
    const bsm_format_info *b = bsm_format_of(problem->b);
    if (!has_16_bits(problem->a)) return bsm_is_int4(problem->b) && b->block_k ? b->block_k : BSM_PACKED_STEP_K;
    return b->scaling == BSM_PER_BLOCK || (b->needs_bf16_range && problem->a == BSM_FORMAT_FP16) ? b->block_k : 0;
}

// Beside FP8, e5m2's range holds MXFP4's codes together with the differences between their scales.
bsm_type bsm_fragment_type(const bsm_problem *problem) {
    return !has_16_bits(problem->a) && bsm_is_microscaled(problem->b) ? BSM_E5M2 : bsm_format_of(problem->a)->element;
}
