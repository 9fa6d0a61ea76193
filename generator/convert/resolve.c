// The conversions' parameters, and the rules that their configs must keep.
#include "convert/convert.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "search/isa.h"

enum {
    SM_REGISTERS = 65536,
    SCALES_IN_A_VECTOR = 4,
    SMALL_L1_MAX_BYTES = 2 << 20,
    STAGES_MAX = 32,
    PREFETCH_BYTES = 64 << 10
};

static const char *const l1_names[] = {"small", "large"};
static const char *const grid_names[] = {"tiles", "resident", "holding"};
static const char *const pdl_names[] = {"off", "early", "late"};
static const char *const evict_names[] = {"none", "a", "d", "both"};

static const bsm_param each[] = {
    [CONVERT_TILE] = {"tile", "the rows and columns that a block takes at a time", CONVERT_TILE, 2, 1, 65536, NULL},
    [CONVERT_THREADS] = {"threads", "of a block", CONVERT_THREADS, 1, 64, 1024, NULL},
    [CONVERT_VECTOR] = {"run", "neighbours in a row that one thread takes", CONVERT_VECTOR, 1, 8, 32, NULL},
    [CONVERT_L1] = {"l1", "small divides an SM's memory as the GEMMs do; large holds more loads", CONVERT_L1, 1, 0, 1,
                    l1_names},
    [CONVERT_GRID] = {"grid",
                      "a block for each tile; as many as fit, which loop; or one for each SM, which makes both passes",
                      CONVERT_GRID, 1, 0, CONVERT_GRID_SINGLE_LAUNCH, grid_names},
    [CONVERT_PDL] = {"pdl", "dependent launch, and when the next kernel may start", CONVERT_PDL, 1, 0, CONVERT_PDL_LATE,
                     pdl_names},
    [CONVERT_EVICT] = {"evict", "what L2 should evict first", CONVERT_EVICT, 1, 0, CONVERT_EVICT_A | CONVERT_EVICT_D,
                       evict_names},
    [CONVERT_PREFETCH] = {"prefetch", "tiles that a block of grid=holding fetches before the previous kernel has ended",
                          CONVERT_PREFETCH, 1, 0, STAGES_MAX, NULL},
    [CONVERT_ISA] = BSM_ISA_PARAM(CONVERT_ISA),
};
#define PARAM(name) &each[CONVERT_##name]
#define ELEMENT_PARAMS PARAM(TILE), PARAM(THREADS), PARAM(VECTOR), PARAM(L1), PARAM(GRID)
static const bsm_param *const element_params[] = {ELEMENT_PARAMS, PARAM(PDL), PARAM(EVICT), NULL};
static const bsm_param *const quantize_params[] = {ELEMENT_PARAMS, PARAM(PDL), PARAM(EVICT), PARAM(PREFETCH), NULL};
static const bsm_param *const scale_params[] = {PARAM(TILE), PARAM(THREADS), PARAM(GRID), PARAM(PDL), NULL};
static const bsm_param *const portable_element_params[] = {ELEMENT_PARAMS, PARAM(EVICT), PARAM(ISA), NULL};
static const bsm_param *const portable_scale_params[] = {PARAM(TILE), PARAM(THREADS), PARAM(GRID), PARAM(ISA), NULL};

bool bsm_convert_goes_along_rows(const bsm_problem *problem) {
    const bool has_row_scales = bsm_format_of(problem->a)->scaling == BSM_PER_ROW;
    return problem->norm || (problem->op == BSM_OP_QUANTIZE && has_row_scales);
}

int bsm_convert_bytes_per_thread(const bsm_kernel *kernel) {
    const int *tile = kernel->config.values[CONVERT_TILE];
    const bsm_type type =
        kernel->problem.op == BSM_OP_CONVERT_SCALES ? BSM_INT32 : bsm_unquantized_type(&kernel->problem);
    return (int)bsm_bytes_of(type, (int64_t)tile[0] * tile[1] / kernel->threads);
}

// A block's amax is found among neighbouring threads, or over the whole tile.
static bsm_status check_blocks(const bsm_problem *problem, const int tile[2], int vector) {
    const int rows = bsm_block_rows(problem), columns = bsm_format_of(problem->a)->block_k;
    if (problem->op == BSM_OP_CONVERT_SCALES || columns == BSM_WHOLE) return BSM_OK;
    if (vector > columns) return BSM_REFUSE("a run of %d is longer than a block of %d", vector, columns);
    if (problem->op == BSM_OP_DEQUANTIZE) return BSM_OK;
    if (rows > 1 && (tile[0] != rows || tile[1] != columns))
        return BSM_REFUSE("the tile must be the block, %dx%d", rows, columns);
    return tile[1] < columns ? BSM_REFUSE("the tile is narrower than a block of %d", columns) : BSM_OK;
}

// What a thread loads before it converts any, in tiles.
static int tiles_loaded(const bsm_problem *problem) { return 1 + (problem->norm || problem->gate) + problem->residual; }

static bsm_status check_prologue(const bsm_problem *problem, const int tile[2], int vector) {
    if (bsm_has_prologue(problem) && vector != BSM_FUSED_K_UNIT)
        return BSM_REFUSE("a norm, a gate or a top_k needs run=8");
    if (problem->top_k && tile[0] != 1) return BSM_REFUSE("with a top_k, a tile lies in one row");
    if (problem->norm && (tile[0] != 1 || tile[1] < problem->k || tile[1] > BSM_NORM_K_MAX))
        return BSM_REFUSE("a norm's tile must be one row that holds all of K, and at most %d wide", BSM_NORM_K_MAX);
    return BSM_OK;
}

static bsm_status check_tile(const bsm_kernel *kernel, int vector) {
    const bsm_problem *problem = &kernel->problem;
    const int *tile = kernel->config.values[CONVERT_TILE], threads = kernel->threads;
    if (tile[0] == BSM_AUTO) return BSM_REFUSE("%s needs a tile, as in tile=32x256", kernel->config.family->name);
    if (!bsm_is_power_of_two(tile[0]) || !bsm_is_power_of_two(tile[1]) || !bsm_is_power_of_two(threads) ||
        !bsm_is_power_of_two(vector))
        return BSM_REFUSE("the tile's sides, threads and run must be powers of two");
    if (tile[1] < vector || (int64_t)tile[0] * tile[1] < threads * vector)
        return BSM_REFUSE("the tile is too small to give each of %d threads a run of %d", threads, vector);
    if (bsm_convert_goes_along_rows(problem) ? tile[0] > threads : tile[1] / vector > threads)
        return BSM_REFUSE("%d threads are too few for this tile's %s", threads,
                          bsm_convert_goes_along_rows(problem) ? "rows" : "width");

    // A block of 1024 threads, as in a first pass, has 64 registers for each. Bytes loaded one by one take one each.
    const bool is_crowded = threads == 1024 || bsm_takes_two_passes(problem);
    const int most = (is_crowded ? 128 : 256) / (problem->unaligned_ab || problem->k % vector ? 2 : 1);
    const int bytes = bsm_convert_bytes_per_thread(kernel) * (bsm_has_prologue(problem) ? 2 : 1);
    if (bytes > most) return BSM_REFUSE("a thread would hold %d bytes of the tile, and has room for %d", bytes, most);
    BSM_TRY(check_prologue(problem, tile, vector));
    return check_blocks(problem, tile, vector);
}

// Left to itself, ptxas either spills for the sake of occupancy or interleaves a whole tile and has none left.
static int registers_needed(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const int held = (int)bsm_round_up(tiles_loaded(p) * bsm_convert_bytes_per_thread(kernel) / 4, 8);
    const bool loads_by_element = p->op == BSM_OP_CONVERT_SCALES || p->unaligned_ab || p->unaligned_d ||
                                  p->k % bsm_value_of(kernel, CONVERT_VECTOR);
    return loads_by_element ? 64 + 4 * held
                            : 32 + held + held / 32 * 16 + 16 * bsm_has_prologue(p) + (int)bsm_round_up(p->top_k, 8);
}

static bsm_status resolve_single_launch(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *p = &kernel->problem;
    if (!bsm_takes_two_passes(p)) return BSM_REFUSE("grid=holding is for a scale of the whole tensor that is computed");
    if (p->unaligned_ab || p->k % bsm_value_of(kernel, CONVERT_VECTOR))
        return BSM_REFUSE("grid=holding needs aligned rows of whole runs");
    if (kernel->prefers_l1) return BSM_REFUSE("grid=holding leaves room for only a small L1");
    const int tile_bytes = kernel->threads * bsm_convert_bytes_per_thread(kernel);
    kernel->convert.stages = BSM_MIN(STAGES_MAX, (device->shared_bytes - kernel->shared_bytes) / tile_bytes);
    if (kernel->convert.stages < 2) return BSM_REFUSE("grid=holding needs room for two tiles in shared memory");
    kernel->shared_bytes += kernel->convert.stages * tile_bytes;
    // Measured: only an input that crowds L2 gains by the hints, and then loses by a deep prefetch.
    const double share_of_l2 = bsm_problem_bytes(p) / (double)device->l2_bytes;
    bsm_settle(kernel, CONVERT_EVICT, share_of_l2 > 0.4 ? CONVERT_EVICT_A | CONVERT_EVICT_D : 0);
    const bool is_dependent = bsm_value_of(kernel, CONVERT_PDL) != CONVERT_PDL_OFF;
    const int usual_prefetch = BSM_MAX(1, PREFETCH_BYTES / (share_of_l2 > 0.7 ? 2 : 1) / tile_bytes);
    if (bsm_settle(kernel, CONVERT_PREFETCH, is_dependent ? usual_prefetch : 0) && !is_dependent)
        return BSM_REFUSE("prefetch needs dependent launch");
    kernel->template_name = "convert/quantize_single_launch.cu";
    kernel->blocks_per_sm = 1;
    kernel->registers = BSM_MIN(255, SM_REGISTERS / kernel->threads);
    kernel->prepass = (bsm_prepass){"reset_amaxes", kernel->threads, 0};
    return BSM_OK;
}

// Shared memory holds two counts for each group, or one for each warp and choice.
static void resolve_sort(bsm_kernel *kernel) {
    const int counts = 8 * ((int)kernel->problem.groups + 1);
    const int ranks = 4 * kernel->threads / 32 * bsm_choices_per_token(&kernel->problem);
    kernel->shared_bytes += BSM_DESTINATION_BYTES + BSM_MAX(counts, ranks);
    kernel->prepass = (bsm_prepass){"sort", BSM_SORT_THREADS, counts};
}

static const char *template_of(const bsm_problem *problem) {
    if (problem->op == BSM_OP_CONVERT_SCALES) return "convert/convert_scales.cu";
    if (problem->op == BSM_OP_DEQUANTIZE) return "convert/dequantize.cu";
    if (problem->norm) return "convert/norm.cu";
    if (problem->top_k) return "convert/dispatch.cu";
    return problem->gate ? "convert/gate.cu" : "convert/quantize.cu";
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    if (bsm_is_int4(problem->a)) return BSM_REFUSE("INT4 needs the family int4_%s", bsm_op_name(problem->op));
    const bool moves_scales = problem->op == BSM_OP_CONVERT_SCALES,
               is_small = bsm_problem_bytes(problem) <= SMALL_L1_MAX_BYTES;
    kernel->threads = bsm_settle(kernel, CONVERT_THREADS, 256);
    const int usual_vector = moves_scales ? SCALES_IN_A_VECTOR : bsm_has_prologue(problem) ? BSM_FUSED_K_UNIT : 16;
    BSM_TRY(check_tile(kernel, bsm_settle(kernel, CONVERT_VECTOR, usual_vector)));
    const bool is_single_launch = bsm_settle(kernel, CONVERT_GRID, CONVERT_GRID_TILES) == CONVERT_GRID_SINGLE_LAUNCH;
    kernel->prefers_l1 = bsm_settle(kernel, CONVERT_L1,
                                    is_small || moves_scales || is_single_launch ? CONVERT_L1_SMALL : CONVERT_L1_LARGE);
    bsm_settle(kernel, CONVERT_PDL, is_single_launch ? CONVERT_PDL_LATE : CONVERT_PDL_EARLY);

    kernel->template_name = template_of(problem);
    kernel->blocks_per_sm = BSM_MAX(1, SM_REGISTERS / kernel->threads / registers_needed(kernel));
    kernel->registers = BSM_MIN(255, SM_REGISTERS / kernel->threads / kernel->blocks_per_sm / 8 * 8);
    kernel->shared_bytes = BSM_CONVERT_SHARED_BYTES;
    if (problem->norm) kernel->shared_bytes += (int)sizeof(float) * BSM_NORM_K_MAX / BSM_NORM_SPAN;
    if (problem->top_k) resolve_sort(kernel);
    kernel->convert.sm_count = device->sm_count;
    if (is_single_launch) return resolve_single_launch(kernel, device);
    if (kernel->config.values[CONVERT_PREFETCH][0] != BSM_AUTO) return BSM_REFUSE("prefetch is for grid=holding");
    bsm_settle(kernel, CONVERT_EVICT, 0);
    if (bsm_takes_two_passes(problem))
        kernel->prepass = (bsm_prepass){"find_amax", BSM_AMAX_THREADS, BSM_CONVERT_SHARED_BYTES};
    return BSM_OK;
}

static bsm_status resolve_portable(bsm_kernel *kernel, const bsm_device *device) {
    BSM_TRY(bsm_settle_isa(kernel->config.values[CONVERT_ISA], device));
    kernel->config.values[CONVERT_PDL][0] = CONVERT_PDL_OFF;
    return resolve(kernel, device);
}

#define CONVERT_FAMILY(function, op)                                                                                   \
    .function_name = (function), .conversion = (op), .enumerate = bsm_convert_enumerate,                               \
    .is_pointless = bsm_convert_is_pointless, .estimate_us = bsm_convert_estimate_us,                                  \
    .write_prelude = bsm_convert_write_prelude, .workspace_limit = bsm_convert_workspace_limit,                        \
    .plan = bsm_convert_plan, .look_ahead = bsm_convert_look_ahead
#define SM90_FAMILY(function, op)                                                                                      \
    CONVERT_FAMILY(function, op), .name = "sm90_" function, .arch = "sm_90a", .resolve = resolve
#define PORTABLE_FAMILY(function, op)                                                                                  \
    CONVERT_FAMILY(function, op), .name = "portable_" function,                                                        \
                                  .summary = "sm90_" function " for any card from sm_80 on",                           \
                                  .is_for = bsm_needs_portable_families, .resolve = resolve_portable

const bsm_family bsm_sm90_quantize = {
    SM90_FAMILY("quantize", BSM_OP_QUANTIZE),
    .summary = "finds a tile's scales and codes in registers; a whole tensor's scale takes a pass of its own",
    .params = quantize_params,
};

const bsm_family bsm_sm90_dequantize = {
    SM90_FAMILY("dequantize", BSM_OP_DEQUANTIZE),
    .summary = "multiplies a tile's codes by their scales",
    .params = element_params,
};

const bsm_family bsm_sm90_convert_scales = {
    SM90_FAMILY("convert_scales", BSM_OP_CONVERT_SCALES),
    .summary = "moves a tile of scales from one layout to another",
    .params = scale_params,
};

const bsm_family bsm_portable_quantize = {
    PORTABLE_FAMILY("quantize", BSM_OP_QUANTIZE),
    .params = portable_element_params,
};

const bsm_family bsm_portable_dequantize = {
    PORTABLE_FAMILY("dequantize", BSM_OP_DEQUANTIZE),
    .params = portable_element_params,
};

const bsm_family bsm_portable_convert_scales = {
    PORTABLE_FAMILY("convert_scales", BSM_OP_CONVERT_SCALES),
    .params = portable_scale_params,
};
