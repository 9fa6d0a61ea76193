// The conversions' levels, and their cost model. docs/quantize.md lists what each digit adds.
#include "base/numbers.h"
#include "convert/convert.h"
#include "problem/conversion.h"
#include "search/isa.h"

#include <math.h>

// ---- Levels

static void offer_with_refinements(bsm_enumeration *e, const bsm_config *config, bsm_level level) {
    bsm_kernel kernel;
    if (!bsm_offer(e, config, level, &kernel)) return;
    const bool moves_elements = kernel.problem.op != BSM_OP_CONVERT_SCALES,
               is_single_launch = kernel.convert.stages > 0;
    const int prefetch = bsm_value_of(&kernel, CONVERT_PREFETCH);
    const bsm_refinement changes[] = {
        {CONVERT_EVICT, CONVERT_EVICT_A | CONVERT_EVICT_D, bsm_takes_two_passes(&kernel.problem) ? 1 : 3,
         moves_elements},
        {CONVERT_GRID, CONVERT_GRID_RESIDENT, 2, !is_single_launch},
        {CONVERT_EVICT, 0, 2, is_single_launch},
        {CONVERT_PREFETCH, 0, 3, is_single_launch},
        {CONVERT_PREFETCH, 2 * prefetch, 3, is_single_launch},
        {CONVERT_EVICT, CONVERT_EVICT_D, 3, moves_elements},
        {CONVERT_PDL, CONVERT_PDL_LATE, 3, true},
        {CONVERT_L1, !kernel.prefers_l1, 3, moves_elements},
        {CONVERT_PDL, CONVERT_PDL_OFF, 4, true},
    };
    bsm_offer_refinements(e, config, level, changes, BSM_COUNT(changes));
}

static void offer_tiles(bsm_enumeration *e, bsm_config config, int vector, bsm_level level) {
    const bsm_problem *problem = e->problem;
    const int threads = config.values[CONVERT_THREADS][0];
    const bool is_fixed = bsm_convert_goes_along_rows(problem) || bsm_block_rows(problem) > 1 || problem->top_k;
    for (int vector_count = 1; vector_count <= 16; vector_count *= 2) {
        const int area = threads * vector * vector_count;
        for (int columns = 8 * vector; columns <= BSM_MIN(area, 65536); columns *= 2) {
            config.values[CONVERT_TILE][0] = area / columns;
            config.values[CONVERT_TILE][1] = columns;
            level.multiples = vector_count == 2 || vector_count == 4 ? 0 : 1;
            if (!is_fixed && __builtin_ctz((unsigned)columns) % 2 == 0) level.multiples += 2;
            offer_with_refinements(e, &config, level);
        }
    }
}

void bsm_convert_enumerate(bsm_enumeration *e) {
    const bsm_problem *problem = e->problem;
    const bool moves_scales = problem->op == BSM_OP_CONVERT_SCALES;
    bsm_config config = bsm_config_of(e->family);
    for (int threads = 64; threads <= 1024; threads *= 2) {
        config.values[CONVERT_THREADS][0] = threads;
        bsm_level level = {.clusters = threads == 256 ? 0 : threads == 64 ? 3 : threads == 1024 ? 2 : 1};
        if (problem->norm || problem->top_k) level.clusters = 0; // K leaves few choices
        if (moves_scales) offer_tiles(e, config, 4, level);
        for (int vector = 8; vector <= 32 && !moves_scales; vector *= 2) {
            config.values[CONVERT_VECTOR][0] = vector;
            level.instructions = vector == 16 || bsm_has_prologue(problem) ? 0 : vector / 32 + 1;
            offer_tiles(e, config, vector, level);
        }
        bsm_config single_launch = config;
        single_launch.values[CONVERT_VECTOR][0] = 8;
        single_launch.values[CONVERT_GRID][0] = CONVERT_GRID_SINGLE_LAUNCH;
        level.instructions = 0;
        if (bsm_takes_two_passes(problem)) offer_tiles(e, single_launch, 8, level);
    }
}

bool bsm_convert_is_pointless(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_convert_cover cover = bsm_convert_cover_of(kernel, kernel->problem.m);
    const int width = kernel->config.values[CONVERT_TILE][1];
    const int narrowest = kernel->problem.norm || kernel->problem.top_k ? 512 : 128; // one row for 64 threads
    if (width > narrowest && width >= 2 * cover.columns) return true;
    return bsm_value_of(kernel, CONVERT_GRID) == CONVERT_GRID_RESIDENT &&
           cover.down * cover.across <= (int64_t)kernel->blocks_per_sm * device->sm_count;
}

// ---- Cost. The constants follow searches on an H200.

// What one thread issues for one tile, roughly as in the disassembly.
static double instructions_of(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const bsm_format_info *format = bsm_format_of(p->a);
    const int *tile = kernel->config.values[CONVERT_TILE], vector = bsm_value_of(kernel, CONVERT_VECTOR);
    const bool scales_each_vector = p->op == BSM_OP_QUANTIZE && format->block_k && bsm_block_rows(p) == 1;
    const double per_element = p->op == BSM_OP_QUANTIZE && format->element == BSM_E2M1 ? 10.5 : 3.5;
    const double prologue = p->gate ? 9 : p->norm ? 8 + 3 * p->residual : 0; // for each element
    const double per_vector = 20 + (scales_each_vector ? 50 + 2 * log2((double)format->block_k / vector) : 0);
    const double per_tile = 40 + (p->op == BSM_OP_QUANTIZE && !scales_each_vector ? 45 : 0);
    const double choices = bsm_choices_per_token(p), all_choices = (double)p->m * choices;
    const double ranking = all_choices > BSM_UNSORTED_CHOICES_MAX ? 0 : 3 * all_choices / kernel->threads;
    const double dispatch = choices * (20 + ranking);
    return per_tile + dispatch +
           (double)tile[0] * tile[1] / kernel->threads * (per_element + prologue + per_vector / vector);
}

static double wide_bytes_of(const bsm_problem *p, int64_t count) {
    return (double)bsm_bytes_of(bsm_unquantized_type(p), count);
}

// What the pattern of accesses adds to the time, as a share of it.
static double overhead_of(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const int *tile = kernel->config.values[CONVERT_TILE];
    const double bytes = bsm_convert_bytes_per_thread(kernel);
    const double accesses = fmax(wide_bytes_of(p, bsm_value_of(kernel, CONVERT_VECTOR)) / 16, 1);
    // If a vector takes several 16-byte accesses, each of them touches its sectors in part.
    const double scatter = (accesses - 1) * (accesses - 1) *
                           (p->op == BSM_OP_DEQUANTIZE ? 0.04
                            : bsm_takes_two_passes(p)  ? 0.02
                                                       : 0.008);
    // Scales that lie by column or in tiles fill their sectors from many rows.
    const double shape = 0.5 / tile[1] + (p->d_scales ? 0.1 / (tile[0] + 4) : 0);
    const double depth = (p->op == BSM_OP_DEQUANTIZE ? 4 / bytes + bytes / 1000 : 0.6 / bytes + bytes / 8000) +
                         0.004 * fabs(log2(kernel->threads / 192.0));
    return scatter + shape + depth + (bsm_value_of(kernel, CONVERT_GRID) == CONVERT_GRID_RESIDENT ? 0.06 : 0) +
           (kernel->prefers_l1 ? 0 : 0.08);
}

// The bytes that cross the pins. A second pass finds more of its input in L2 if what is done with leaves first, but
// that hint slows a long stream.
static double traffic_of(const bsm_kernel *kernel, const bsm_device *device, int64_t sweeps) {
    const bsm_problem *p = &kernel->problem;
    const bool evicts = bsm_value_of(kernel, CONVERT_EVICT) & CONVERT_EVICT_A;
    const double input = wide_bytes_of(p, p->m * p->k), kept = (evicts ? 0.5 : 0.3) * (double)device->l2_bytes;
    const double again =
        bsm_takes_two_passes(p) ? fmax(input - kept, 0.3 * input) : input * fmin(0.1 * (double)(sweeps - 1), 1);
    return (bsm_problem_bytes(p) + again) * (evicts ? 1.06 : 1);
}

// One block on each SM, which has only its own warps to hide its instructions' latency.
static double single_launch_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *p = &kernel->problem;
    const bsm_convert_cover cover = bsm_convert_cover_of(kernel, p->m);
    const int blocks = p->sm_limit ? BSM_MIN(p->sm_limit, device->sm_count) : device->sm_count;
    const double turns = (double)bsm_ceil_div(cover.down * cover.across, blocks);
    const double held = (double)blocks * kernel->shared_bytes, kept = 0.1 * (double)device->l2_bytes;
    const double again = fmax(wide_bytes_of(p, p->m * p->k) - held - kept, 0);
    const double accesses = wide_bytes_of(p, bsm_value_of(kernel, CONVERT_VECTOR)) / 16; // each reads whole sectors
    const double memory_us = accesses * (bsm_problem_bytes(p) + again) / (0.91 * device->memory_bytes_per_us);
    const double compute_us =
        turns * instructions_of(kernel) * fmax(kernel->threads / 128.0, 3) / (1e3 * device->clock_ghz);
    const double latency_us = 1.6 + 1.2 * (bsm_value_of(kernel, CONVERT_PREFETCH) <= 0) +
                              0.8 * (bsm_value_of(kernel, CONVERT_PDL) != CONVERT_PDL_LATE);
    // Few stages keep too few loads in flight, and over a long stream some SMs fall behind.
    const double overhead = 0.08 * (kernel->convert.stages < 4) + 0.04 * fmin(turns / 512, 1) +
                            1.0 / kernel->config.values[CONVERT_TILE][1];
    // Memory has little to do while the held tiles are converted.
    const double exposed = fmin(kernel->convert.stages / fmax(turns, 1), 1);
    return latency_us + 0.9 * exposed * compute_us + fmax((1 + overhead) * memory_us, 1.3 * (1 - exposed) * compute_us);
}

double bsm_convert_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    if (kernel->convert.stages) return single_launch_estimate_us(kernel, device);
    const bsm_problem *p = &kernel->problem;
    const bsm_convert_cover cover = bsm_convert_cover_of(kernel, p->m);
    const int64_t sweeps =
        bsm_convert_goes_along_rows(p) ? bsm_ceil_div(BSM_MAX(p->k, 1), kernel->config.values[CONVERT_TILE][1]) : 1;
    const int64_t tiles_per_sm = bsm_ceil_div(cover.down * cover.across, p->sm_limit ? p->sm_limit : device->sm_count);
    const double issue_us = (double)sweeps * instructions_of(kernel) / (1e3 * device->clock_ghz); // of one warp

    const double memory_us = traffic_of(kernel, device, sweeps) / (0.93 * device->memory_bytes_per_us);
    const double compute_us = 1.3 * issue_us * (double)tiles_per_sm * fmax(kernel->threads / 128.0, 1);
    const double launch_us = 1 + 0.1 * (bsm_value_of(kernel, CONVERT_PDL) != CONVERT_PDL_EARLY);
    const double latency_us = launch_us * (bsm_takes_two_passes(p) ? 3 : 1) + 0.8 * (double)(sweeps - 1) + 3 * issue_us;
    return latency_us + (1 + overhead_of(kernel)) * pow(pow(memory_us, 4) + pow(compute_us, 4), 0.25);
}
