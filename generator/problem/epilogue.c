#include "problem/epilogue.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/packing.h"

enum { OUTPUT_UNIT = 8, QUANTIZED_UNIT = 32 }; // the columns in 16 bytes of 16 bits, and of FP4

// ---- Rules. Each of these gives the one that a problem breaks, or NULL.

const char *bsm_against_gate(const bsm_problem *p) {
    if (p->gate && !p->activation) return "a gate needs an activation";
    return p->clamp && (!p->gate || p->activation != BSM_ACTIVATION_SILU) ? "clamp is for a gate with silu" : NULL;
}

static const char *against_steps(const bsm_problem *p) {
    if (!bsm_combines_columns(p) && !p->residual) return NULL;
    if (p->cut != BSM_CUT_M) return "a gate, a residual and a d_format allow only cut=m";
    if (p->bias == BSM_BIAS_MATRIX) return "beside a gate, a residual or a d_format, the bias must be a vector";
    if (p->gate && p->n % (2 * OUTPUT_UNIT)) return "a gate needs an N that is a multiple of 16";
    const bool has_strips = bsm_is_packed(p) || bsm_is_microscaled(p->b);
    if (p->gate == BSM_GATE_HALVES && has_strips && p->n % (2 * BSM_STRIP_ROWS))
        return "packed or microscaled weights need gate=interleaved, unless N is a multiple of 128";
    return NULL;
}

static const char *against_d_format(const bsm_problem *p) {
    if (!p->d_format)
        return p->d_scales || p->rounding || p->static_scale || p->inverse_global
                   ? "a GEMM takes d_scales, rounding, static_scale and inverse_global only with a d_format"
                   : NULL;
    const bsm_scaling scaling = bsm_format_of(p->d_format)->scaling;
    if (scaling == BSM_UNSCALED) return "d_format is for a quantized D; out names the other types";
    if (bsm_is_int4(p->d_format)) return "INT4 is for weights, so it is no d_format";
    if (scaling == BSM_PER_ROW) return "no tile sees a whole row of D, so row scales need quantize after the GEMM";
    if (p->unaligned_d) return "a quantized D must be aligned";
    return bsm_output_columns(p) % QUANTIZED_UNIT ? "a quantized D needs a multiple of 32 columns" : NULL;
}

bsm_status bsm_epilogue_finish(bsm_problem *p) {
    if (p->d_format == BSM_FORMAT_FP8_BLOCK) p->d_format = BSM_FORMAT_FP8_1X128; // as the next GEMM's A has it
    const char *rule = bsm_against_gate(p);
    if (!rule) rule = against_steps(p);
    if (!rule) rule = against_d_format(p);
    BSM_TRY(bsm_check_rule(p, rule));
    if (!p->d_format) return BSM_OK;

    p->static_scale |= bsm_has_tensor_scale(p->d_format);
    bsm_problem quantizer = bsm_output_quantizer(p);
    if (bsm_problem_finish(&quantizer) != BSM_OK)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: D comes as from %s", bsm_problem_text(p).text, bsm_last_error());
    p->d_scales = quantizer.d_scales;
    p->rounding = quantizer.rounding;
    return BSM_OK;
}

// ---- What follows from the options

bool bsm_epilogue_can_quantize(bsm_format format, int64_t columns) {
    return against_d_format(&(bsm_problem){.op = BSM_OP_SCALED_MM, .n = columns, .d_format = format}) == NULL;
}

bsm_type bsm_stored_type(const bsm_problem *problem) {
    return problem->d_format ? bsm_format_of(problem->d_format)->element : bsm_output_type(problem);
}

bsm_problem bsm_output_quantizer(const bsm_problem *p) {
    const bool has_block_scales = bsm_format_of(p->d_format)->scaling == BSM_PER_BLOCK;
    return (bsm_problem){.op = BSM_OP_QUANTIZE,
                         .a = p->d_format,
                         .b = p->d_format,
                         .m = p->m,
                         .k = bsm_output_columns(p),
                         .input = BSM_TYPE_FP32,
                         .d_scales = p->d_scales,
                         .rounding = p->rounding,
                         .static_scale = p->static_scale,
                         .pow2_scales = has_block_scales && (p->pow2_scales || p->rounding == BSM_ROUND_FLASHINFER),
                         .inverse_global = p->inverse_global};
}

int bsm_tile_unit(const bsm_problem *problem) {
    const int outputs =
        problem->d_format ? BSM_MAX(bsm_format_of(problem->d_format)->block_k, QUANTIZED_UNIT) : OUTPUT_UNIT;
    return bsm_sums_per_output(problem) * outputs;
}

bsm_status bsm_check_tile_unit(const bsm_problem *problem, int tile_n) {
    if (tile_n % bsm_tile_unit(problem) == 0) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "this epilogue needs a tile whose N is a multiple of %d",
                    bsm_tile_unit(problem));
}

bsm_scale_sharing bsm_scale_sharing_of(const bsm_problem *problem, bsm_side side, int tile_rows) {
    const bsm_operand_info x = bsm_operand_of(problem, side);
    const int block_rows = x.scaling == BSM_PER_BLOCK ? x.block_rows : 1;
    if (side == BSM_SIDE_A || problem->gate != BSM_GATE_HALVES)
        return (bsm_scale_sharing){block_rows, bsm_power_of_two_in(tile_rows, block_rows)};
    const int ups_start_on = bsm_power_of_two_in((int)(problem->n / 2), block_rows);
    return (bsm_scale_sharing){block_rows, bsm_power_of_two_in(tile_rows / 2, ups_start_on)};
}
