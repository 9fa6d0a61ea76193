// The main loop that decodes a microscaled operand to 16 bits in registers, where it gives wgmma's rows. The columns
// come from the prepass, from decoder warps or, in 16 bits, as they are.
#include "base/numbers.h"
#include "search/prelude.h"
#include "sm90/fit.h"
#include "sm90/mainloop.h"

#include <math.h>

enum {
    DECODER_WARPS_MAX = 9, // with the other producers, three warpgroups
    SCALE_SPAN = 4,        // the steps whose microscales are fetched together, where they lie in rows
};

static int decoder_groups(const bsm_kernel *kernel) {
    const int decoders = kernel->config.values[SM90_DECODERS][0];
    return decoders == BSM_AUTO ? 0 : decoders;
}

static bool decodes_in_order(const bsm_kernel *kernel) { return kernel->config.values[SM90_DECODERS][0] == 0; }

static bool scales_lie_in_rows(const bsm_kernel *kernel) {
    return bsm_operand_of(&kernel->problem, (bsm_side)kernel->sm90.swap).scale_layout == BSM_ROW_MAJOR;
}

// The wgmmas whose rows are decoded together.
static int mma_batch(const bsm_sm90_layout *l) { return l->columns >= 128 && l->warpgroups <= 2 ? 2 : 4; }

static int warps_of_a_decoder_group(const bsm_kernel *kernel) {
    const int rows_of_a_warp =
        bsm_format_of(kernel->problem.a)->element == BSM_E2M1 ? 32 : 16; // that its registers hold
    return (int)bsm_ceil_div(kernel->sm90.columns, rows_of_a_warp);
}

static void offer(bsm_enumeration *e, bsm_config config, bsm_level level) {
    static const int decoder_counts[] = {0, 1, 2, 4, 8};
    const bsm_problem *problem = e->problem;
    if (!bsm_is_microscaled(problem->b)) return;
    config.values[SM90_EXPAND][0] = SM90_EXPAND_A;
    bsm_sm90_offer_variant(e, config, level);
    config.values[SM90_EXPAND][0] = SM90_EXPAND_B;
    if (bsm_is_microscaled(problem->a)) bsm_sm90_offer_variant(e, config, level);
    config.values[SM90_EXPAND][0] = SM90_EXPAND_NONE;
    bsm_sm90_offer_variant(e, config, level);
    for (int i = 0; i < BSM_COUNT(decoder_counts); i++) {
        config.values[SM90_DECODERS][0] = decoder_counts[i];
        level.schedules = BSM_MAX(level.schedules, decoder_counts[i] ? 2 : 0);
        bsm_sm90_offer_stages(e, &config, level);
    }
}

// ---- Resolving

static bsm_status check_in_order(const bsm_problem *problem) {
    if (bsm_format_of(problem->a)->element != bsm_decoded_type(problem) ||
        bsm_format_of(problem->b)->element != BSM_E2M1)
        return BSM_REFUSE("decoders=0 needs bf16 beside FP4, or fp16 beside NVFP4");
    if (problem->batch_invariant)
        return BSM_REFUSE("batch_invariant allows only one order of K, and decoders=0 has another");
    return BSM_OK;
}

static bsm_status resolve_decoders(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    const bool has_two_terms = bsm_sm90_has_two_terms(&kernel->problem);
    const int group_warps = warps_of_a_decoder_group(kernel), usual_warps = has_two_terms ? 4 : DECODER_WARPS_MAX;
    const int groups = bsm_settle(kernel, SM90_DECODERS, BSM_MAX(1, BSM_MIN(4, usual_warps / group_warps)));
    if (groups == 0) return check_in_order(&kernel->problem);
    l->transform_warps = groups * group_warps;
    if (l->transform_warps > DECODER_WARPS_MAX)
        return BSM_REFUSE("decoders=%d takes %d warps for this tile, and at most %d may decode", groups,
                          l->transform_warps, DECODER_WARPS_MAX);
    if (l->sharers[BSM_SIDE_A] > 1) return BSM_REFUSE("what decoder warps load cannot be multicast");
    l->by_tma[!l->swap] = false;
    l->step_bytes[!l->swap] *= has_two_terms ? 2 : 1;
    // A thread holds four chunks of FP4, or two of another type. Making two terms of each value takes more.
    l->transform_registers = bsm_is_microscaled(kernel->problem.a) ? 64 : has_two_terms ? 104 : 72;
    return BSM_OK;
}

static bsm_status resolve(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    const bsm_operand_info rows = bsm_operand_of(&kernel->problem, (bsm_side)l->swap);
    l->type[l->swap] = rows.element;
    l->step_k = SM90_DECODED_STEP;
    for (int side = 0; side < 2; side++) l->step_bytes[side] = (int)bsm_bytes_of(l->type[side], l->step_k);
    if (!kernel->prepass.name) BSM_TRY(resolve_decoders(kernel));
    // Four threads that read half a line of FP4 together need no swizzle.
    l->is_swizzled[l->swap] = l->step_bytes[l->swap] == SM90_LINE_BYTES || decodes_in_order(kernel);
    if (!l->transform_warps && l->columns > 192 && bsm_sm90_row_blocks(l) == 1 && mma_batch(l) == 2) l->stage_parts = 2;

    // Microscales are copied in 4-byte words. Row-major scales may start mid-word, so each row reserves an extra word.
    // They are fetched SCALE_SPAN steps at a time, ahead of their stage, which needs a place for each phase.
    const int row_bytes = SM90_DECODED_STEP / rows.block_k;
    l->step_scale_bytes[l->swap] = l->rows * (scales_lie_in_rows(kernel) ? 2 * (row_bytes + 4) : row_bytes);
    l->scale_warps = 1;
    return BSM_OK;
}

// Two batches of fragments, and a step's codes.
static int fragment_registers(const bsm_sm90_layout *l) { return 8 * mma_batch(l) + l->step_bytes[l->swap] / 8; }

static int registers(const bsm_kernel *kernel, int mma_n) {
    (void)mma_n;
    return fragment_registers(&kernel->sm90) + 8 + (decodes_in_order(kernel) ? 2 * mma_batch(&kernel->sm90) : 0);
}

// A narrow kernel has so few sums that no other phase comes near its main loop, so it needs no margin.
static int wanted_registers(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (decodes_in_order(kernel) || l->columns > 16 || bsm_sm90_row_blocks(l) > 1) return 0;
    if (kernel->problem.gate || kernel->problem.d_format) return 0; // such an epilogue does
    return l->columns / 2 + fragment_registers(l) + SM90_BOOKKEEPING_REGISTERS +
           (scales_lie_in_rows(kernel) || bsm_is_grouped(&kernel->problem) ? 16 : 0);
}

static bsm_status check_stages(const bsm_kernel *kernel) {
    const int stages = kernel->sm90.stages, groups = decoder_groups(kernel);
    if (scales_lie_in_rows(kernel) && stages < SCALE_SPAN - 1)
        return BSM_REFUSE("microscales that lie in rows need %d stages", SCALE_SPAN - 1);
    return groups > stages ? BSM_REFUSE("%d decoders need as many stages", groups) : BSM_OK;
}

// ---- Cost and code

// A group of decoders waits for memory once for each of its steps.
static double decoder_time(const bsm_kernel *kernel, double queue) {
    if (!decoder_groups(kernel)) return 0;
    const double rows_of_a_warp = (double)kernel->sm90.columns / warps_of_a_decoder_group(kernel);
    return (FITTED(decoder_wait) + FITTED(decoder_row) * rows_of_a_warp + FITTED(decoder_queue) * queue) /
           decoder_groups(kernel);
}

static void add_costs(const bsm_kernel *kernel, bsm_sm90_costs *costs) {
    const bsm_sm90_layout *l = &kernel->sm90;
    // Decoding in order takes more instructions, but a wider wgmma hides more of them.
    const double in_order = fmax(FITTED(decode_in_order) - FITTED(hidden_per_column) * l->columns, 0);
    const double per_block = decodes_in_order(kernel) ? in_order : FITTED(decode);
    const int decoded_columns = l->transform_warps ? l->columns : 0;
    const double decoding = per_block * l->rows / SM90_MMA_M + FITTED(decoder_line) * decoded_columns;
    costs->tensor = fmax(costs->tensor, decoding) + FITTED(decode_overlap) * fmin(costs->tensor, decoding);
    if (l->stages == 2) costs->tensor += FITTED(shallow_decode);
    costs->intake += FITTED(microscale_row) * l->rows;
    costs->waits += (per_block + FITTED(decode_wait)) * bsm_sm90_row_blocks(l);
    costs->waits = fmax(costs->waits, decoder_time(kernel, costs->queue));
    costs->startup += FITTED(queue) * costs->queue + FITTED(decoder_start) * decoded_columns;
    costs->between_tiles += FITTED(decoded_tile); // the tensor cores wait for each tile's first batch
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool in_rows = scales_lie_in_rows(kernel);
    bsm_write_bool(source, "DECODE_IN_ORDER", decodes_in_order(kernel));
    bsm_write_int(source, "MMA_BATCH", mma_batch(l));
    bsm_write_int(source, "DECODER_GROUPS", decoder_groups(kernel));
    bsm_write_int(source, "DECODER_GROUP_WARPS", l->transform_warps ? warps_of_a_decoder_group(kernel) : 0);
    bsm_write_ints(source, "STEP_SCALES_AT", l->step_scales_at);
    bsm_write_int(source, "SCALE_SPAN", in_rows ? SCALE_SPAN : 1);
    bsm_write_int(source, "SCALE_PHASE_BYTES", in_rows ? l->step_scale_bytes[l->swap] / 2 : 0);
}

const bsm_sm90_mainloop bsm_sm90_decode = {
    .name = "decode",
    .type_name = "DecodeMainloop",
    .rows_from_registers = true,
    .applies = bsm_sm90_leaves_rows_coded,
    .offer = offer,
    .add_costs = add_costs,
    .resolve = resolve,
    .registers = registers,
    .wanted_registers = wanted_registers,
    .check_stages = check_stages,
    .write_prelude = write_prelude,
};
