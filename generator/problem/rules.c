// A problem's defaults, and the rules that it must keep.
#include "problem/problem.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/experts.h"
#include "problem/layer.h"
#include "problem/packing.h"

#include <inttypes.h>
#include <string.h>

static bsm_status check_range(const char *name, int64_t value, int64_t min, int64_t max) {
    if (value >= min && value <= max) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "the problem's %s is %" PRId64 "; it runs from %" PRId64 " to %" PRId64, name,
                    value, min, max);
}

static bsm_status check_ranges(const bsm_problem *problem) {
    if (!problem->a) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the problem has no dtype: the format of a is not set");
    BSM_TRY(check_range("format a", problem->a, 1, BSM_FORMAT_END - 1));
    BSM_TRY(check_range("format b", problem->b, 0, BSM_FORMAT_END - 1));
    BSM_TRY(check_range("op", problem->op, 0, BSM_OP_END - 1));
    BSM_TRY(check_range("m", problem->m, 0, BSM_DIMENSION_MAX));
    BSM_TRY(check_range("n", problem->n, 0, BSM_DIMENSION_MAX));
    BSM_TRY(check_range("k", problem->k, 0, BSM_DIMENSION_MAX));
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++) {
        const int64_t value = bsm_problem_get(problem, o);
        BSM_TRY(check_range(o->name, value, 0, o->max));
        if (value && o->choices && !o->choices[value])
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "the problem's %s cannot be %" PRId64, o->name, value);
    }
    return BSM_OK;
}

static bsm_op usual_op(const bsm_problem *p) {
    if (bsm_format_of(p->a)->scaled || bsm_format_of(p->b)->scaled) return BSM_OP_SCALED_MM;
    return p->groups > 1 ? BSM_OP_BMM : BSM_OP_MM;
}

static void fill_defaults(bsm_problem *p) {
    p->size = sizeof *p;
    if (!p->b) p->b = p->a;
    if (!p->op) p->op = usual_op(p);
    if (!p->groups) p->groups = 1;
    if (!p->out && (!bsm_is_conversion(p) || p->op == BSM_OP_DEQUANTIZE || p->op == BSM_OP_COMBINE))
        p->out = p->a == BSM_FORMAT_FP16 ? BSM_TYPE_FP16 : BSM_TYPE_BF16;
    if (!p->bias) p->bias = p->op == BSM_OP_ADDMM ? BSM_BIAS_VECTOR : BSM_BIAS_NONE;
    if (!p->alignment && p->op == BSM_OP_GROUPED_CONTIGUOUS) p->alignment = 128;

    // Two spellings of one problem must not get two keys.
    if (p->a == BSM_FORMAT_FP8_BLOCK || p->a == BSM_FORMAT_FP8_1X128)
        p->a = p->b == BSM_FORMAT_FP8_1X128 ? BSM_FORMAT_FP8_1X128 : BSM_FORMAT_FP8_BLOCK;
    if (bsm_format_of(bsm_is_repacking(p) ? p->b : p->a)->block_k == BSM_WHOLE) p->a_scales = BSM_ROW_MAJOR;
    if (bsm_format_of(p->b)->block_k == BSM_WHOLE) p->b_scales = BSM_ROW_MAJOR;
    memset(p->histogram.loads + p->histogram.count, 0, sizeof p->histogram.loads - p->histogram.count);
}

// ---- Each of these gives the rule that a problem breaks, or NULL.

static const char *against_microscales(const bsm_problem *p) {
    const bsm_format_info *a = bsm_format_of(p->a), *b = bsm_format_of(p->b);
    if (!bsm_is_microscaled(p->b) || (a->scaled && a->scale != b->scale))
        return "a dtype with microscales is MX on both sides, nvfp4 on both, or 16 bits on A's";
    if (p->k % 32) return "microscaled operands need a K that is a multiple of 32";
    if (p->a_layout == BSM_COLUMN_MAJOR || p->b_layout == BSM_COLUMN_MAJOR || p->unaligned_ab)
        return "microscaled operands must be row-major and aligned (a_layout, b_layout, unaligned_ab)";
    if (p->a_scales == BSM_COLUMN_MAJOR || p->b_scales == BSM_COLUMN_MAJOR)
        return "microscales lie by row, 128x4 or 8x4 (a_scales, b_scales)";
    if (p->b_layout == BSM_SHUFFLED && p->n % 32) return "b_layout=shuffled needs an N that is a multiple of 32";
    return p->fast_accum ? "fast_accum is for FP8 with tensor or row scales" : NULL;
}

static const char *against_packed_b(const bsm_problem *p) {
    if (p->op == BSM_OP_BMM || p->cut) return "packed weights are not for bmm, and their groups must be cut along M";
    if (p->a_layout || p->unaligned_ab) return "beside packed weights, A must be row-major and aligned";
    if (bsm_packs_scales(p->b) && p->b_scales)
        return "these scales lie among the packed weights, so there is no b_scales";
    if (bsm_is_tiled(p->a_scales) || bsm_is_tiled(p->b_scales))
        return "fp32 scales lie by row or by column (a_scales, b_scales)";
    return p->fast_accum ? "packed weights have no fast_accum" : bsm_against_packing(p);
}

static const char *against_plain_operands(const bsm_problem *p) {
    const bsm_format_info *a = bsm_format_of(p->a), *b = bsm_format_of(p->b);
    if (a->scaled != b->scaled) return "FP8 on one side of the dtype needs FP8 on the other";
    if (!a->scaled && p->a != p->b) return "16-bit operands must have the same dtype";
    if (a->block_k != b->block_k) return "block scales on one side of the dtype need block scales on the other";
    if (a->scaled && (p->a_layout || p->b_layout)) return "FP8 operands must be row-major (a_layout, b_layout)";
    if (p->b_layout == BSM_SHUFFLED) return "only a microscaled B can be shuffled";
    if (bsm_is_tiled(p->a_scales) || bsm_is_tiled(p->b_scales))
        return "fp32 scales lie by row or by column (a_scales, b_scales)";
    return p->fast_accum && (!a->scaled || a->block_k) ? "fast_accum is for FP8 with tensor or row scales" : NULL;
}

static const char *against_dtype(const bsm_problem *p) {
    const bsm_format_info *a = bsm_format_of(p->a), *b = bsm_format_of(p->b);
    if (p->a_layout == BSM_SHUFFLED) return "only a microscaled B can be shuffled";
    const bool writes_block_scales = p->d_format && bsm_format_of(p->d_format)->scaling == BSM_PER_BLOCK;
    if (p->pow2_scales && b->scaling != BSM_PER_BLOCK && !writes_block_scales)
        return "a GEMM takes pow2_scales only with fp32 block scales";
    if (p->op == BSM_OP_SCALED_MM && !b->scaled) return "scaled_mm needs a dtype with scales on B's side";
    if (p->op != BSM_OP_SCALED_MM && !bsm_is_grouped(p) && !bsm_reads_ids(p) && (a->scaled || b->scaled))
        return "a dtype with scales needs the op scaled_mm, or a grouped one";
    if (bsm_is_packed(p)) return against_packed_b(p);
    if (bsm_needs_packing(p->a, p->b)) return "this dtype needs b_layout=packed";
    if (bsm_is_int4(p->a) || bsm_is_int4(p->b)) return "INT4 is for B, beside 16 bits or e4m3, as in bf16:int4-g128";
    if (bsm_is_microscaled(p->a) || bsm_is_microscaled(p->b)) return against_microscales(p);
    return against_plain_operands(p);
}

static const char *against_bias(const bsm_problem *p) {
    if (p->op == BSM_OP_ADDMM) return p->bias == BSM_BIAS_NONE ? "addmm needs a bias" : NULL;
    if (p->bias == BSM_BIAS_MATRIX) return "only addmm takes bias=matrix";
    if (p->bias == BSM_BIAS_VECTOR && (p->op == BSM_OP_MM || p->op == BSM_OP_BMM || p->cut != BSM_CUT_M))
        return "only addmm, scaled_mm and groups of rows take a bias";
    return NULL;
}

static const char *against_load(const bsm_problem *p) {
    int sum = 0;
    for (int i = 0; i < p->histogram.count; i++) sum += p->histogram.loads[i];
    if (!bsm_is_grouped(p)) return p->load || p->histogram.count ? "only grouped ops have a load or a histogram" : NULL;
    if (p->histogram.count && p->load) return "give a load or a histogram, not both";
    if (p->histogram.count > p->groups) return "the histogram has more loads than there are groups";
    return p->histogram.count && sum == 0 ? "the histogram's loads are all 0" : NULL;
}

static const char *against_grouping(const bsm_problem *p) {
    if (p->groups > 1 && bsm_op_of(p->op)->grouping == BSM_UNGROUPED && !bsm_reads_ids(p))
        return "only bmm and the grouped ops have groups";
    if (p->groups > BSM_GROUPS_MAX && bsm_is_grouped(p)) return "a grouped op has at most 4096 groups";
    if (p->op == BSM_OP_GROUPED_MASKED && !p->capacity) return "grouped_masked needs a capacity";
    if (p->op != BSM_OP_GROUPED_MASKED && p->capacity) return "only grouped_masked has a capacity";
    if (p->alignment && p->op != BSM_OP_GROUPED_CONTIGUOUS) return "only grouped_contiguous has an alignment";
    if (p->alignment % 8) return "the alignment must be a multiple of 8";
    if (p->alignment % 64 && p->a_layout == BSM_COLUMN_MAJOR && !p->unaligned_ab)
        return "a column-major A needs an alignment that is a multiple of 64";
    if (p->cut && p->op != BSM_OP_GROUPED_OFFSETS) return "only grouped_offsets has a cut";
    if (p->cut && bsm_format_of(p->b)->block_k != BSM_WHOLE) return "scales along K allow only cut=m";
    return against_load(p);
}

// Keeps every offset inside 64 bits, and every count of tiles inside 31.
static bsm_status check_size(const bsm_problem *p) {
    const double m = p->capacity ? p->capacity : (double)p->m, n = (double)p->n, k = (double)p->k;
    const double groups = (double)p->groups;
    const double stacked = bsm_reads_ids(p) ? 8 * bsm_choices_per_token(p) // each has a tile's 8 rows
                           : bsm_is_grouped(p) && !p->capacity && !p->cut ? 1
                                                                          : groups;
    const double a = (p->cut == BSM_CUT_K ? 1 : stacked) * m * k, b = (p->cut ? 1 : groups) * n * k;
    const double d = (p->cut == BSM_CUT_N ? 1 : stacked) * m * n;
    const double tiles =
        p->cut == BSM_CUT_N ? (m / 8 + 1) * (n / 16 + groups) : (stacked * m / 8 + groups) * (n / 16 + 1);
    if (BSM_MAX(a, BSM_MAX(b, d)) <= 0x1p38 && tiles < 0x1p31) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is too large: a tensor, padded to 8x16, may have 2^38 elements",
                    bsm_problem_text(p).text);
}

bsm_status bsm_check_rule(const bsm_problem *problem, const char *rule) {
    return rule ? BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: %s", bsm_problem_text(problem).text, rule) : BSM_OK;
}

bsm_status bsm_check_options(const bsm_problem *problem, const char *const *allowed) {
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++) {
        bool is_allowed = !bsm_option_is_set(problem, o);
        for (const char *const *name = allowed; *name; name++) is_allowed |= strcmp(*name, o->name) == 0;
        if (!is_allowed)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: %s takes no %s", bsm_problem_text(problem).text,
                            bsm_op_name(problem->op), o->name);
    }
    return BSM_OK;
}

bsm_status bsm_problem_finish(bsm_problem *problem) {
    BSM_TRY(check_ranges(problem));
    if (bsm_needs_groups(problem) && !problem->groups)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "moe: experts counts those of all ranks, so it needs groups, which counts "
                                            "this rank's; with one rank, give groups alone");
    fill_defaults(problem);
    if (problem->zero_points && !bsm_is_int4(problem->b)) return bsm_check_rule(problem, "only INT4 has zero_points");
    BSM_TRY(bsm_check_rule(problem, bsm_against_expert_options(problem)));
    if (bsm_is_layer(problem)) return bsm_layer_finish(problem);
    if (bsm_serves_experts(problem)) return bsm_experts_finish(problem);
    if (bsm_is_conversion(problem)) return bsm_conversion_finish(problem);
    const char *rule =
        problem->input || problem->d_layout || problem->norm ? "input, d_layout and norm are for conversions" : NULL;
    if (!rule) rule = against_dtype(problem);
    if (!rule) rule = against_grouping(problem);
    if (!rule) rule = against_bias(problem);
    if (!rule && problem->gather) rule = bsm_against_gathering(problem);
    if (!rule && bsm_reads_ids(problem)) rule = bsm_against_reading_ids(problem);
    BSM_TRY(bsm_check_rule(problem, rule));
    BSM_TRY(check_size(problem));
    return bsm_epilogue_finish(problem);
}
