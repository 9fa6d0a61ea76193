#include "problem/conversion.h"

#include "base/numbers.h"
#include "problem/epilogue.h"
#include "problem/packing.h"

static bool has_scales_along_k(const bsm_problem *p) { return bsm_format_of(p->b)->block_k != BSM_WHOLE; }

bsm_type bsm_unquantized_type(const bsm_problem *problem) {
    return bsm_wide_type(problem->input ? problem->input : problem->out);
}

int bsm_block_rows(const bsm_problem *problem) { return bsm_format_of(problem->b)->block_rows[BSM_SIDE_B]; }

bool bsm_takes_two_passes(const bsm_problem *problem) {
    return problem->op == BSM_OP_QUANTIZE && !problem->static_scale && bsm_has_tensor_scale(problem->a);
}

static bool mixes_rows(const bsm_problem *p) {
    return bsm_takes_two_passes(p) || (p->op == BSM_OP_QUANTIZE && bsm_block_rows(p) > 1);
}

static void fill_defaults(bsm_problem *p) {
    if (!has_scales_along_k(p)) p->d_scales = BSM_ROW_MAJOR;
    if (!mixes_rows(p)) p->batch_invariant = 0; // every such kernel is invariant, so both spellings share a key
    if (p->op != BSM_OP_QUANTIZE) return;
    if (!p->input) p->input = p->a == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16;
    if (!p->rounding) p->rounding = bsm_format_of(p->a)->default_rounding;
    if (p->rounding == BSM_ROUND_FLASHINFER) p->pow2_scales = 1;
}

// ---- Each of these gives the rule that a problem breaks, or NULL.

static const char *against_shape(const bsm_problem *p) {
    if (!bsm_is_repacking(p) && (p->b != p->a || !(bsm_format_of(p->a)->scaled || bsm_has_prologue(p))))
        return "the dtype of a conversion is one format with scales, or 16 bits with a norm, a gate or a top_k";
    if (p->d_format) return "d_format is for GEMMs; the dtype says what quantize writes";
    if (p->n) return "a conversion has no N; its shape is Mx0xK";
    if (!bsm_is_repacking(p) && bsm_is_microscaled(p->a) && p->k % bsm_format_of(p->a)->block_k)
        return "K must be a multiple of the block: 16 for nvfp4, and 32 for MX";
    if (p->m * bsm_round_up(p->k, 128) > (int64_t)1 << 38)
        return "a tensor, with K padded to 128, may have 2^38 elements";
    if ((p->groups > 1 && !p->top_k) || p->b_layout || p->b_scales || p->bias != BSM_BIAS_NONE ||
        (p->activation && !p->gate) || p->fast_accum || p->constant_b || p->capacity || p->alignment || p->cut ||
        p->load || p->histogram.count)
        return "a conversion has no groups, no B, no bias, no activation without a gate, and no sums";
    return NULL;
}

static const char *against_layout(const bsm_problem *p, bsm_layout rows, bsm_layout scales) {
    if (rows == BSM_COLUMN_MAJOR) return "a conversion's input is row-major (a_layout)";
    if (bsm_is_int4(p->b)) return rows || scales ? "INT4's codes and scales lie by row" : NULL;
    if (bsm_is_microscaled(p->b))
        return scales == BSM_COLUMN_MAJOR ? "microscales lie by row, 128x4 or 8x4 (a_scales, d_scales)" : NULL;
    if (rows == BSM_SHUFFLED) return "only microscaled rows can be shuffled";
    return bsm_is_tiled(scales) ? "fp32 scales lie by row or by column (a_scales, d_scales)" : NULL;
}

static const char *against_quantize(const bsm_problem *p) {
    if (p->out) return "quantize has no out: the dtype is what it writes, and input what it reads";
    if (p->batch_invariant) return "a scale that is computed from several rows cannot be batch_invariant";
    if (p->a_layout || p->a_scales) return "quantize reads plain rows; d_layout and d_scales say what it writes";
    if (p->static_scale && !bsm_has_tensor_scale(p->a)) return "static_scale is for fp8-tensor and nvfp4";
    if (!bsm_format_of(p->a)->scaled && (bsm_wide_type(p->input) != bsm_format_of(p->a)->element || p->rounding))
        return "a dtype of 16 bits is the input's type too, and has no rounding";
    if (p->pow2_scales && (!bsm_format_of(p->a)->scaled || bsm_is_microscaled(p->a) || p->static_scale ||
                           p->rounding == BSM_ROUND_INDUCTOR))
        return "pow2_scales is for fp32 scales that are computed, by any rounding but inductor";
    return NULL;
}

static const char *against_prologue(const bsm_problem *p) {
    if (p->residual && !p->norm) return "a residual needs a norm";
    if (!bsm_has_prologue(p) || bsm_against_gate(p)) return bsm_against_gate(p);
    if (p->op != BSM_OP_QUANTIZE) return "only quantize takes a norm or a gate";
    if (!!p->norm + !!p->gate + !!p->top_k > 1) return "give only one of a norm, a gate and a top_k";
    if (p->top_k && (p->uncombined || p->d_layout || bsm_is_tiled(p->d_scales)))
        return "with a top_k, quantize writes plain rows and untiled scales, and takes no uncombined";
    if (mixes_rows(p)) return "with a norm, a gate or a top_k, no scale may be computed from several rows";
    if (p->input == BSM_TYPE_FP32) return "a norm, a gate or a top_k takes an input in bf16 or fp16";
    if (p->unaligned_ab || p->k % BSM_FUSED_K_UNIT)
        return "a norm, a gate or a top_k needs aligned rows, and a K that is a multiple of 8";
    return p->norm && p->k > BSM_NORM_K_MAX ? "a norm's K may be at most 16384" : NULL;
}

static const char *against_repacking(const bsm_problem *p) {
    if (p->input || p->out || p->rounding || p->static_scale || p->pow2_scales || p->inverse_global ||
        p->unaligned_ab || p->unaligned_d)
        return "pack and unpack only move aligned bits: they take layouts, zero_points and sm_limit";
    if (p->d_layout || p->d_scales || (p->op == BSM_OP_UNPACK && (p->a_layout || p->a_scales)))
        return "a_layout and a_scales say what pack reads; unpack writes plain rows";
    if (!bsm_packs_scales(p->b) && p->a_scales) return "fp32 scales are not packed, so there is no a_scales";
    return bsm_against_packing(p);
}

static const char *against_int4(const bsm_problem *p) {
    if (p->op == BSM_OP_CONVERT_SCALES) return "INT4's scales lie only by row";
    if (p->k % BSM_MAX(bsm_format_of(p->a)->block_k, 32))
        return "INT4 needs a K that is a multiple of its group, and of 32";
    if (p->input == BSM_TYPE_FP32 || p->out == BSM_TYPE_FP32)
        return "INT4 converts to and from the type of its scales, bf16 or fp16";
    if (p->pow2_scales || p->unaligned_ab || p->unaligned_d || bsm_has_prologue(p))
        return "INT4 is for weights: it takes no pow2_scales, unaligned rows, norm, gate or top_k";
    return NULL;
}

static const char *against_op(const bsm_problem *p) {
    if (bsm_is_repacking(p)) return against_repacking(p);
    if (bsm_is_int4(p->a) && against_int4(p)) return against_int4(p);
    if (p->inverse_global && (!bsm_format_of(p->a)->has_global_scale || p->op == BSM_OP_CONVERT_SCALES))
        return "inverse_global is for quantize and dequantize in nvfp4";
    if (p->op == BSM_OP_QUANTIZE) return against_quantize(p);
    if (p->input || p->rounding || p->static_scale || p->pow2_scales)
        return "only quantize takes input, rounding, static_scale and pow2_scales";
    if (p->op == BSM_OP_DEQUANTIZE)
        return p->d_layout || p->d_scales ? "dequantize writes plain rows; a_layout and a_scales say what it reads"
                                          : NULL;
    if (p->out || p->unaligned_ab || p->unaligned_d)
        return "convert_scales touches no elements (out, unaligned_ab, unaligned_d)";
    return has_scales_along_k(p) ? NULL : "only block scales have layouts to convert";
}

static bsm_status check_rounding(const bsm_problem *p) {
    const unsigned roundings = bsm_format_of(p->a)->roundings;
    if (!p->rounding || roundings >> p->rounding & 1) return BSM_OK;
    bsm_line known = {0};
    for (int i = 0; i < BSM_ROUNDING_END; i++)
        if (roundings >> i & 1)
            bsm_line_add(&known, "%s%s", *known.text ? ", " : "", bsm_rounding_name((bsm_rounding)i));
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: the roundings of this dtype are %s", bsm_problem_text(p).text, known.text);
}

bsm_status bsm_conversion_finish(bsm_problem *problem) {
    const char *rule = against_shape(problem);
    if (!rule) fill_defaults(problem);
    if (!rule) rule = against_op(problem);
    if (!rule) rule = against_prologue(problem);
    if (!rule) rule = against_layout(problem, problem->a_layout, problem->a_scales);
    if (!rule) rule = against_layout(problem, problem->d_layout, problem->d_scales);
    BSM_TRY(bsm_check_rule(problem, rule));
    return check_rounding(problem);
}
