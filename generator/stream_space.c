// The conversions' levels, and their cost model. docs/quantize.md lists what each digit adds.
#include "conversion.h"
#include "numbers.h"
#include "stream.h"

#include <math.h>

// ---- Levels

// Parameters that rarely interact are varied one at a time.
static void offer_with_refinements(bsm_enumeration *e, const bsm_config *config, bsm_level level) {
    bsm_kernel kernel;
    if (!bsm_offer(e, config, level, &kernel)) return;
    const bool moves_elements = kernel.problem.op != BSM_OP_CONVERT_SCALES;
    const struct {
        bsm_stream_slot slot;
        int value, digit;
        bool applies;
    } changes[] = {
        {STREAM_EVICT, STREAM_EVICT_A | STREAM_EVICT_D, 1, bsm_takes_two_passes(&kernel.problem)},
        {STREAM_GRID, STREAM_GRID_RESIDENT, 2, true},
        {STREAM_EVICT, bsm_stream_value(&kernel, STREAM_EVICT) ^ STREAM_EVICT_A, 2, moves_elements},
        {STREAM_PDL, STREAM_PDL_LATE, 3, true},
        {STREAM_L1, !kernel.prefers_l1, 3, moves_elements},
        {STREAM_PDL, STREAM_PDL_OFF, 4, true},
    };
    for (int i = 0; i < BSM_COUNT(changes); i++) {
        bsm_config changed = *config;
        changed.values[changes[i].slot][0] = changes[i].value;
        level.schedules = changes[i].digit;
        if (changes[i].applies) bsm_offer(e, &changed, level, &kernel);
    }
}

static void offer_tiles(bsm_enumeration *e, const bsm_problem *problem, bsm_config config, int run, bsm_level level) {
    const int threads = config.values[STREAM_THREADS][0];
    const bool is_fixed = bsm_stream_goes_along_rows(problem) || bsm_block_rows(problem) > 1; // by the format
    for (int runs = 1; runs <= 16; runs *= 2) {
        const int area = threads * run * runs;
        for (int columns = 8 * run; columns <= BSM_MIN(area, 65536); columns *= 2) {
            config.values[STREAM_TILE][0] = area / columns;
            config.values[STREAM_TILE][1] = columns;
            level.multiples = runs == 2 || runs == 4 ? 0 : 1;
            if (!is_fixed && __builtin_ctz((unsigned)columns) % 2 == 0) level.multiples += 2;
            offer_with_refinements(e, &config, level);
        }
    }
}

void bsm_stream_enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device) {
    (void)device;
    const bool moves_scales = problem->op == BSM_OP_CONVERT_SCALES;
    bsm_config config = bsm_config_of(moves_scales                     ? &bsm_sm90_convert_scales
                                      : problem->op == BSM_OP_QUANTIZE ? &bsm_sm90_quantize
                                                                       : &bsm_sm90_dequantize);
    for (int threads = 64; threads <= 1024; threads *= 2) {
        config.values[STREAM_THREADS][0] = threads;
        bsm_level level = {.clusters = threads == 256 ? 0 : threads == 64 ? 3 : threads == 1024 ? 2 : 1};
        if (moves_scales) offer_tiles(enumeration, problem, config, 4, level);
        for (int run = 8; run <= 32 && !moves_scales; run *= 2) {
            config.values[STREAM_RUN][0] = run;
            level.instructions = run == 16 ? 0 : run / 32 + 1;
            offer_tiles(enumeration, problem, config, run, level);
        }
    }
}

bool bsm_stream_is_pointless(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_stream_cover cover = bsm_stream_cover_of(kernel, kernel->problem.m);
    const int width = kernel->config.values[STREAM_TILE][1];
    if (width > 128 && width >= 2 * cover.columns) return true;
    return bsm_stream_value(kernel, STREAM_GRID) == STREAM_GRID_RESIDENT &&
           cover.down * cover.across <= (int64_t)kernel->blocks_per_sm * device->sm_count;
}

// ---- Cost

// What one thread issues for one tile, as counted in the disassembly.
static double instructions_of(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const bsm_format_info *format = bsm_format_of(p->a);
    const int *tile = kernel->config.values[STREAM_TILE], run = bsm_stream_value(kernel, STREAM_RUN);
    const bool scales_each_run = p->op == BSM_OP_QUANTIZE && format->block_k && bsm_block_rows(p) == 1;
    const double per_element = p->op == BSM_OP_QUANTIZE && format->element == BSM_E2M1 ? 10.5 : 3.5;
    const double per_run = 14 + (scales_each_run ? 40 + 2 * log2((double)format->block_k / run) : 0);
    const double per_tile = 25 + (p->op == BSM_OP_QUANTIZE && !scales_each_run ? 45 : 0);
    return per_tile + (double)tile[0] * tile[1] / kernel->threads * (per_element + per_run / run);
}

// The share of the pins' bandwidth that this pattern of accesses reaches.
static double efficiency_of(const bsm_kernel *kernel) {
    const int run = bsm_stream_value(kernel, STREAM_RUN), width = kernel->config.values[STREAM_TILE][1];
    const double run_bytes = (double)bsm_bytes_of(bsm_unquantized_type(&kernel->problem), run);
    const double bytes = bsm_stream_bytes_per_thread(kernel);
    // A warp's access to runs of several vectors touches each sector in part, which costs stores the most.
    const double scatter = (kernel->problem.op == BSM_OP_DEQUANTIZE ? 0.1 : 0.004) * fmax(run_bytes / 16 - 1, 0);
    const double unusual = (kernel->threads != 256) + (bsm_stream_value(kernel, STREAM_PDL) != STREAM_PDL_EARLY) +
                           (bsm_stream_value(kernel, STREAM_GRID) != STREAM_GRID_TILES);
    return 0.92 / (1 + 1.0 / width + 0.5 / bytes +
                   0.002 * (kernel->problem.d_scales ? fmax(3 - log2(kernel->config.values[STREAM_TILE][0]), 0) : 0) +
                   bytes / 8192 + scatter + 0.003 * unusual);
}

double bsm_stream_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *p = &kernel->problem;
    const bsm_stream_cover cover = bsm_stream_cover_of(kernel, p->m);
    const bool along_rows = bsm_stream_goes_along_rows(p), two_passes = bsm_takes_two_passes(p);
    const double sweeps = along_rows ? 2.0 * (double)bsm_ceil_div(p->k, kernel->config.values[STREAM_TILE][1]) - 1 : 1;
    const double cycles_per_us = 1e3 * device->clock_ghz, instructions = fmax(sweeps, 1) * instructions_of(kernel);
    const double tiles_per_sm =
        (double)bsm_ceil_div(cover.down * cover.across, p->sm_limit ? p->sm_limit : device->sm_count);

    const double input_bytes = (double)bsm_bytes_of(bsm_unquantized_type(p), p->m * p->k);
    const double again = two_passes   ? fmax(input_bytes - 0.4 * (double)device->l2_bytes, 0.4 * input_bytes)
                         : sweeps > 1 ? 0.1 * input_bytes
                                      : 0;
    const double memory_us = (bsm_problem_bytes(p) + again) / device->memory_bytes_per_us / efficiency_of(kernel);
    const double issue_us = tiles_per_sm * instructions * kernel->threads / 128 / cycles_per_us;
    const double latency_us = 1.2 * (1 + two_passes) + 0.4 * fmax(sweeps, 1) + 2 * instructions / cycles_per_us;
    return latency_us + pow(pow(memory_us, 4) + pow(issue_us, 4), 0.25);
}
