// The conversions' parameters, and the rules that their configs must keep.
#include "convert/convert.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "search/isa.h"

enum {
    SM_REGISTERS = 65536,
    SCALES_IN_A_RUN = 4,
    SMALL_L1_MAX_BYTES = 2 << 20,
    SHELVES_MAX = 32,
    PREFETCH_BYTES = 64 << 10
};

static const char *const l1_names[] = {"small", "large"};
static const char *const grid_names[] = {"tiles", "resident", "holding"};
static const char *const pdl_names[] = {"off", "early", "late"};
static const char *const evict_names[] = {"none", "a", "d", "both"};

static const bsm_param each[] = {
    {"tile", "the rows and columns that a block takes at a time", STREAM_TILE, 2, 1, 65536, NULL},
    {"threads", "of a block", STREAM_THREADS, 1, 64, 1024, NULL},
    {"run", "neighbours in a row that one thread takes", STREAM_RUN, 1, 8, 32, NULL},
    {"l1", "small divides an SM's memory as the GEMMs do; large holds more loads", STREAM_L1, 1, 0, 1, l1_names},
    {"grid", "a block for each tile; as many as fit, which loop; or one for each SM, which makes both passes",
     STREAM_GRID, 1, 0, STREAM_GRID_HOLDING, grid_names},
    {"pdl", "dependent launch, and when the next kernel may start", STREAM_PDL, 1, 0, STREAM_PDL_LATE, pdl_names},
    {"evict", "what L2 should evict first", STREAM_EVICT, 1, 0, STREAM_EVICT_A | STREAM_EVICT_D, evict_names},
    {"prefetch", "tiles that each holding block fetches before the previous kernel has ended", STREAM_PREFETCH, 1, 0,
     SHELVES_MAX, NULL},
    BSM_ISA_PARAM(STREAM_ISA),
};
static const bsm_param *const element_params[] = {each,     each + 1, each + 2, each + 3,
                                                  each + 4, each + 5, each + 6, NULL};
static const bsm_param *const quantize_params[] = {each,     each + 1, each + 2, each + 3, each + 4,
                                                   each + 5, each + 6, each + 7, NULL};
static const bsm_param *const scale_params[] = {each + STREAM_TILE, each + STREAM_THREADS, each + STREAM_GRID,
                                                each + STREAM_PDL, NULL};
static const bsm_param *const portable_element_params[] = {
    each + STREAM_TILE, each + STREAM_THREADS, each + STREAM_RUN, each + STREAM_L1,
    each + STREAM_GRID, each + STREAM_EVICT,   each + STREAM_ISA, NULL};
static const bsm_param *const portable_scale_params[] = {each + STREAM_TILE, each + STREAM_THREADS, each + STREAM_GRID,
                                                         each + STREAM_ISA, NULL};

bool bsm_stream_goes_along_rows(const bsm_problem *problem) {
    return problem->op == BSM_OP_QUANTIZE && bsm_block_rows(problem) == 1 &&
           bsm_format_of(problem->a)->block_k == BSM_WHOLE;
}

int bsm_stream_bytes_per_thread(const bsm_kernel *kernel) {
    const int *tile = kernel->config.values[STREAM_TILE];
    const bsm_type type =
        kernel->problem.op == BSM_OP_CONVERT_SCALES ? BSM_INT32 : bsm_unquantized_type(&kernel->problem);
    return (int)bsm_bytes_of(type, (int64_t)tile[0] * tile[1] / kernel->threads);
}

// A block's peak is found among neighbouring threads, or over the whole tile.
static bsm_status check_blocks(const bsm_problem *problem, const int tile[2], int run) {
    const int rows = bsm_block_rows(problem), columns = bsm_format_of(problem->a)->block_k;
    if (problem->op == BSM_OP_CONVERT_SCALES || columns == BSM_WHOLE) return BSM_OK;
    if (run > columns) return BSM_REFUSE("a run of %d is longer than a block of %d", run, columns);
    if (problem->op == BSM_OP_DEQUANTIZE) return BSM_OK;
    if (rows > 1 && (tile[0] != rows || tile[1] != columns))
        return BSM_REFUSE("the tile must be the block, %dx%d", rows, columns);
    return tile[1] < columns ? BSM_REFUSE("the tile is narrower than a block of %d", columns) : BSM_OK;
}

static bsm_status check_tile(const bsm_kernel *kernel, int run) {
    const bsm_problem *problem = &kernel->problem;
    const int *tile = kernel->config.values[STREAM_TILE], threads = kernel->threads;
    if (tile[0] == BSM_AUTO) return BSM_REFUSE("%s needs a tile, as in tile=32x256", kernel->config.family->name);
    if (!bsm_is_power_of_two(tile[0]) || !bsm_is_power_of_two(tile[1]) || !bsm_is_power_of_two(threads) ||
        !bsm_is_power_of_two(run))
        return BSM_REFUSE("the tile's sides, threads and run must be powers of two");
    if (tile[1] < run || (int64_t)tile[0] * tile[1] < threads * run)
        return BSM_REFUSE("the tile is too small to give each of %d threads a run of %d", threads, run);
    if (bsm_stream_goes_along_rows(problem) ? tile[0] > threads : tile[1] / run > threads)
        return BSM_REFUSE("%d threads are too few for this tile's %s", threads,
                          bsm_stream_goes_along_rows(problem) ? "rows" : "width");

    // A block of 1024 threads, as in a first pass, has 64 registers for each. Bytes loaded one by one take one each.
    const bool is_crowded = threads == 1024 || bsm_takes_two_passes(problem);
    const int most = (is_crowded ? 128 : 256) / (problem->unaligned_ab || problem->k % run ? 2 : 1);
    const int bytes = bsm_stream_bytes_per_thread(kernel);
    if (bytes > most) return BSM_REFUSE("a thread would hold %d bytes of the tile, and has room for %d", bytes, most);
    return check_blocks(problem, tile, run);
}

// Left to itself, ptxas either spills for the sake of occupancy or interleaves a whole tile and has none left.
static int registers_needed(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const int held = (int)bsm_round_up(bsm_stream_bytes_per_thread(kernel) / 4, 8);
    const bool is_piecemeal = p->op == BSM_OP_CONVERT_SCALES || p->unaligned_ab || p->unaligned_d ||
                              p->k % bsm_stream_value(kernel, STREAM_RUN);
    return is_piecemeal ? 64 + 4 * held : 32 + held + held / 32 * 16;
}

static bsm_status resolve_holding(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *p = &kernel->problem;
    if (!bsm_takes_two_passes(p)) return BSM_REFUSE("grid=holding is for a scale of the whole tensor that is computed");
    if (p->unaligned_ab || p->k % bsm_stream_value(kernel, STREAM_RUN))
        return BSM_REFUSE("grid=holding needs aligned rows of whole runs");
    if (kernel->prefers_l1) return BSM_REFUSE("grid=holding leaves room for only a small L1");
    const int tile_bytes = kernel->threads * bsm_stream_bytes_per_thread(kernel);
    kernel->stream.shelves = BSM_MIN(SHELVES_MAX, (device->shared_bytes - kernel->shared_bytes) / tile_bytes);
    if (kernel->stream.shelves < 2) return BSM_REFUSE("grid=holding needs room for two tiles in shared memory");
    kernel->shared_bytes += kernel->stream.shelves * tile_bytes;
    // Measured: only an input that crowds L2 gains by the hints, and then loses by a deep prefetch.
    const double share_of_l2 = bsm_problem_bytes(p) / (double)device->l2_bytes;
    bsm_settle(kernel, STREAM_EVICT, share_of_l2 > 0.4 ? STREAM_EVICT_A | STREAM_EVICT_D : 0);
    const bool is_dependent = bsm_stream_value(kernel, STREAM_PDL) != STREAM_PDL_OFF;
    const int usual_prefetch = BSM_MAX(1, PREFETCH_BYTES / (share_of_l2 > 0.7 ? 2 : 1) / tile_bytes);
    if (bsm_settle(kernel, STREAM_PREFETCH, is_dependent ? usual_prefetch : 0) && !is_dependent)
        return BSM_REFUSE("prefetch needs dependent launch");
    kernel->template_name = "convert/quantize_holding.cu";
    kernel->blocks_per_sm = 1;
    kernel->registers = BSM_MIN(255, SM_REGISTERS / kernel->threads);
    kernel->helper = (bsm_helper){"get_ready", kernel->threads, 0};
    return BSM_OK;
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bool moves_scales = problem->op == BSM_OP_CONVERT_SCALES,
               is_small = bsm_problem_bytes(problem) <= SMALL_L1_MAX_BYTES;
    kernel->threads = bsm_settle(kernel, STREAM_THREADS, 256);
    BSM_TRY(check_tile(kernel, bsm_settle(kernel, STREAM_RUN, moves_scales ? SCALES_IN_A_RUN : 16)));
    const bool holds = bsm_settle(kernel, STREAM_GRID, STREAM_GRID_TILES) == STREAM_GRID_HOLDING;
    kernel->prefers_l1 =
        bsm_settle(kernel, STREAM_L1, is_small || moves_scales || holds ? STREAM_L1_SMALL : STREAM_L1_LARGE);
    bsm_settle(kernel, STREAM_PDL, holds ? STREAM_PDL_LATE : STREAM_PDL_EARLY);

    kernel->template_name = moves_scales                     ? "convert/convert_scales.cu"
                            : problem->op == BSM_OP_QUANTIZE ? "convert/quantize.cu"
                                                             : "convert/dequantize.cu";
    kernel->blocks_per_sm = BSM_MAX(1, SM_REGISTERS / kernel->threads / registers_needed(kernel));
    kernel->registers = BSM_MIN(255, SM_REGISTERS / kernel->threads / kernel->blocks_per_sm / 8 * 8);
    kernel->shared_bytes = BSM_CONVERT_SHARED_BYTES;
    kernel->cluster_size = 1;
    kernel->stream.sm_count = device->sm_count;
    if (holds) return resolve_holding(kernel, device);
    if (kernel->config.values[STREAM_PREFETCH][0] != BSM_AUTO) return BSM_REFUSE("prefetch is for grid=holding");
    bsm_settle(kernel, STREAM_EVICT, 0);
    if (bsm_takes_two_passes(problem))
        kernel->helper = (bsm_helper){"survey", BSM_SURVEY_THREADS, BSM_CONVERT_SHARED_BYTES};
    return BSM_OK;
}

static bsm_status resolve_portable(bsm_kernel *kernel, const bsm_device *device) {
    BSM_TRY(bsm_settle_isa(kernel->config.values[STREAM_ISA], device));
    kernel->config.values[STREAM_PDL][0] = STREAM_PDL_OFF;
    return resolve(kernel, device);
}

#define STREAM_FAMILY(function, op)                                                                                    \
    .function_name = (function), .conversion = (op), .is_pointless = bsm_stream_is_pointless,                          \
    .estimate_us = bsm_stream_estimate_us, .write_prelude = bsm_stream_write_prelude,                                  \
    .workspace_bytes = bsm_stream_workspace_bytes, .plan = bsm_stream_plan
#define SM90_FAMILY(function, op)                                                                                      \
    STREAM_FAMILY(function, op), .name = "sm90_" function, .arch = "sm_90a", .enumerate = bsm_sm90_stream_enumerate,   \
                                 .resolve = resolve
#define PORTABLE_FAMILY(function, op)                                                                                  \
    STREAM_FAMILY(function, op), .name = "portable_" function,                                                         \
                                 .summary = "sm90_" function " for any card from sm_80 on",                            \
                                 .enumerate = bsm_portable_stream_enumerate, .resolve = resolve_portable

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
