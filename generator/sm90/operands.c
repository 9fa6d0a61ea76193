// The form in which each operand reaches Hopper's tensor cores, and how it gets there.
//
// They take neither FP4 nor microscales. So such an operand is decoded to 16 bits in registers, if it gives wgmma's
// rows; by decoder warps, if it is A and gives the columns; or ahead of the GEMM, in the workspace.
#include "base/numbers.h"
#include "sm90/sm90.h"

enum { DECODER_WARPS_MAX = 9 }; // with the other loading warps, three warpgroups

// MX needs bf16's range. NVFP4 fits in either type, and decodes faster to fp16.
static bsm_type wide_type_of(const bsm_problem *problem) {
    return problem->b == BSM_FORMAT_NVFP4 && problem->a != BSM_FORMAT_BF16 ? BSM_FP16 : BSM_BF16;
}

static int usual_expansion(const bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    if (kernel->sm90.swap)
        return kernel->sm90.tile[0] <= 32 || kernel->sm90.two_terms ? SM90_EXPAND_NONE : SM90_EXPAND_A;
    return bsm_is_microscaled(problem->a) && !problem->batch_invariant ? SM90_EXPAND_BOTH : SM90_EXPAND_B;
}

static const char *against_expansion(const bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool a_is_microscaled = bsm_is_microscaled(problem->a);
    if (l->fold && bsm_format_of(problem->a)->scale != BSM_E8M0) return "expand=fp8 needs MX on both sides";
    if (l->expands[1] && bsm_is_grouped(problem)) return "a grouped op cannot expand B";
    if (!l->swap && !l->expands[1]) return "a microscaled B must be expanded, unless the family swaps the operands";
    if (l->two_terms && (l->expands[0] || l->expands[1])) return "fp16 beside MX allows only expand=none";
    if (l->decode_rows) return NULL;
    if (problem->batch_invariant) return "batch_invariant needs one operand to be decoded in registers";
    if (l->expands[0] != a_is_microscaled)
        return "once B is expanded, A must be too if it is microscaled, and only then";
    return NULL;
}

static bsm_status resolve_decoders(bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    bsm_sm90_layout *l = &kernel->sm90;
    const int rows_of_a_warp = bsm_format_of(problem->a)->element == BSM_E2M1 ? 32 : 16; // that its registers hold
    const int crew = (int)bsm_ceil_div(l->columns, rows_of_a_warp);
    const int usual_warps = l->two_terms ? 4 : DECODER_WARPS_MAX;
    l->decoder_crews = bsm_settle(kernel, SM90_DECODERS, BSM_MAX(1, BSM_MIN(4, usual_warps / crew)));
    l->decoder_crew = l->decoder_crews ? crew : 0;
    if (l->decoder_crews * crew > DECODER_WARPS_MAX)
        return BSM_REFUSE("decoders=%d takes %d warps for this tile, and at most %d may decode", l->decoder_crews,
                          l->decoder_crews * crew, DECODER_WARPS_MAX);
    if (l->decoder_crews) return l->cluster[1] > 1 ? BSM_REFUSE("what decoder warps load cannot be multicast") : BSM_OK;
    l->decode_in_order = true;
    if ((int)bsm_format_of(problem->a)->element != l->wide_type || bsm_format_of(problem->b)->element != BSM_E2M1)
        return BSM_REFUSE("decoders=0 needs bf16 beside FP4, or fp16 beside NVFP4");
    return problem->batch_invariant
               ? BSM_REFUSE("batch_invariant allows only one order of K, and decoders=0 has another")
               : BSM_OK;
}

static bsm_status resolve_expansion(bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    bsm_sm90_layout *l = &kernel->sm90;
    l->two_terms = problem->a == BSM_FORMAT_FP16 && l->wide_type == BSM_BF16;
    const int expand = bsm_settle(kernel, SM90_EXPAND, usual_expansion(kernel));
    l->fold = expand == SM90_EXPAND_FP8;
    l->expands[0] = l->fold || (expand & SM90_EXPAND_A);
    l->expands[1] = l->fold || (expand & SM90_EXPAND_B);
    l->decode_rows = bsm_operand_of(problem, (bsm_side)l->swap).microscaled && !l->expands[l->swap];
    const char *rule = against_expansion(kernel);
    if (rule) return BSM_REFUSE("%s", rule);

    if (expand == SM90_EXPAND_NONE) return resolve_decoders(kernel);
    kernel->template_name = l->fold ? "sm90/folding_gemm.cu" : "sm90/expanding_gemm.cu";
    kernel->helper = l->fold ? (bsm_helper){"blocksmith_fold", BSM_EXPAND_THREADS, 0}
                             : (bsm_helper){"blocksmith_expand", BSM_EXPAND_THREADS, BSM_EXPAND_SHARED_BYTES};
    return BSM_OK;
}

static void resolve_form(bsm_kernel *kernel, bsm_side side) {
    const bsm_problem *problem = &kernel->problem;
    bsm_sm90_layout *l = &kernel->sm90;
    const bsm_type element = bsm_operand_of(problem, side).element;
    const bool is_rows = (int)side == l->swap;
    if (l->fold)
        l->type[side] = element == BSM_E5M2 ? BSM_E5M2 : BSM_E4M3;
    else
        l->type[side] = bsm_is_microscaled(problem->b) && !(l->decode_rows && is_rows) ? l->wide_type : (int)element;
    const int bits = bsm_type_of((bsm_type)l->type[side])->bits;
    l->step_k = l->decode_rows ? SM90_DECODED_STEP : 8 * SM90_LINE_BYTES / bits;
    l->step_bytes[side] = l->step_k * bits / 8 * (l->decoder_crews && !is_rows && l->two_terms ? 2 : 1);
}

// What the epilogue or the promotion must apply. Microscales are gone by then.
static bsm_scaling scaling_of(const bsm_kernel *kernel, bsm_side side) {
    const bsm_operand_info x = bsm_operand_of(&kernel->problem, side);
    if (kernel->sm90.fold || (side == BSM_SIDE_B && kernel->problem.b == BSM_FORMAT_NVFP4)) return BSM_PER_ROW;
    if (!x.scaled || x.microscaled) return BSM_UNSCALED;
    return x.block_k ? BSM_PER_BLOCK : x.block_rows ? BSM_PER_ROW : BSM_PER_TENSOR;
}

static bsm_status resolve_loading(bsm_kernel *kernel, bsm_side side) {
    bsm_sm90_layout *l = &kernel->sm90;
    const bsm_operand_info x = bsm_operand_of(&kernel->problem, side);
    const int sharers = l->cluster[!side];
    l->k_major[side] = l->gather || x.layout != BSM_COLUMN_MAJOR;
    if (l->gather && sharers > 1) return BSM_REFUSE("unaligned operands cannot be multicast");
    if (!l->k_major[side] && l->tile[side] % SM90_SLAB)
        return BSM_REFUSE("a column-major %s needs a multiple of %d rows in a tile", x.name, SM90_SLAB);
    if ((l->k_major[side] ? l->tile[side] : SM90_SLAB) % (8 * sharers))
        return BSM_REFUSE("the tile of %s cannot be cut into %d slices of whole swizzle patterns", x.name, sharers);

    l->scaling[side] = (int)scaling_of(kernel, side);
    l->scale_rows[side] = BSM_MAX(x.block_rows, 1);
    l->scale_granule[side] = bsm_power_of_two_in(l->tile[side], l->scale_rows[side]);
    return BSM_OK;
}

bsm_status bsm_sm90_resolve_operands(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    kernel->template_name = "sm90/gemm.cu";
    l->gather = kernel->problem.unaligned_ab;
    l->wide_type = (int)wide_type_of(&kernel->problem);
    if (bsm_is_microscaled(kernel->problem.b))
        BSM_TRY(resolve_expansion(kernel));
    else if (kernel->config.values[SM90_EXPAND][0] != BSM_AUTO)
        return BSM_REFUSE("expand is for microscaled formats");
    if (!l->decoder_crews && !l->decode_in_order && kernel->config.values[SM90_DECODERS][0] != BSM_AUTO)
        return BSM_REFUSE("decoders are for microscaled formats with expand=none");
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        resolve_form(kernel, side);
        BSM_TRY(resolve_loading(kernel, side));
    }
    return BSM_OK;
}
