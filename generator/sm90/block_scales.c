// The fp32 block scales of either operand, for the main loops that promote their sums.
#include "base/numbers.h"
#include "problem/epilogue.h"
#include "search/prelude.h"
#include "sm90/mainloop.h"

static bool is_scaled(const bsm_kernel *kernel, int side) {
    return bsm_operand_of(&kernel->problem, (bsm_side)side).scaling == BSM_PER_BLOCK ||
           (side == BSM_SIDE_B && bsm_sm90_expands_packed(kernel));
}

// Those of gathered rows come with the rows.
static bool is_for_scale_warp(const bsm_kernel *kernel, int side) {
    return is_scaled(kernel, side) && (side == BSM_SIDE_B || !kernel->problem.gather);
}

static bsm_scale_sharing sharing(const bsm_kernel *kernel, int side) {
    return bsm_scale_sharing_of(&kernel->problem, (bsm_side)side, kernel->sm90.tile[side]);
}

static int scale_rows(const bsm_kernel *kernel, int side) { return sharing(kernel, side).block_rows; }
static int granule(const bsm_kernel *kernel, int side) { return sharing(kernel, side).granule; }

bool bsm_sm90_scales_each_column(const bsm_kernel *kernel) {
    return is_scaled(kernel, !kernel->sm90.swap) && granule(kernel, !kernel->sm90.swap) == 1;
}

void bsm_sm90_resolve_block_scales(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    for (int side = 0; side < 2; side++) {
        if (!is_scaled(kernel, side)) continue;
        l->scale_warps |= is_for_scale_warp(kernel, side);
        l->step_scale_bytes[side] = 4 * l->tile[side] / granule(kernel, side);
    }
}

int bsm_sm90_block_scale_registers(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const int of_columns = l->columns / (bsm_sm90_scales_each_column(kernel) ? 4 : granule(kernel, !l->swap));
    return is_scaled(kernel, l->swap) * 2 * bsm_sm90_row_blocks(l) + is_scaled(kernel, !l->swap) * of_columns;
}

void bsm_sm90_write_block_scales(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_problem as_loaded = kernel->problem;
    if (bsm_sm90_expands_packed(kernel)) as_loaded.b = BSM_FORMAT_FP8_1X128;
    bsm_write_block_scales(&as_loaded, kernel->sm90.tile, source);
    bsm_write_ints(source, "STEP_SCALES_AT", kernel->sm90.step_scales_at);
}

static bool is_aligned_column(const bsm_kernel *kernel, const bsm_launch_args *args, bsm_side side) {
    const bsm_view *scales = &args->scales[side];
    const int64_t strides = scales->group_stride | (args->steps > 1 ? scales->column_stride : 0);
    return scales->row_stride == 1 && (uintptr_t)scales->data % 16 == 0 && strides % 4 == 0 &&
           !bsm_sm90_is_off_the_grid(&kernel->problem, side);
}

// Decides which scales come by TMA, and how many lanes copy the others.
void bsm_sm90_plan_block_scales(const bsm_kernel *kernel, bsm_launch_args *args) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!l->scale_warps) return;
    args->bulk_scales = l->tile[0] * l->tile[1] >= 128 * 128; // measured: smaller tiles lose by it
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++)
        args->bulk_scales &=
            !is_for_scale_warp(kernel, side) || scale_rows(kernel, side) > 1 || is_aligned_column(kernel, args, side);
    args->scale_lanes = 1;
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        if (!is_for_scale_warp(kernel, side)) continue;
        const bool in_bulk = args->bulk_scales && scale_rows(kernel, side) == 1;
        const int rows = BSM_MIN(args->sides[side], l->tile[side]);
        const int lanes = in_bulk ? args->sides[side] % 4 : (int)bsm_ceil_div(rows, granule(kernel, side));
        args->scale_lanes = BSM_MAX(args->scale_lanes, BSM_MIN(lanes, 32));
    }
}
