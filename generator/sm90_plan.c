// From a Hopper kernel and a launch's operands to its grid, arguments and tensor maps.
#include "numbers.h"
#include "operands.h"
#include "sm90.h"

// What PTX's createpolicy gives for a whole range.
static const uint64_t EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

bsm_sm90_waves bsm_sm90_waves_of(const bsm_kernel *kernel, int64_t m, int resident_clusters) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const int element_bytes = bsm_type_of(bsm_format_of(problem->a)->element)->bits / 8;
    bsm_sm90_waves waves = {.patches_m = bsm_ceil_div(m, (int64_t)l->tile[0] * l->cluster[0]),
                            .patches_n = bsm_ceil_div(problem->n, (int64_t)l->tile[1] * l->cluster[1]),
                            .steps = (int)bsm_ceil_div(problem->k * element_bytes, SM90_LINE_BYTES)};
    waves.patches = problem->groups * waves.patches_m * waves.patches_n;
    int64_t clusters = resident_clusters;
    if (problem->sm_limit) clusters = BSM_MIN(clusters, problem->sm_limit / kernel->cluster_size);

    // A cluster takes `split` whole patches in each full wave. The last wave is split if one patch each covers it.
    const int64_t last_wave = waves.patches % (clusters * l->split);
    waves.whole_patches = waves.patches - (l->split > 1 && last_wave <= clusters ? last_wave : 0);
    waves.clusters = waves.whole_patches ? BSM_MIN(clusters, bsm_ceil_div(waves.patches, l->split)) : waves.patches;
    return waves;
}

static bsm_divisor divisor_of(int64_t value) {
    const unsigned shift = 31 + (value > 1 ? 64 - (unsigned)__builtin_clzll((uint64_t)value - 1) : 0);
    return (bsm_divisor){(unsigned)value, (unsigned)bsm_ceil_div((int64_t)1 << shift, value), shift};
}

static bsm_schedule schedule_of(const bsm_sm90_waves *waves, int64_t wanted_band) {
    const int64_t band = BSM_MIN(wanted_band, waves->patches_m);
    return (bsm_schedule){.patches = (unsigned)waves->patches,
                          .whole_patches = (unsigned)waves->whole_patches,
                          .patches_m = (unsigned)waves->patches_m,
                          .patches_n = (unsigned)waves->patches_n,
                          .per_group = divisor_of(waves->patches_m * waves->patches_n),
                          .per_band = divisor_of(band * waves->patches_n),
                          .band = divisor_of(band),
                          .last_band = divisor_of((waves->patches_m - 1) % band + 1)};
}

// The box is `box_length` contiguous elements, which is also the swizzle's span, by `box_lines`.
static void add_map(bsm_launch_plan *plan, const bsm_tensor_map *map, const bsm_view *view,
                    const bsm_matrix_shape *shape, int64_t groups, int box_length, int box_lines) {
    const bool by_rows = shape->layout == BSM_ROW_MAJOR;
    const int bytes = bsm_type_of(shape->type)->bits / 8;
    const int64_t length = by_rows ? shape->columns : shape->rows, lines = by_rows ? shape->rows : shape->columns;
    // TMA wants a valid stride even for a dimension of one.
    const int64_t stride = lines > 1 ? (by_rows ? view->row_stride : view->column_stride) : bsm_round_up(length, 16);
    plan->maps[plan->map_count++] = (bsm_map_plan){
        .offset = (size_t)((const char *)map - (const char *)&plan->args),
        .base = view->data,
        .extents = {(uint64_t)length, (uint64_t)lines, view->group_stride ? (uint64_t)groups : 1},
        .stride_bytes = {(uint64_t)(stride * bytes),
                         (uint64_t)((view->group_stride ? view->group_stride : stride) * bytes)},
        .box = {(uint32_t)box_length, (uint32_t)box_lines, 1},
        .element_bytes = bytes,
        .swizzle_bytes = box_length * bytes,
    };
}

static void add_maps(const bsm_kernel *kernel, int64_t m, bsm_launch_plan *plan) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_launch_args *args = &plan->args.gemm;
    for (int side = 0; side < 2 && !l->gather && problem->k > 0; side++) {
        const bsm_matrix_shape shape = bsm_shape_of(problem, m, side ? BSM_B : BSM_A);
        add_map(plan, &args->operand_maps[side], &args->operands[side], &shape, problem->groups,
                8 * SM90_LINE_BYTES / bsm_type_of(shape.type)->bits,
                (l->k_major[side] ? l->tile[side] : SM90_SLAB) / l->cluster[!side]);
    }
    if (l->store_slots) {
        const bsm_matrix_shape shape = bsm_shape_of(problem, m, BSM_D);
        add_map(plan, &args->d_map, &args->d, &shape, problem->groups, l->swap ? 16 : l->piece_columns,
                l->swap ? l->piece_columns : 16);
    }
}

size_t bsm_sm90_workspace_bytes(const bsm_kernel *kernel, int64_t m) { return (void)kernel, (void)m, 0; }

void bsm_sm90_plan(const bsm_kernel *kernel, const bsm_operands *operands, int resident_clusters, bsm_plan *whole) {
    bsm_launch_plan *plan = &whole->launches[kernel->helper_count];
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_sm90_waves waves = bsm_sm90_waves_of(kernel, operands->m, resident_clusters);
    const int pdl = kernel->config.values[SM90_PDL][0], evict = kernel->config.values[SM90_EVICT][0];
    const bool has_factors = problem->op == BSM_OP_ADDMM;
    plan->args.gemm = (bsm_launch_args){
        .schedule = schedule_of(&waves, kernel->config.values[SM90_BAND][0]),
        .rows = {(int)operands->m, (int)problem->n},
        .k = (int)problem->k,
        .steps = waves.steps,
        .stages = (unsigned)l->stages,
        .stage_notes_at = (unsigned)l->stage_notes_at,
        .barriers_at = (unsigned)l->barriers_at,
        .release_early = pdl == SM90_PDL_EARLY,
        .prefetch_steps = kernel->config.values[SM90_PREFETCH][0],
        .constant_b = problem->constant_b,
        .alpha = has_factors ? operands->alpha : 1,
        .beta = has_factors ? operands->beta : 1,
        .operand_policies = {EVICT_NORMAL, evict & SM90_EVICT_B ? EVICT_FIRST : EVICT_NORMAL},
        .d_policy = evict & SM90_EVICT_D ? EVICT_FIRST : EVICT_NORMAL,
        .operands = {bsm_view_of(problem, operands, BSM_A), bsm_view_of(problem, operands, BSM_B)},
        .scales = {bsm_view_of(problem, operands, BSM_A_SCALES), bsm_view_of(problem, operands, BSM_B_SCALES)},
        .c = bsm_view_of(problem, operands, BSM_C),
        .d = bsm_view_of(problem, operands, BSM_D),
    };
    plan->blocks = (unsigned)(waves.clusters * kernel->cluster_size);
    plan->dependent = pdl != SM90_PDL_OFF;
    plan->map_count = 0;
    add_maps(kernel, operands->m, plan);
}
