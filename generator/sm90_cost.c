// The cost model of Hopper's kernels. It ranks candidates; its figures are never shown as measurements.
//
// A step of K takes as long as the slowest of four limits: the tensor cores, the SM's intake, one warpgroup's chain
// of waits, and the ring's depth against memory's latency. Memory's bandwidth limits the whole. Limits that are
// close also slow each other, so they are combined as a norm, not a maximum.
#include "numbers.h"
#include "sm90.h"

#include <math.h>

// Times are in nanoseconds. The values are a least-squares fit to the tuner's measurements on an H200.
static const struct {
    double tensor_per_column, operand_per_line; // of one pass: 64 rows, one step
    double intake_per_byte, multicast_saving;
    double pass_wait, promotion_per_column, chained_step, step_wait;
    double latency;
    double memory_slowness;
    double energy_per_byte; // at the power limit, bytes moved on the chip cost clock speed
    double tile, staged_output, direct_output, store_round;
    double split, inbox_per_byte, cluster;
    double launch, no_overlap, crowding;
    double unchained;
    double decode, decode_wait, decode_overlap, decoder_batch, decoder_line, microscale_row; // of one step
    double helper, helper_slowness, guard, roster;
    double step_norm, total_norm;
} FIT = {
    .tensor_per_column = 1.3,
    .operand_per_line = 0.702,
    .intake_per_byte = 0.00773,
    .multicast_saving = 0.0199,
    .pass_wait = 54,
    .promotion_per_column = 0.377,
    .chained_step = 5.99,
    .step_wait = 1.77,
    .latency = 717,
    .memory_slowness = 1.17,
    .energy_per_byte = 0.00155,
    .tile = 23.2,
    .staged_output = 0.0226,
    .direct_output = 0.164,
    .store_round = 11.7,
    .split = 140,
    .inbox_per_byte = 0.0528,
    .cluster = 418,
    .launch = 1740,
    .no_overlap = 14.7,
    .crowding = 0.0869,
    .unchained = 0.109,
    .decode = 165,
    .decode_wait = 45,
    .decode_overlap = 0.376,
    .decoder_batch = 806,
    .decoder_line = 3.06,
    .microscale_row = 0.2,
    .helper = 1270,
    .helper_slowness = 1.87,
    .guard = 991,
    .roster = 1220,
    .step_norm = 5.47,
    .total_norm = 2.91,
};

// Measured in pairs of configs that differ in nothing else.
static const double SERIAL_LAUNCH = 750, EARLY_RELEASE = 1.01, NO_PREFETCH = 1.015, UNUSUAL_CHOICE = 1.005;

typedef struct {
    const bsm_kernel *kernel;
    const bsm_sm90_layout *l;
    bsm_sm90_waves waves;
    double sharing; // blocks on the busiest SM
    double tiles;   // of the busiest block
    bool splits;
} forecast;

// A cluster cannot span groups of SMs, and those differ in size: most have 18, and one is left with far fewer.
static int resident_clusters(const bsm_kernel *kernel, const bsm_device *device, int blocks_per_sm) {
    int clusters = 0;
    for (int left = device->sm_count, group; left > 0; left -= group) {
        group = BSM_MIN(left, left > 48 ? 18 : 16);
        clusters += group * blocks_per_sm / kernel->cluster_size;
    }
    return BSM_MAX(clusters, 1);
}

static int blocks_on_busiest_sm(const bsm_kernel *kernel, const bsm_device *device, int64_t clusters) {
    int blocks = 1;
    while (resident_clusters(kernel, device, blocks) < clusters) blocks++;
    return blocks;
}

static void count_routed_work(const bsm_kernel *kernel, bsm_sm90_waves *waves) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_census *census = bsm_census_of(&kernel->problem);
    const bsm_cut cut = kernel->problem.cut;
    const int width = cut == BSM_CUT_K ? l->step_k : l->tile[cut] * l->cluster[cut];
    int64_t strips = 0;
    for (int i = 0; i < census->class_count; i++)
        strips += census->classes[i].groups * bsm_ceil_div(census->classes[i].length, width);
    if (cut == BSM_CUT_K)
        waves->steps = (int)bsm_ceil_div(strips, kernel->problem.groups);
    else
        waves->patches = strips * (cut == BSM_CUT_M ? waves->patches_n : waves->patches_m);
}

bsm_sm90_waves bsm_sm90_likely_waves(const bsm_kernel *kernel, const bsm_device *device) {
    const int clusters = resident_clusters(kernel, device, kernel->blocks_per_sm);
    bsm_sm90_waves waves = bsm_sm90_waves_of(kernel, kernel->problem.m, clusters);
    if (bsm_is_grouped(&kernel->problem)) {
        count_routed_work(kernel, &waves);
        bsm_sm90_spread(kernel, clusters, &waves);
    }
    return waves;
}

static double norm(double a, double b, double power) { return pow(pow(a, power) + pow(b, power), 1 / power); }

static double pass_time(const bsm_sm90_layout *l) {
    const int lines = l->mma_n + (l->decode_rows ? 0 : SM90_SLAB);
    return fmax(FIT.tensor_per_column * l->mma_n, FIT.operand_per_line * lines);
}

// Decoder warps wait for memory once for each batch of rows that they can hold.
static double decoder_time(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!l->decoder_warps) return 0;
    const int batch = bsm_power_of_two_in(l->columns, bsm_format_of(kernel->problem.a)->element == BSM_E2M1 ? 32 : 16);
    return FIT.decoder_batch * l->columns / batch / l->decoder_warps;
}

static double step_time(const forecast *f) {
    const bsm_sm90_layout *l = f->l;
    const double slabs = (double)l->rows / SM90_SLAB, lines = (double)l->step_bytes[!l->swap] / SM90_LINE_BYTES;
    const double passes = slabs * lines * l->columns / l->mma_n, own_passes = passes / l->warpgroups,
                 pass = pass_time(l);
    const double fetched =
        (double)l->tile[0] * l->step_bytes[0] / l->cluster[1] + (double)l->tile[1] * l->step_bytes[1] / l->cluster[0];
    const double bytes = l->stage_bytes - FIT.multicast_saving * (l->stage_bytes - fetched);
    const bool unchained = l->promote && l->chain == 1;
    double tensor = passes * pass * (1 + FIT.unchained * unchained) + FIT.energy_per_byte * fetched;
    double intake = FIT.intake_per_byte * bytes * (l->gather ? 8 : 1);

    double waits = own_passes * pass + FIT.step_wait;
    if (unchained) waits += own_passes * (FIT.pass_wait + FIT.promotion_per_column * l->mma_n);
    if (l->chain > 1) waits += FIT.chained_step;
    if (l->decode_rows) {
        const double decode = FIT.decode * slabs + (l->decoder_warps ? FIT.decoder_line * l->columns : 0);
        tensor = fmax(tensor, decode) + FIT.decode_overlap * fmin(tensor, decode);
        intake += FIT.microscale_row * l->rows;
        waits = fmax(waits + (FIT.decode + FIT.decode_wait) * slabs / l->warpgroups, decoder_time(f->kernel));
    }
    const double latency = (FIT.latency + passes * pass) / l->stages;
    return norm(f->sharing * norm(tensor, intake, FIT.step_norm), norm(waits, latency, FIT.step_norm), FIT.step_norm);
}

// What the helpers write to the workspace, and the GEMM reads back.
static double expanded_bytes(const bsm_kernel *kernel) {
    return (double)bsm_sm90_workspace_bytes(kernel, kernel->problem.m) / (kernel->sm90.fold ? 2 : 1);
}

static double time_before_gemm(const bsm_kernel *kernel, const bsm_device *device) {
    const double traffic = 1e3 * FIT.helper_slowness * expanded_bytes(kernel) / device->memory_bytes_per_us;
    return (kernel->helper_count ? FIT.helper + traffic : 0) + (kernel->sm90.fold ? FIT.guard + traffic / 2 : 0) +
           (bsm_is_grouped(&kernel->problem) ? FIT.roster : 0);
}

static double epilogue_time(const bsm_sm90_layout *l) {
    const double outputs = l->rows * l->columns;
    if (!l->store_slots) return FIT.tile + FIT.direct_output * outputs;
    return FIT.tile + FIT.staged_output * outputs +
           FIT.store_round * (double)bsm_ceil_div(l->warp_pieces, l->store_slots);
}

// Blocks that start early go wherever there is room, so they spread evenly only if the room is just theirs.
static double crowding(const forecast *f) {
    const double room = f->kernel->blocks_per_sm;
    if (f->kernel->config.values[SM90_PDL][0] == SM90_PDL_OFF || room == f->sharing || room == 2 * f->sharing) return 1;
    return 1 + FIT.crowding;
}

static double launch_time(const forecast *f) {
    const bool next_one_fits = f->kernel->blocks_per_sm > f->sharing,
               comes_in_two = f->kernel->blocks_per_sm < f->sharing;
    return FIT.launch * (1 + comes_in_two) + (next_one_fits ? 0 : FIT.no_overlap) +
           (f->kernel->cluster_size > 1 ? FIT.cluster : 0) +
           (f->kernel->config.values[SM90_PDL][0] == SM90_PDL_OFF ? SERIAL_LAUNCH : 0);
}

static double launch_argument_factor(const bsm_kernel *kernel, const bsm_device *device) {
    const int(*values)[2] = kernel->config.values;
    double factor = values[SM90_PDL][0] == SM90_PDL_EARLY ? EARLY_RELEASE : 1;
    if (values[SM90_PREFETCH][0] == 0) factor *= NO_PREFETCH;
    if (values[SM90_PREFETCH][0] > 1 && !kernel->problem.constant_b) factor *= UNUSUAL_CHOICE;
    if (values[SM90_EVICT][0] != bsm_sm90_usual_evict(kernel)) factor *= UNUSUAL_CHOICE;
    if (values[SM90_BAND][0] != bsm_sm90_usual_band(kernel, device)) factor *= UNUSUAL_CHOICE;
    return factor;
}

double bsm_sm90_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    forecast f = {.kernel = kernel, .l = l, .waves = bsm_sm90_likely_waves(kernel, device)};
    if (f.waves.patches == 0) return 0;
    f.sharing = blocks_on_busiest_sm(kernel, device, f.waves.clusters);
    f.splits = f.waves.whole_patches < f.waves.patches;
    const double whole_tiles = (double)bsm_ceil_div(f.waves.whole_patches, f.waves.clusters * l->split);
    f.tiles = whole_tiles + f.splits;

    const double steps = whole_tiles * f.waves.steps + f.splits * (double)bsm_ceil_div(f.waves.steps, l->split);
    const double epilogue = epilogue_time(l);
    const bool epilogues_hide = l->teams > 1 || f.sharing > 1;
    double work = steps * step_time(&f) + (epilogues_hide ? 0 : (f.tiles - 1) * epilogue);
    const double bytes = bsm_problem_bytes(problem) + expanded_bytes(kernel);
    const double memory = 1e3 * FIT.memory_slowness * bytes / device->memory_bytes_per_us;
    const double reduction = f.splits ? FIT.split + FIT.inbox_per_byte * l->inbox_bytes : 0;
    const double total = launch_time(&f) + norm(work, memory, FIT.total_norm) * crowding(&f) + reduction + epilogue;
    return (time_before_gemm(kernel, device) + total) * launch_argument_factor(kernel, device) / 1e3;
}
