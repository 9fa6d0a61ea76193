// From a conversion's kernel to its prelude, and from a launch's operands to its grids and arguments.
#include "base/numbers.h"
#include "convert/convert.h"
#include "experts/experts.h"
#include "problem/conversion.h"
#include "search/isa.h"
#include "search/prelude.h"

#include <limits.h>

// ---- The prelude

void bsm_convert_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *p = &kernel->problem;
    const int *tile = kernel->config.values[CONVERT_TILE], vector = bsm_value_of(kernel, CONVERT_VECTOR);
    const bool along_rows = bsm_convert_goes_along_rows(p);
    const int isa = bsm_value_of(kernel, CONVERT_ISA);
    if (isa != BSM_AUTO) bsm_write_isa(isa, source);
    bsm_buffer_add(source, "\n// The problem\n");
    bsm_write_quantizer(p, source);
    bsm_write_int(source, "BLOCK_ROWS", bsm_block_rows(p));
    bsm_write_named(source, "Layout A_SCALE_LAYOUT", bsm_layout_name(p->a_scales));
    bsm_buffer_add(source, "constexpr bool A_SHUFFLED = %s, D_SHUFFLED = %s;\n", bsm_bool_name(p->a_layout),
                   bsm_bool_name(p->d_layout));
    bsm_buffer_add(source, "constexpr bool A_ALIGNED = %s, D_ALIGNED = %s;\n", bsm_bool_name(!p->unaligned_ab),
                   bsm_bool_name(!p->unaligned_d));
    // The size of L1 is an attribute of the function, so each size needs a source, and thus a cubin, of its own.
    bsm_buffer_add(source, "\n// The config\n[[maybe_unused]] constexpr bool LARGE_L1 = %s;\n",
                   bsm_bool_name(kernel->prefers_l1));
    bsm_buffer_add(source, "constexpr int TILE_ROWS = %d, TILE_COLUMNS = %d, THREADS = %d, VECTOR_SIZE = %d;\n",
                   tile[0], tile[1], kernel->threads, vector);
    if (kernel->convert.stages)
        bsm_buffer_add(source, "constexpr int STAGES = %d;\n", kernel->convert.stages);
    else
        bsm_buffer_add(source, "constexpr int BLOCKS_PER_SM = %d;\n", kernel->blocks_per_sm);
    bsm_buffer_add(source, "constexpr bool WHOLE_VECTORS = %s, ALONG_ROWS = %s, LONG_ROWS = %s;\n",
                   bsm_bool_name(p->k % vector == 0), bsm_bool_name(along_rows),
                   bsm_bool_name(along_rows && p->k > tile[1]));
    if (p->norm) {
        bsm_write_bool(source, "HAS_RESIDUAL", p->residual);
        bsm_write_bool(source, "IS_GEMMA", p->norm == BSM_NORM_GEMMA);
    }
    if (p->gate) bsm_write_activation(p, source);
    bsm_write_int(source, "COPIES", p->weigh_input ? 1 : bsm_choices_per_token(p));
    if (p->top_k) bsm_write_choices(p, source);
}

// ---- The plan

bsm_convert_cover bsm_convert_cover_of(const bsm_kernel *kernel, int64_t m) {
    const bsm_problem *p = &kernel->problem;
    const int *tile = kernel->config.values[CONVERT_TILE], block_k = bsm_format_of(p->a)->block_k;
    const bool moves_scales = p->op == BSM_OP_CONVERT_SCALES, is_tiled = bsm_is_tiled(p->d_scales);
    const bsm_layout_info *layout = bsm_layout_of(p->d_scales);
    const int64_t scale_rows = bsm_block_count(m, bsm_block_rows(p)), scale_columns = bsm_block_count(p->k, block_k);
    bsm_convert_cover cover = {
        .rows = moves_scales ? scale_rows : m,
        .columns = moves_scales ? scale_columns : p->k,
        .scale_rows = bsm_round_up(scale_rows, layout->tile_rows),
        .scale_columns = bsm_round_up(scale_columns, layout->tile_columns),
    };
    const int64_t padded_columns = is_tiled ? cover.scale_columns * (moves_scales ? 1 : block_k) : cover.columns;
    cover.down = bsm_ceil_div(BSM_MAX(cover.rows, cover.scale_rows), tile[0]);
    if (p->top_k) { // A's rows are the tokens, or their choices
        cover.scale_rows *= bsm_choices_per_token(p);
        cover.down = cover.rows *= p->weigh_input ? bsm_choices_per_token(p) : 1;
    }
    cover.across = bsm_convert_goes_along_rows(p) ? 1 : bsm_ceil_div(padded_columns, tile[1]);
    return cover;
}

size_t bsm_convert_workspace_limit(const bsm_problem *problem) {
    return bsm_takes_two_passes(problem) ? BSM_AMAX_SLOTS * sizeof(unsigned) : 0;
}

static bsm_convert_args args_of(const bsm_kernel *kernel, const bsm_checked_operands *operands) {
    const bsm_problem *p = &kernel->problem;
    const bsm_convert_cover cover = bsm_convert_cover_of(kernel, operands->given->m);
    const int evict = bsm_value_of(kernel, CONVERT_EVICT);
    return (bsm_convert_args){
        .a = operands->views[BSM_A],
        .d = operands->views[BSM_D],
        .a_scales = operands->views[BSM_A_SCALES],
        .d_scales = operands->views[BSM_D_SCALES],
        .tensor_scale = operands->views[bsm_format_of(p->a)->has_global_scale ? BSM_GLOBAL_SCALE : BSM_D_SCALES].data,
        .amaxes = operands->given->workspace,
        .a_policy = evict & CONVERT_EVICT_A ? BSM_EVICT_FIRST : BSM_EVICT_NORMAL,
        .d_policy = evict & CONVERT_EVICT_D ? BSM_EVICT_FIRST : BSM_EVICT_NORMAL,
        .rows = (unsigned)cover.rows,
        .columns = (unsigned)cover.columns,
        .scale_rows = (unsigned)cover.scale_rows,
        .scale_columns = (unsigned)cover.scale_columns,
        .tiles = (unsigned)(cover.down * cover.across),
        .prefetch_tiles = kernel->convert.stages ? (unsigned)bsm_value_of(kernel, CONVERT_PREFETCH) : 0,
        .tiles_across = bsm_divisor_of(cover.across),
        .release_early = bsm_value_of(kernel, CONVERT_PDL) == CONVERT_PDL_EARLY,
        .epsilon = (float)operands->given->epsilon,
        .norm_weight = operands->views[BSM_NORM_WEIGHT],
        .residual = operands->views[BSM_RESIDUAL],
        .new_residual = operands->views[BSM_NEW_RESIDUAL],
        .clamp = operands->clamp,
        .choices = bsm_choices_of(p, operands),
    };
}

// The choices of few tokens need no sort ahead of them, but a block more.
static void plan_sort(const bsm_kernel *kernel, int64_t tokens, bsm_plan *plan) {
    const int64_t choices = tokens * bsm_choices_per_token(&kernel->problem);
    const unsigned most = kernel->problem.sm_limit ? (unsigned)kernel->problem.sm_limit : UINT_MAX;
    const bool sorts = choices > BSM_UNSORTED_CHOICES_MAX;
    plan->prepass.blocks = BSM_MIN(sorts ? (unsigned)bsm_ceil_div(choices, BSM_SORT_THREADS) : 0, most);
    plan->main.blocks = BSM_MIN(plan->main.blocks + !sorts, most);
}

void bsm_convert_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                      bsm_plan *plan) {
    bsm_launch_plan *launch = &plan->main;
    launch->args.convert = args_of(kernel, operands);
    launch->map_count = 0;
    launch->dependent = bsm_value_of(kernel, CONVERT_PDL) != CONVERT_PDL_OFF;
    launch->blocks = launch->args.convert.tiles;
    if (bsm_value_of(kernel, CONVERT_GRID) == CONVERT_GRID_RESIDENT)
        launch->blocks = BSM_MIN(launch->blocks, (unsigned)resident_blocks);
    if (kernel->problem.sm_limit) launch->blocks = BSM_MIN(launch->blocks, (unsigned)kernel->problem.sm_limit);
    if (!kernel->prepass.name) return;

    bsm_launch_plan *prepass = &plan->prepass;
    *prepass = *launch;
    if (kernel->problem.top_k) {
        plan_sort(kernel, operands->given->m, plan);
        return;
    }
    prepass->blocks = BSM_MIN(launch->blocks, (unsigned)BSM_MIN(kernel->convert.sm_count, BSM_AMAX_SLOTS));
    prepass->args.convert.a_policy = BSM_EVICT_NORMAL;
    if (!kernel->convert.stages) return;
    launch->blocks = prepass->blocks;
    if (!launch->args.convert.prefetch_tiles) prepass->blocks = 1;
}

// One SM cannot keep memory busy, and few tokens take few blocks. So the grid gains a block for every other SM.
void bsm_convert_look_ahead(const bsm_kernel *kernel, const bsm_next_weights *next, int resident_blocks,
                            bsm_plan *plan) {
    bsm_convert_args *args = &plan->main.args.convert;
    const int slices = kernel->convert.sm_count / 2;
    if (bsm_takes_two_passes(&kernel->problem) || (int64_t)plan->main.blocks + slices > resident_blocks) return;
    args->lookahead = bsm_lookahead_of(next, (unsigned)slices);
    plan->main.blocks += args->lookahead.slices;
}
