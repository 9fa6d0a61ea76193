// The cost model of Hopper's kernels. It ranks candidates; its figures are never shown as measurements.
//
// A step of K takes as long as the slowest of four limits: the tensor cores, the SM's intake, one warpgroup's chain
// of waits, and the ring's depth against memory's latency. Memory's bandwidth limits the whole. Limits that are
// close also slow each other, so they are combined as a norm, not a maximum.
#include "base/numbers.h"
#include "sm90/sm90.h"

#include <math.h>

// Times are in nanoseconds. The values are a least-squares fit to the tuner's measurements on an H100.
static const struct {
    double tensor_per_column, operand_per_line; // of one pass: 64 rows, one step
    double intake_per_byte, multicast_saving;
    double pass_wait, promotion_per_column, chained_step, step_wait;
    double latency, multicast_latency, stages_in_use;
    double memory_slowness;
    double energy_per_byte; // at the power limit, bytes moved on the chip cost clock speed
    double tile, direct_output, store_round, store_piece;
    double split, inbox_per_byte, cluster, odd_cluster;
    double launch, no_overlap, crowding;
    double unchained, column_scale;
    double decode, decode_in_order, decode_wait, decode_overlap, decoder_wait, decoder_row, decoder_line,
        microscale_row; // of one step
    double halves_fetch, decoded_tile, shallow_decode, expanded_pass;
    double queue, decoder_queue, decoder_start;
    double helper, helper_slowness, fold, fold_slowness, routing, roster;
    double cached_workspace, workspace_reach;
    double step_norm, total_norm;
} FIT = {
    .tensor_per_column = 0.885,
    .operand_per_line = 0.511,
    .intake_per_byte = 0.00839,
    .multicast_saving = 0.0136,
    .pass_wait = 43,
    .promotion_per_column = 0.582,
    .chained_step = 37,
    .step_wait = 1.69,
    .latency = 637,
    .multicast_latency = 252,
    .stages_in_use = 0.771,
    .memory_slowness = 1.11,
    .energy_per_byte = 0.00192,
    .tile = 9.44,
    .direct_output = 0.104,
    .store_round = 50.1,
    .store_piece = 12.4,
    .split = 178,
    .inbox_per_byte = 0.0513,
    .cluster = 113,
    .odd_cluster = 0.0173,
    .launch = 1550,
    .no_overlap = 82,
    .crowding = 0.0469,
    .unchained = 0.0286,
    .column_scale = 0.668,
    .decode = 120,
    .decode_in_order = 171,
    .decode_wait = 49.6,
    .decode_overlap = 0.891,
    .decoder_wait = 386,
    .decoder_row = 11.4,
    .decoder_line = 2.62,
    .microscale_row = 0.0616,
    .halves_fetch = 0.79,
    .decoded_tile = 30,
    .shallow_decode = 162,
    .expanded_pass = 1.28,
    .queue = 0.467,
    .decoder_queue = 0.0653,
    .decoder_start = 2.82,
    .helper = 1470,
    .helper_slowness = 1.73,
    .fold = 565,
    .fold_slowness = 4.23,
    .routing = 709,
    .roster = 631,
    .cached_workspace = 0.352,
    .workspace_reach = 0.554,
    .step_norm = 5.14,
    .total_norm = 2.3,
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
    double queue; // how long memory takes over all that the rings may ask for at once
} forecast;

// A cluster's blocks take different SMs of one group. Most groups have 18, and one is left with far fewer.
static int clusters_side_by_side(const bsm_kernel *kernel, const bsm_device *device) {
    int clusters = 0;
    for (int left = device->sm_count, group; left > 0; left -= group) {
        group = BSM_MIN(left, left > 48 ? 18 : 16);
        clusters += group / kernel->cluster_size;
    }
    return BSM_MAX(clusters, 1);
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
    const int clusters = clusters_side_by_side(kernel, device) * kernel->blocks_per_sm;
    bsm_sm90_waves waves = bsm_sm90_waves_of(kernel, kernel->problem.m, clusters);
    if (bsm_is_grouped(&kernel->problem) && !kernel->sm90.fixed_tiles) {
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

// A crew of decoders waits for memory once for each of its steps.
static double decoder_time(const forecast *f) {
    const bsm_sm90_layout *l = f->l;
    if (!l->decoder_crews) return 0;
    return (FIT.decoder_wait + FIT.decoder_row * l->columns / l->decoder_crew + FIT.decoder_queue * f->queue) /
           l->decoder_crews;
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
    const bool is_expanded = l->expands[1] && !l->decode_rows && !l->fold;
    const double fetching = l->halves ? FIT.halves_fetch : 1;
    double tensor = passes * pass * (1 + FIT.unchained * unchained) * (is_expanded ? FIT.expanded_pass : 1) +
                    FIT.energy_per_byte * fetched * fetching;
    double intake = FIT.intake_per_byte * bytes * (l->gather ? 8 : fetching);

    double waits = own_passes * pass + FIT.step_wait;
    if (unchained) waits += own_passes * (FIT.pass_wait + FIT.promotion_per_column * l->mma_n);
    if (l->chain > 1) waits += FIT.chained_step;
    if (l->scaling[0] == BSM_PER_BLOCK && l->scale_granule[!l->swap] == 1) { // each sum needs a product of its own
        tensor += FIT.column_scale * slabs * l->columns;
        waits += FIT.column_scale * slabs * l->columns / l->warpgroups;
    }
    if (l->decode_rows) {
        const double per_slab = l->decode_in_order ? FIT.decode_in_order : FIT.decode;
        const double decode = per_slab * slabs + (l->decoder_crews ? FIT.decoder_line * l->columns : 0);
        tensor = fmax(tensor, decode) + FIT.decode_overlap * fmin(tensor, decode);
        if (l->stages == 2) tensor += FIT.shallow_decode;
        intake += FIT.microscale_row * l->rows;
        waits = fmax(waits + (per_slab + FIT.decode_wait) * slabs / l->warpgroups, decoder_time(f));
    }
    const double parts = 1 + l->halves;
    const double trip =
        FIT.latency + (l->cluster[0] * l->cluster[1] > 1 ? FIT.multicast_latency : 0) + passes * pass / parts;
    const double latency = trip / (l->stages - FIT.stages_in_use / parts);
    return norm(f->sharing * norm(tensor, intake, FIT.step_norm), norm(waits, latency, FIT.step_norm), FIT.step_norm);
}

// What the helper writes to the workspace, and the GEMM reads back. It counts for less while L2 can hold it.
static double expanded_bytes(const bsm_kernel *kernel, const bsm_device *device) {
    const double bytes = (double)bsm_sm90_workspace_bytes(kernel, kernel->problem.m) / (kernel->sm90.fold ? 2 : 1);
    return bytes * fmin(1, FIT.cached_workspace + bytes / (FIT.workspace_reach * (double)device->l2_bytes));
}

static double time_before_first_step(const forecast *f, const bsm_device *device) {
    const double slowness = f->l->fold ? FIT.fold_slowness : FIT.helper_slowness;
    const double traffic = 1e3 * slowness * expanded_bytes(f->kernel, device) / device->memory_bytes_per_us;
    return (f->kernel->helper.name ? FIT.helper + traffic : 0) + (f->l->fold ? FIT.fold : 0) +
           (f->l->decode_rows ? FIT.queue * f->queue : 0) +
           (f->l->decoder_crews ? FIT.decoder_start * f->l->columns : 0) +
           (bsm_is_grouped(&f->kernel->problem) ? FIT.routing : 0) + (f->l->roster_bytes ? FIT.roster : 0);
}

// TMA takes about as long over a narrow piece as over a wide one.
static double epilogue_time(const bsm_sm90_layout *l) {
    if (!l->store_slots) return FIT.tile + FIT.direct_output * l->rows * l->columns;
    return FIT.tile + FIT.store_piece * 4 * l->warpgroups * l->warp_pieces +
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
    if (values[SM90_PREFETCH][0] != bsm_sm90_usual_prefetch(kernel)) factor *= UNUSUAL_CHOICE;
    if (values[SM90_EVICT][0] != bsm_sm90_usual_evict(kernel)) factor *= UNUSUAL_CHOICE;
    if (values[SM90_BAND][0] != bsm_sm90_usual_band(kernel, device)) factor *= UNUSUAL_CHOICE;
    return factor;
}

double bsm_sm90_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    forecast f = {.kernel = kernel, .l = l, .waves = bsm_sm90_likely_waves(kernel, device)};
    if (f.waves.patches == 0) return 0;
    f.sharing = (double)bsm_ceil_div(f.waves.clusters, clusters_side_by_side(kernel, device));
    f.splits = f.waves.whole_patches < f.waves.patches;
    const double whole_tiles = (double)bsm_ceil_div(f.waves.whole_patches, f.waves.clusters * l->split);
    f.tiles = whole_tiles + f.splits;

    const double steps = whole_tiles * f.waves.steps + f.splits * (double)bsm_ceil_div(f.waves.steps, l->split);
    const double asked = fmin(l->stages, steps) * l->rows * l->step_bytes[l->swap] * kernel->cluster_size;
    f.queue = 1e3 * asked * (double)f.waves.clusters / device->memory_bytes_per_us;
    const double epilogue = epilogue_time(l);
    const bool epilogues_hide = l->teams > 1 || f.sharing > 1;
    double work = steps * step_time(&f) + (epilogues_hide ? 0 : (f.tiles - 1) * epilogue);
    if (l->decode_rows) work += FIT.decoded_tile * (f.tiles - 1); // the tensor cores wait for each one's first burst
    if (kernel->cluster_size > 1 && kernel->cluster_size % 2) work *= 1 + FIT.odd_cluster;
    const double bytes = bsm_problem_bytes(problem) + expanded_bytes(kernel, device);
    const double memory = 1e3 * FIT.memory_slowness * bytes / device->memory_bytes_per_us;
    const double reduction = f.splits ? FIT.split + FIT.inbox_per_byte * l->inbox_bytes : 0;
    const double total = launch_time(&f) + norm(work, memory, FIT.total_norm) * crowding(&f) + reduction + epilogue;
    return (time_before_first_step(&f, device) + total) * launch_argument_factor(kernel, device) / 1e3;
}
