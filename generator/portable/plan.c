// From a portable GEMM to its prelude, and from a launch's operands to its grid and arguments.
#include "base/numbers.h"
#include "portable/portable.h"
#include "problem/work.h"
#include "search/isa.h"
#include "search/prelude.h"

// ---- The prelude

static bool has_factors(const bsm_problem *problem) {
    const bsm_format_info *b = bsm_format_of(problem->b);
    return problem->b == BSM_FORMAT_NVFP4 || (b->scaled && b->block_k == BSM_WHOLE);
}

// MX needs bf16's range. FP8 and NVFP4 fit in either type, and get to fp16 faster.
static bsm_type wide_type_of(const bsm_problem *problem) {
    return bsm_format_of(problem->b)->scale == BSM_E8M0 || problem->a == BSM_FORMAT_BF16 ? BSM_BF16 : BSM_FP16;
}

static void write_problem(const bsm_problem *p, bsm_buffer *source) {
    const bsm_operand_info a = bsm_operand_of(p, BSM_SIDE_A), b = bsm_operand_of(p, BSM_SIDE_B);
    bsm_buffer_add(source, "\n// The problem. Pairs are for A and B.\n");
    bsm_buffer_add(source, "constexpr Type TYPE[] = {%s, %s}, MICROSCALE[] = {%s, %s}, D_TYPE = %s;\n",
                   bsm_type_name(a.element), bsm_type_name(b.element),
                   bsm_type_name(a.microscaled ? a.scale : BSM_FP32), bsm_type_name(b.microscaled ? b.scale : BSM_FP32),
                   bsm_type_name(bsm_output_type(p)));
    bsm_buffer_add(source, "constexpr Layout SCALE_LAYOUT[] = {%s, %s};\n",
                   bsm_layout_name(a.microscaled ? a.scale_layout : BSM_ROW_MAJOR),
                   bsm_layout_name(b.microscaled ? b.scale_layout : BSM_ROW_MAJOR));
    bsm_buffer_add(source, "constexpr int SCALE_ROWS[] = {%d, %d};\n", BSM_MAX(a.block_rows, 1),
                   BSM_MAX(b.block_rows, 1));
    bsm_buffer_add(source, "constexpr bool BLOCK_SCALED = %s, HAS_FACTORS = %s;\n",
                   bsm_bool_name(b.scaled && !b.microscaled && b.block_k != BSM_WHOLE), bsm_bool_name(has_factors(p)));
    bsm_buffer_add(source, "constexpr bool K_MAJOR[] = {%s, %s}, B_IS_SHUFFLED = %s;\n",
                   bsm_bool_name(a.layout != BSM_COLUMN_MAJOR), bsm_bool_name(b.layout != BSM_COLUMN_MAJOR),
                   bsm_bool_name(b.layout == BSM_SHUFFLED));
    bsm_buffer_add(source, "constexpr bool GATHER = %s, D_IS_ALIGNED = %s;\n", bsm_bool_name(p->unaligned_ab),
                   bsm_bool_name(!p->unaligned_d));
    bsm_buffer_add(source, "constexpr Addend ADDEND = %s;\n", bsm_addend_name(p->bias));
    bsm_buffer_add(source, "constexpr Grouping GROUPING = %s;\nconstexpr int CUT = %d;\n", bsm_grouping_name(p->op),
                   p->cut);
}

void bsm_portable_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_portable_layout *l = &kernel->portable;
    bsm_buffer_add(source, "#include \"types.cuh\"\n");
    if (l->route != PORTABLE_TENSOR_MEMORY) bsm_write_isa(kernel->config.values[PORTABLE_ISA][0], source);
    if (l->route == PORTABLE_BLOCK_SCALED && l->imitates_mma)
        bsm_buffer_add(source, "#include \"portable/software_block_scale.cuh\"\n");
    write_problem(&kernel->problem, source);

    bsm_buffer_add(source, "\n// The config\n");
    bsm_buffer_add(source, "constexpr int TILE[] = {%d, %d}, WARPS[] = {%d, %d}, SLICES = %d, STEP_K = %d;\n",
                   l->tile[0], l->tile[1], l->warps[0], l->warps[1], l->slices, l->step_k);
    bsm_buffer_add(source, "constexpr bool WIDEN = %s, DECODE = %s, PROMOTE = %s;\nconstexpr Type WIDE_TYPE = %s;\n",
                   bsm_bool_name(l->route == PORTABLE_WIDENED), bsm_bool_name(l->route == PORTABLE_DECODED),
                   bsm_bool_name(l->promote), bsm_type_name(wide_type_of(&kernel->problem)));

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

size_t bsm_portable_workspace_bytes(const bsm_kernel *kernel, int64_t m) {
    (void)kernel, (void)m;
    return 0;
}

void bsm_portable_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                       bsm_plan *plan) {
    const bsm_problem *problem = &kernel->problem;
    const int *tile = kernel->portable.tile, m = problem->capacity ? problem->capacity : (int)operands->given->m;
    bsm_launch_plan *launch = &plan->main;
    bsm_portable_args *args = &launch->args.portable;
    *args = (bsm_portable_args){
        .sides = {m, (int)problem->n, (int)problem->k},
        .groups = (int)problem->groups,
        .tiles = {(unsigned)bsm_ceil_div(m, tile[0]), (unsigned)bsm_ceil_div(problem->n, tile[1])},
        .band = (unsigned)kernel->config.values[PORTABLE_BAND][0],
        .alpha = operands->alpha,
        .beta = operands->beta,
        .operands = {operands->views[BSM_A], operands->views[BSM_B]},
        .c = operands->views[BSM_C],
        .d = operands->views[BSM_D],
        .scales = {operands->views[BSM_A_SCALES], operands->views[BSM_B_SCALES]},
        .routing = operands->given->routing,
    };
    if (kernel->portable.route == PORTABLE_DECODED)
        args->alpha *= bsm_decoding_factor(problem->a) * bsm_decoding_factor(problem->b);
    if (problem->b == BSM_FORMAT_NVFP4) {
        args->factors[1] = operands->views[BSM_GLOBAL_SCALE];
    } else if (has_factors(problem)) {
        args->factors[0] = args->scales[0];
        args->factors[1] = args->scales[1];
    }
    const int most = problem->sm_limit ? BSM_MIN(problem->sm_limit, resident_blocks) : resident_blocks;
    launch->blocks = (unsigned)BSM_MIN(bsm_count_tiles(problem, args->tiles[0], args->tiles[1]), most);
    launch->map_count = 0;
    launch->dependent = false;
}
