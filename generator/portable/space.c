// The portable families' levels, and their cost model. docs/levels.md lists what each digit adds.
#include "base/numbers.h"
#include "portable/portable.h"
#include "problem/epilogue.h"
#include "problem/work.h"
#include "search/isa.h"

#include <math.h>

// ---- Levels

static void offer_tile(bsm_enumeration *e, bsm_config config, bsm_level level) {
    static const bsm_refinement schedules[] = {{PORTABLE_STAGES, BSM_AUTO, 0, true}, {PORTABLE_STAGES, 3, 1, true},
                                               {PORTABLE_STAGES, 2, 2, true},        {PORTABLE_STAGES, 6, 2, true},
                                               {PORTABLE_STAGES, 5, 3, true},        {PORTABLE_STAGES, 8, 3, true},
                                               {PORTABLE_BAND, 1, 3, true},          {PORTABLE_BAND, 16, 3, true}};
    for (int slices = 1; slices <= 8; slices *= 2) {
        level.clusters = slices == 1 ? 0 : slices == 4 ? 1 : 2;
        config.values[PORTABLE_SLICES][0] = slices;
        bsm_offer_refinements(e, &config, level, schedules, BSM_COUNT(schedules));
    }
}

static int digit_of_side(int rows) { return rows == 128 ? 0 : rows >= 64 ? 1 : 2; }

void bsm_portable_enumerate(bsm_enumeration *e) {
    bsm_config config = bsm_config_of(e->family);
    for (int m = 8; m <= 256; m *= 2) {
        for (int n = 16; n <= 256; n *= 2) {
            config.values[PORTABLE_TILE][0] = m;
            config.values[PORTABLE_TILE][1] = n;
            offer_tile(e, config, (bsm_level){.multiples = digit_of_side(m), .instructions = digit_of_side(n)});
        }
    }
}

bool bsm_portable_is_pointless(const bsm_kernel *kernel, const bsm_device *device) {
    (void)device;
    const bsm_portable_layout *l = &kernel->portable;
    const int64_t *largest = bsm_work_summary_of(&kernel->problem)->largest;
    if (l->route == PORTABLE_TENSOR_MEMORY) return l->tile[0] >= 2 * BSM_MAX(largest[BSM_ALONG_M], 16);
    return l->tile[0] >= 2 * BSM_MAX(largest[BSM_ALONG_M], 8) ||
           l->tile[1] >= 2 * BSM_MAX(largest[BSM_ALONG_N], BSM_MAX(16, bsm_tile_unit(&kernel->problem))) ||
           (l->slices > 1 && (int64_t)l->slices * l->step_k >= 2 * largest[BSM_ALONG_K]);
}

// ---- Cost. The constants come from datasheets and from counting instructions; none is fitted to a measurement.

static const double LAUNCH_US = 3, LATENCY_CLOCKS = 1400, BARRIER_CLOCKS = 60;
static const double SHARED_BYTES_PER_CLOCK = 128, L2_BYTES_PER_CLOCK = 40, MEMORY_EFFICIENCY = 0.9;

// Two costs never hide each other wholly.
static double overlapped(double a, double b) { return fmax(a, b) + 0.15 * fmin(a, b); }

// What one SM's mma.sync sums in a clock, in 16 bits.
static double products_per_clock(const bsm_device *device) {
    const int capability = bsm_capability_of(device);
    return capability == 80 || (capability >= 90 && capability < 120) ? 1024 : 512;
}

// The clocks for which one stage occupies the busiest part of an SM.
static double stage_clocks(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_portable_layout *l = &kernel->portable;
    if (l->route == PORTABLE_TENSOR_MEMORY) return l->stage_bytes / L2_BYTES_PER_CLOCK; // its MMAs outrun its copies
    const bool widens = l->route == PORTABLE_WIDENED || l->route == PORTABLE_DECODED || l->imitates_mma;
    const double k = l->slices * l->step_k, sums = l->tile[0] * l->tile[1];
    double fragment_bytes = 0, instructions = l->stage_bytes / 128.0 + (l->promote ? sums * l->slices / 16 : 0);
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const int bits = bsm_type_of(bsm_operand_of(&kernel->problem, side).element)->bits;
        const double elements = k * l->tile[side] * l->warps[!side];
        fragment_bytes += elements * bits / 8;
        if (widens) instructions += elements / 32 * (bits == 16 ? 0.5 : 3);
    }
    const double tensor = sums * (widens ? k : 64 * l->slices) / products_per_clock(device);
    const double shared = (l->stage_bytes + fragment_bytes) / SHARED_BYTES_PER_CLOCK;
    return overlapped(fmax(tensor + instructions / 8, instructions / 2),
                      overlapped(shared, l->stage_bytes / L2_BYTES_PER_CLOCK));
}

// Under the expected load.
static void count_work(const bsm_kernel *kernel, double *tiles, double *stages) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_portable_layout *l = &kernel->portable;
    const bsm_work_summary *summary = bsm_work_summary_of(problem);
    *tiles = *stages = 0;
    for (int i = 0; i < BSM_MAX(summary->class_count, 1); i++) {
        int64_t sides[] = {summary->largest[0], summary->largest[1], summary->largest[2]};
        if (summary->class_count) sides[problem->cut] = summary->classes[i].length;
        const int64_t count = (summary->class_count ? summary->classes[i].groups : problem->groups) *
                              bsm_ceil_div(sides[0], l->tile[0]) * bsm_ceil_div(sides[1], l->tile[1]);
        *tiles += (double)count;
        *stages += (double)count * (double)bsm_ceil_div(sides[2], (int64_t)l->slices * l->step_k);
    }
}

double bsm_portable_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_portable_layout *l = &kernel->portable;
    const int limit = kernel->problem.sm_limit, sms = limit ? BSM_MIN(limit, device->sm_count) : device->sm_count;
    double tiles = 0, stages = 0;
    count_work(kernel, &tiles, &stages);
    if (tiles == 0) return LAUNCH_US;

    // Blocks that share an SM fill each other's waits.
    const double turns = ceil(tiles / sms), together = fmin(turns, limit ? 1 : kernel->blocks_per_sm);
    const double schedulers_used = fmin(1, together * kernel->threads / 128);
    const double stage = overlapped(stage_clocks(kernel, device) / schedulers_used + BARRIER_CLOCKS / together,
                                    LATENCY_CLOCKS / (l->stages - 1) / together);
    const double ends = LATENCY_CLOCKS / together + 12.0 * l->slices * l->tile[0] * l->tile[1] / SHARED_BYTES_PER_CLOCK;
    const double sm_us = turns * (stages / tiles * stage + ends) / (1e3 * device->clock_ghz);
    const double memory_us = bsm_problem_bytes(&kernel->problem) / (MEMORY_EFFICIENCY * device->memory_bytes_per_us);
    return LAUNCH_US + overlapped(sm_us, memory_us);
}
