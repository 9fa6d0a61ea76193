// From a portable GEMM to its prelude, and from a launch's operands to its grid and arguments.
#include "base/numbers.h"
#include "portable/portable.h"
#include "problem/work.h"
#include "search/isa.h"
#include "search/prelude.h"

// ---- The prelude

static void write_problem(const bsm_problem *p, const int tile[2], bsm_buffer *source) {
    const bsm_operand_info a = bsm_operand_of(p, BSM_SIDE_A), b = bsm_operand_of(p, BSM_SIDE_B);
    bsm_buffer_add(source, "\n// The problem. Pairs are for A and B.\n");
    bsm_write_names(source, "Type TYPE", bsm_type_name(a.element), bsm_type_name(b.element));
    bsm_write_bools(source, "K_MAJOR", (bool[]){a.layout != BSM_COLUMN_MAJOR, b.layout != BSM_COLUMN_MAJOR});
    bsm_write_block_scales(p, tile, source);
    bsm_write_microscales(p, source);
    bsm_write_bool(source, "UNALIGNED", p->unaligned_ab);
    bsm_write_grouping(p, source);
    bsm_write_epilogue(p, (bsm_scaling[]){bsm_epilogue_scaling(p, BSM_SIDE_A), bsm_epilogue_scaling(p, BSM_SIDE_B)},
                       source);
}

void bsm_portable_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_portable_layout *l = &kernel->portable;
    bsm_write_include(source, "types.cuh");
    if (l->route != PORTABLE_TENSOR_MEMORY) bsm_write_isa(kernel->config.values[PORTABLE_ISA][0], source);
    if (l->route == PORTABLE_BLOCK_SCALED && l->imitates_mma)
        bsm_write_include(source, "portable/software_block_scale.cuh");
    write_problem(&kernel->problem, l->tile, source);

    bsm_buffer_add(source, "\n// The config\n");
    bsm_buffer_add(source, "constexpr int TILE[] = {%d, %d}, WARPS[] = {%d, %d}, SLICES = %d, STEP_K = %d;\n",
                   l->tile[0], l->tile[1], l->warps[0], l->warps[1], l->slices, l->step_k);
    bsm_buffer_add(source, "constexpr bool WIDEN = %s, DECODE = %s, PROMOTE = %s;\n",
                   bsm_bool_name(l->route == PORTABLE_WIDENED), bsm_bool_name(l->route == PORTABLE_DECODED),
                   bsm_bool_name(l->promote));

    bsm_buffer_add(source, "\n// Shared memory\n");
    bsm_buffer_add(source, "constexpr int STAGES = %d, STAGE_BYTES = %d, SUMS_PITCH = %d;\n", l->stages, l->stage_bytes,
                   l->sums_pitch);
    bsm_buffer_add(source, "constexpr int ELEMENTS_AT[] = {%d, %d}, STEP_SCALES_AT[] = {%d, %d};\n", l->elements_at[0],
                   l->elements_at[1], l->scales_at[0], l->scales_at[1]);
    if (l->route == PORTABLE_TENSOR_MEMORY)
        bsm_buffer_add(source, "constexpr int ATOMS_AT[] = {%d, %d}, BARRIERS_AT = %d, TENSOR_COLUMNS = %d;\n",
                       l->atoms_at[0], l->atoms_at[1], l->barriers_at, l->tensor_columns);
}

// ---- The plan

bsm_portable_args bsm_portable_args_of(const bsm_problem *problem, const bsm_checked_operands *operands,
                                       const int tile[2]) {
    const int m = problem->capacity ? problem->capacity : (int)operands->given->m;
    return (bsm_portable_args){
        .sides = {m, (int)problem->n, (int)problem->k},
        .groups = (int)problem->groups,
        .tiles = {(unsigned)bsm_ceil_div(m, tile[0]), (unsigned)bsm_ceil_div(problem->n, tile[1])},
        .alpha = operands->alpha,
        .beta = operands->beta,
        .operands = {operands->views[BSM_A], operands->views[BSM_B]},
        .bias = operands->views[BSM_C],
        .d = operands->views[BSM_D],
        .scales = {operands->views[BSM_A_SCALES], operands->views[BSM_B_SCALES]},
        .epilogue_scales = {bsm_epilogue_scales(problem, operands, BSM_SIDE_A),
                            bsm_epilogue_scales(problem, operands, BSM_SIDE_B)},
        .routing = operands->given->routing,
        .row_tokens = operands->views[BSM_ROW_TOKENS].data,
        .epilogue = bsm_epilogue_args_of(problem, operands),
    };
}

void bsm_portable_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                       bsm_plan *plan) {
    const bsm_problem *problem = &kernel->problem;
    bsm_launch_plan *launch = &plan->main;
    bsm_portable_args *args = &launch->args.portable;
    *args = bsm_portable_args_of(problem, operands, kernel->portable.tile);
    args->band = (unsigned)kernel->config.values[PORTABLE_BAND][0];
    if (kernel->portable.route == PORTABLE_DECODED) args->alpha *= bsm_decoding_factor(problem);
    const int most = problem->sm_limit ? BSM_MIN(problem->sm_limit, resident_blocks) : resident_blocks;
    launch->blocks = (unsigned)BSM_MIN(bsm_count_tiles(problem, args->tiles[0], args->tiles[1]), most);
    launch->map_count = 0;
    launch->dependent = false;
}
