// From a Hopper kernel and a launch's operands to its grid, arguments and tensor maps.
#include "base/numbers.h"
#include "sm90/mainloop.h"

enum { FEWEST_PAIRED_STEPS = 16, FEW_TOKENS = 32 };

void bsm_sm90_spread(const bsm_kernel *kernel, int resident_clusters, bsm_sm90_waves *waves) {
    const int split = kernel->sm90.split;
    int64_t clusters = resident_clusters;
    if (kernel->problem.sm_limit) clusters = BSM_MIN(clusters, kernel->problem.sm_limit / kernel->cluster_size);

    // Cards differ in how many clusters they hold. One too few must cost a second short wave, and not the split.
    if (!kernel->problem.sm_limit && !kernel->sm90.group_table_bytes && split > 3 && waves->tiles <= 2 * clusters)
        clusters *= 2;

    // A cluster takes `split` whole tiles in each full wave. The last wave is split if one tile each covers it.
    const int64_t last_wave = waves->tiles % (clusters * split);
    waves->whole_tiles = waves->tiles - (split > 1 && last_wave <= clusters ? last_wave : 0);
    waves->clusters = waves->whole_tiles ? BSM_MIN(clusters, bsm_ceil_div(waves->tiles, split)) : waves->tiles;
}

bsm_sm90_waves bsm_sm90_waves_of(const bsm_kernel *kernel, int64_t m, int resident_clusters) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const int64_t rows = problem->capacity ? problem->capacity : m;
    bsm_sm90_waves waves = {.tiles_m = bsm_ceil_div(rows, (int64_t)l->tile[0] * l->cluster[0]),
                            .tiles_n = bsm_ceil_div(problem->n, (int64_t)l->tile[1] * l->cluster[1]),
                            .steps = (int)bsm_ceil_div(problem->k, l->step_k)};
    waves.tiles = bsm_count_tiles(problem, waves.tiles_m, waves.tiles_n);
    bsm_sm90_spread(kernel, resident_clusters, &waves);
    return waves;
}

static bsm_schedule schedule_of(const bsm_sm90_waves *waves, bsm_cut cut, int64_t wanted_band) {
    const int64_t band = BSM_MIN(wanted_band, waves->tiles_m);
    return (bsm_schedule){.tiles = (unsigned)waves->tiles,
                          .whole_tiles = (unsigned)waves->whole_tiles,
                          .tiles_m = (unsigned)waves->tiles_m,
                          .tiles_n = (unsigned)waves->tiles_n,
                          .per_group = bsm_divisor_of(waves->tiles_m * waves->tiles_n),
                          .per_band = bsm_divisor_of(band * waves->tiles_n),
                          .per_strip = bsm_divisor_of(cut == BSM_CUT_N ? waves->tiles_m : waves->tiles_n),
                          .band = bsm_divisor_of(band),
                          .last_band = bsm_divisor_of((waves->tiles_m - 1) % band + 1)};
}

// What one TMA instruction moves. A swizzle spans its width.
typedef struct {
    int bytes, lines;
    bool is_swizzled, reads_ahead;
} tma_box;

static void add_map(bsm_launch_plan *plan, const bsm_tensor_map *map, const bsm_view *view,
                    const bsm_matrix_shape *shape, tma_box box) {
    const bool by_rows = shape->layout != BSM_COLUMN_MAJOR;
    const int bits = bsm_type_of(shape->type)->bits, bytes = BSM_MAX(bits / 8, 1); // a pair of e2m1 is one element
    const bsm_lines lines = bsm_lines_of(shape);
    // TMA wants a valid stride even for a dimension of one.
    const int64_t stride =
        lines.count > 1 ? (by_rows ? view->row_stride : view->column_stride) : bsm_round_up(lines.length, 32);
    plan->maps[plan->map_count++] = (bsm_map_plan){
        .offset = (size_t)((const char *)map - (const char *)&plan->args),
        .base = view->data,
        .extents = {(uint64_t)(lines.length * bits / 8 / bytes), (uint64_t)lines.count,
                    view->group_stride ? (uint64_t)shape->groups : 1},
        .stride_bytes = {(uint64_t)(stride * bits / 8),
                         (uint64_t)((view->group_stride ? view->group_stride : stride) * bits / 8)},
        .box = {(uint32_t)(box.bytes / bytes), (uint32_t)box.lines, 1},
        .element_bytes = bytes,
        .swizzle_bytes = box.is_swizzled ? box.bytes : 0,
        .reads_ahead = box.reads_ahead,
    };
}

// Rows that end inside a slice take a map more, which a few missing ones are not worth. Where slices are no fixed
// ranges of rows, the end is put past every tile, and TMA fills in zeros.
static int64_t loaded_rows_of(const bsm_kernel *kernel, bsm_side side, int64_t rows, int lines) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!l->k_major[side] || bsm_sm90_is_off_the_grid(&kernel->problem, side) ||
        (side == BSM_SIDE_B && kernel->problem.gate == BSM_GATE_HALVES))
        return bsm_round_up(rows + (int64_t)l->tile[side] * l->cluster[side], lines);
    const int64_t whole = bsm_round_up(rows, lines);
    return whole > lines && whole - rows < 8 ? whole : rows;
}

static void add_operand_maps(const bsm_kernel *kernel, const bsm_checked_operands *operands, bsm_side side,
                             bsm_launch_plan *plan) {
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_launch_args *args = &plan->args.gemm;
    bsm_matrix_shape shape = operands->shapes[side ? BSM_B : BSM_A];
    shape.type = l->type[side];
    if (l->expands[side]) shape.columns = args->operands[side].row_stride;
    if (side == BSM_SIDE_B && bsm_sm90_expands_packed(kernel))
        shape.rows = kernel->problem.n, shape.layout = BSM_ROW_MAJOR;
    const int lines = (l->k_major[side] ? l->tile[side] : SM90_MMA_M) / bsm_sm90_slices(kernel, side);
    const int width = BSM_MIN(l->step_bytes[side], SM90_LINE_BYTES);
    tma_box box = {
        .bytes = width,
        .lines = lines,
        .is_swizzled = l->is_swizzled[side],
        // A line that L2 evicts first is often gone before the next step, and is then read twice.
        .reads_ahead = args->operand_policies[side] != BSM_EVICT_FIRST,
    };
    const int rows = args->loaded_rows[side] = (int)loaded_rows_of(kernel, side, shape.rows, lines);
    if (rows >= lines) add_map(plan, &args->operand_maps[side][0], &args->operands[side], &shape, box);
    box.lines = rows % lines;
    if (box.lines) add_map(plan, &args->operand_maps[side][1], &args->operands[side], &shape, box);
}

_Static_assert(sizeof((bsm_launch_args){0}.operand_maps) / sizeof(bsm_tensor_map) + 1 <= BSM_MAPS_MAX,
               "raise BSM_MAPS_MAX");

static void add_maps(const bsm_kernel *kernel, const bsm_checked_operands *operands, bsm_launch_plan *plan) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_launch_args *args = &plan->args.gemm;
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++)
        if (!l->is_unaligned && l->by_tma[side] && problem->k > 0) add_operand_maps(kernel, operands, side, plan);
    if (l->store_slots) {
        const int row_bytes = (int)bsm_bytes_of(bsm_stored_type(problem), l->swap ? 16 : l->subtile_columns);
        const tma_box subtile = {row_bytes, l->swap ? l->subtile_columns : 16, row_bytes > 16, true};
        add_map(plan, &args->d_map, &args->d, &operands->shapes[BSM_D], subtile);
    }
}

void bsm_sm90_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_clusters,
                   bsm_plan *whole) {
    bsm_launch_plan *plan = &whole->main;
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_sm90_waves waves = bsm_sm90_waves_of(kernel, operands->given->m, resident_clusters);
    const int pdl = kernel->config.values[SM90_PDL][0], evict = kernel->config.values[SM90_EVICT][0];
    const bsm_view *views = operands->views;
    plan->args.gemm = (bsm_launch_args){
        .schedule = schedule_of(&waves, problem->cut, kernel->config.values[SM90_BAND][0]),
        .sides = {problem->capacity ? problem->capacity : (int)operands->given->m, (int)problem->n, (int)problem->k},
        .groups = (int)problem->groups,
        .steps = waves.steps,
        .stages = (unsigned)l->stages,
        .metadata_at = (unsigned)l->metadata_at,
        .barriers_at = (unsigned)l->barriers_at,
        .release_early = pdl == SM90_PDL_EARLY,
        .stagger = l->stagger,
        .prefetch_steps = kernel->config.values[SM90_PREFETCH][0],
        .constant_b = problem->constant_b,
        .alpha = operands->alpha * bsm_decoding_factor(problem),
        .beta = operands->beta,
        .operand_policies = {BSM_EVICT_NORMAL, evict == SM90_EVICT_B ? BSM_EVICT_FIRST : BSM_EVICT_NORMAL},
        .d_policy = l->streams_d ? BSM_EVICT_FIRST : BSM_EVICT_NORMAL,
        .operands = {views[BSM_A], views[BSM_B]},
        .bias = views[BSM_C],
        .d = views[BSM_D],
        .scales = {views[BSM_A_SCALES], views[BSM_B_SCALES]},
        .epilogue_scales = {bsm_epilogue_scales(problem, operands, BSM_SIDE_A),
                            bsm_epilogue_scales(problem, operands, BSM_SIDE_B)},
        .routing = operands->given->routing,
        .row_tokens = views[BSM_ROW_TOKENS].data,
        .epilogue = bsm_epilogue_args_of(problem, operands),
    };
    // A full grid is even, so that it can go in pairs. A block with no tile just ends.
    const int64_t clusters = kernel->has_full_grid ? bsm_round_up(waves.tiles, 2) : waves.clusters;
    plan->blocks = (unsigned)(clusters * kernel->cluster_size);
    plan->dependent = pdl != SM90_PDL_OFF;
    plan->map_count = 0;
    // Neighbouring SMs merge their requests for the same rows of B. A short tile would not repay a cluster's launch.
    whole->placement.in_pairs = waves.tiles_m > 1 && waves.steps >= FEWEST_PAIRED_STEPS;
    plan->args.gemm.head_start = bsm_sm90_plan_head_start(kernel, operands, &waves, plan);
    if (kernel->prepass.name) bsm_sm90_plan_prepass(kernel, operands, whole);
    if (l->mainloop->plan) l->mainloop->plan(kernel, &plan->args.gemm);
    add_maps(kernel, operands, plan);
}

// A part is tuned behind a kernel that releases nothing early, so the tuner cannot see these effects.
void bsm_sm90_fit_to_layer(const bsm_place_in_layer *place, bsm_plan *plan) {
    bsm_launch_args *args = &plan->main.args.gemm;
    if (place->tokens > SM90_MEMORY_BOUND_ROWS) return;
    args->head_start.rows = 0; // the part before keeps memory busy
    // An MLP's second GEMM would take bandwidth from its first, while experts gain by reading their routing early.
    if (!place->is_last) args->release_early = place->is_of_experts;
    if (!place->follows_gemm) {
        plan->placement.in_pairs = true;
        return;
    }
    // The SMs that the first GEMM leaves idle would each take several blocks, which would then end last.
    plan->placement.evenly = true;
    // There is time to fill every stage while the first GEMM ends, and a few rows of A lose little behind them.
    if (place->tokens <= FEW_TOKENS && args->constant_b && args->prefetch_steps)
        args->prefetch_steps = (int)args->stages;
}
