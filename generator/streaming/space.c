// The streaming family's levels, and its cost model. docs/levels.md lists what each digit adds.
#include "base/numbers.h"
#include "problem/epilogue.h"
#include "problem/packing.h"
#include "problem/work.h"
#include "search/isa.h"
#include "sm90/fit.h"
#include "streaming/streaming.h"

#include <math.h>

// ---- Levels

static void offer_with_refinements(bsm_enumeration *e, bsm_config config, bsm_level level) {
    bsm_kernel kernel;
    if (!bsm_offer(e, &config, level, &kernel)) return;
    const bool is_short = bsm_reads_ids(&kernel.problem); // too short to fill the memory's queues by itself
    const bsm_refinement changes[] = {{STREAMING_PDL, STREAMING_PDL_LATE, 3, true},
                                      {STREAMING_EVICT, !bsm_value_of(&kernel, STREAMING_EVICT), 3, true},
                                      {STREAMING_PDL, STREAMING_PDL_OFF, 4, true},
                                      {STREAMING_PREFETCH, 1, is_short ? 2 : 5, true},
                                      {STREAMING_PREFETCH, 4, is_short ? 2 : 5, true}};
    bsm_offer_refinements(e, &config, level, changes, BSM_COUNT(changes));
}

static void offer_tile(bsm_enumeration *e, int tile_m, int tile_n, bsm_level level) {
    static const struct {
        int value, digit;
    } warps[] = {{1, 1},  {2, 1},  {4, 0},  {8, 0}, {16, 0}, {3, 2},  {6, 2}, {7, 2},
                 {12, 2}, {14, 2}, {32, 2}, {5, 3}, {10, 3}, {20, 3}, {24, 3}},
      splits[] = {{1, 0}, {2, 1}, {4, 1}, {8, 2}, {3, 2}, {6, 3}, {5, 3}, {7, 3}};
    bsm_config config = bsm_config_of(&bsm_streaming);
    config.values[STREAMING_TILE][0] = tile_m;
    config.values[STREAMING_TILE][1] = tile_n;
    for (int i = 0; i < BSM_COUNT(warps); i++) {
        for (int j = 0; j < BSM_COUNT(splits); j++) {
            config.values[STREAMING_WARPS][0] = warps[i].value;
            config.values[STREAMING_SPLIT][0] = splits[j].value;
            level.schedules = e->problem->op == BSM_OP_EXPERT_DOWN ? 0 : warps[i].digit; // few fit
            level.clusters = splits[j].digit;
            offer_with_refinements(e, config, level);
        }
    }
}

// Hopper's wgmma is faster for many rows. Other cards have nothing else for packed weights.
void bsm_streaming_enumerate(bsm_enumeration *e) {
    const bsm_problem *problem = e->problem;
    const int64_t tallest = BSM_MAX(bsm_work_summary_of(problem)->largest[BSM_ALONG_M], 1);
    if (!(bsm_is_packed(problem) || bsm_reads_ids(problem)) || (bsm_has_own_families(e->device) && tallest > 64))
        return;
    const int widest = BSM_MAX(problem->gate == BSM_GATE_HALVES ? 128 : 64, bsm_tile_unit(problem));
    for (int tile_m = 8; tile_m <= 64 && tile_m < tallest + 8; tile_m += tile_m < 32 ? 8 : 16)
        for (int tile_n = widest, digit = 0; tile_n >= 16; tile_n /= 2, digit++)
            offer_tile(e, tile_m, tile_n,
                       (bsm_level){.multiples = digit, .instructions = !bsm_is_power_of_two(tile_m)});
}

void bsm_streaming_offer_variations(bsm_enumeration *e, const bsm_kernel *kernel) {
    const int prefetch = bsm_value_of(kernel, STREAMING_PREFETCH);
    const bsm_refinement changes[] = {{STREAMING_PREFETCH, 1, 0, prefetch != 1},
                                      {STREAMING_PREFETCH, 2, 0, prefetch != 2}};
    bsm_offer_refinements(e, &kernel->config, (bsm_level){0}, changes, BSM_COUNT(changes));
}

static int64_t steps_of(const bsm_problem *problem) { return bsm_ceil_div(problem->k, BSM_PACKED_STEP_K); }

bool bsm_streaming_is_pointless(const bsm_kernel *kernel, const bsm_device *device) {
    (void)device;
    const int64_t steps = BSM_MAX(steps_of(&kernel->problem), 1);
    const int64_t team =
        (int64_t)bsm_value_of(kernel, STREAMING_WARPS) / bsm_streaming_parts(kernel) * kernel->cluster_size;
    return team > steps || (bsm_value_of(kernel, STREAMING_PREFETCH) > 0 && team == steps);
}

// ---- Cost

// Under the expected load.
static double count_tiles(const bsm_kernel *kernel) {
    const int *tile = kernel->config.values[STREAMING_TILE];
    const bsm_work_summary *summary = bsm_work_summary_of(&kernel->problem);
    int64_t down = summary->class_count ? 0 : bsm_ceil_div(summary->largest[BSM_ALONG_M], tile[0]);
    if (bsm_reads_ids(&kernel->problem))
        down = (int64_t)ceil((double)kernel->problem.m * bsm_local_choices(&kernel->problem) /
                             bsm_streaming_teams(&kernel->problem));
    for (int i = 0; i < summary->class_count; i++)
        down += summary->classes[i].groups * bsm_ceil_div(summary->classes[i].length, tile[0]);
    return (double)down * (double)bsm_ceil_div(kernel->problem.n, tile[1]);
}

// The time for which one warp's step holds its scheduler.
static double step_time(const bsm_kernel *kernel) {
    const int *tile = kernel->config.values[STREAMING_TILE];
    const double bits = bsm_type_of(bsm_format_of(kernel->problem.b)->element)->bits;
    const double slab = (bits == 4 ? FITTED(streaming_decode) : 0) + FITTED(streaming_mma) * tile[0] / 8;
    return FITTED(streaming_step) + FITTED(streaming_row) * tile[0] + slab * bsm_streaming_part_rows(kernel) / 16;
}

// Three limits slow each other: the SM's schedulers, a warp's chain of trips to memory, and the bandwidth. The
// constants are Hopper's, where this family is ranked among others.
double bsm_streaming_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const int *tile = kernel->config.values[STREAMING_TILE], warps = kernel->threads / 32, split = kernel->cluster_size;
    const double per_sm = ceil(count_tiles(kernel) * split / device->sm_count), step = step_time(kernel);
    const double waves = ceil(per_sm / kernel->blocks_per_sm), parts = bsm_streaming_parts(kernel),
                 steps = (double)steps_of(&kernel->problem) * parts * bsm_streaming_teams(&kernel->problem);
    const double reduction = FITTED(streaming_sum) * tile[0] * tile[1] * warps / parts;
    const double issue = per_sm * (steps / split * step / 4 + reduction);
    const double latency = waves * (ceil(steps / warps / split) * (FITTED(streaming_latency) + step) + reduction);
    const double memory =
        1e3 * FITTED(streaming_memory_slowness) * bsm_problem_bytes(&kernel->problem) / device->memory_bytes_per_us;
    const double power = FITTED(streaming_norm);
    const double work = pow(pow(issue, power) + pow(latency, power) + pow(memory, power), 1 / power);
    const bool is_usual = bsm_value_of(kernel, STREAMING_PDL) == STREAMING_PDL_EARLY &&
                          bsm_value_of(kernel, STREAMING_PREFETCH) == 0 &&
                          bsm_value_of(kernel, STREAMING_EVICT) == bsm_streaming_usual_evict(kernel);
    return (FITTED(streaming_launch) + (split > 1) * FITTED(streaming_split) + work) * (is_usual ? 1 : 1.01) / 1e3;
}
