// The cost model of Hopper's kernels. It ranks candidates; its figures are never shown as measurements.
//
// A step of K takes as long as the slowest of four limits: the tensor cores, the SM's intake, one warpgroup's chain
// of waits, and the pipeline's depth against memory's latency. Memory's bandwidth limits the whole. Limits that are
// close also slow each other, so they are combined as a norm, not a maximum.
#include "base/numbers.h"
#include "sm90/fit.h"
#include "sm90/mainloop.h"

#include <math.h>

bsm_sm90_constants bsm_sm90_fit = {
#define FIT(name, value) .name = (value),
#include "sm90/fit.inc"
#undef FIT
};

// These were measured in pairs of configs that differ in nothing else.
static const double SERIAL_LAUNCH = 750, NO_OVERLAP = 200, EARLY_RELEASE = 1.01, NO_PREFETCH = 1.015,
                    UNUSUAL_CHOICE = 1.005, STAGGERED = 0.985;

// These follow from the rates of barriers, of shared memory and of the special function units.
static const double BATCH = 100, SHARED_SUM = 0.04, GATED_SUM = 0.035, AMAX_EXCHANGE = 250;

typedef struct {
    const bsm_kernel *kernel;
    const bsm_sm90_layout *l;
    bsm_sm90_waves waves;
    double sharing;        // blocks on the busiest SM
    double tiles;          // of the busiest block
    bool next_launch_fits; // on the card beside this one, if it is of the same size
    bool splits;
    bsm_sm90_costs costs;
} forecast;

// A cluster's blocks take different SMs of one GPC. Two GPCs have 18, and the others 16 or what is left. Eight further
// SMs stand in pairs, so they serve no larger cluster.
static int clusters_side_by_side(const bsm_kernel *kernel, const bsm_device *device) {
    if (kernel->cluster_size <= 2) return BSM_MAX(device->sm_count / kernel->cluster_size, 1);
    int clusters = 0;
    for (int gpc = 0, left = device->sm_count - 8, size; left > 0; gpc++, left -= size) {
        size = BSM_MIN(left, gpc < 2 ? 18 : 16);
        clusters += size / kernel->cluster_size;
    }
    return BSM_MAX(clusters, 1);
}

static void count_routed_work(const bsm_kernel *kernel, bsm_sm90_waves *waves) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_work_summary *summary = bsm_work_summary_of(&kernel->problem);
    const bsm_cut cut = kernel->problem.cut;
    const int width = cut == BSM_CUT_K ? l->step_k : l->tile[cut] * l->cluster[cut];
    int64_t strips = 0;
    for (int i = 0; i < summary->class_count; i++)
        strips += summary->classes[i].groups * bsm_ceil_div(summary->classes[i].length, width);
    if (cut == BSM_CUT_K)
        waves->steps = (int)bsm_ceil_div(strips, kernel->problem.groups);
    else
        waves->tiles = strips * (cut == BSM_CUT_M ? waves->tiles_n : waves->tiles_m);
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

// What every main loop pays.
static bsm_sm90_costs common_costs(const bsm_sm90_layout *l, double queue) {
    const double lines = (double)l->step_bytes[!l->swap] / SM90_LINE_BYTES;
    const int lines_read = l->mma_n + (l->mainloop->rows_from_registers ? 0 : SM90_MMA_M);
    bsm_sm90_costs costs = {.passes = (double)l->rows / SM90_MMA_M * lines * l->columns / l->mma_n,
                            .pass = fmax(FITTED(tensor_per_column) * l->mma_n, FITTED(operand_per_line) * lines_read),
                            .queue = queue,
                            .stall_share = 1,
                            .prepass_slowness = FITTED(prepass_slowness),
                            .workspace_share = 1};
    const double fetched =
        (double)l->tile[0] * l->step_bytes[0] / l->sharers[0] + (double)l->tile[1] * l->step_bytes[1] / l->sharers[1];
    const double bytes = l->stage_bytes - FITTED(multicast_saving) * (l->stage_bytes - fetched);
    const double fetching = l->stage_parts > 1 ? FITTED(two_part_fetch) : 1;
    // At the power limit, bytes moved on the chip cost clock speed.
    costs.tensor = costs.passes * costs.pass + FITTED(energy_per_byte) * fetched * fetching;
    costs.intake = FITTED(intake_per_byte) * bytes * (l->is_unaligned ? 8 : fetching);
    costs.intake += FITTED(intake_per_line) * costs.passes * lines_read; // wgmma's reads share the banks
    costs.waits = costs.passes / l->warpgroups * costs.pass + FITTED(step_wait);
    return costs;
}

static double step_time(const forecast *f) {
    const bsm_sm90_layout *l = f->l;
    const bsm_sm90_costs *costs = &f->costs;
    const double multicast = f->kernel->multicasts ? FITTED(multicast_latency) : 0;
    const double trip = FITTED(latency) + multicast + costs->passes * costs->pass / l->stage_parts;
    const double latency = trip / (l->stages - FITTED(stages_in_use) / l->stage_parts);
    return norm(f->sharing * norm(costs->tensor, costs->intake, FITTED(step_norm)),
                costs->stall_share * norm(costs->waits, latency, FITTED(step_norm)), FITTED(step_norm));
}

// The bytes that the prepass writes to the workspace, and the GEMM reads back. They count for less while L2 holds them.
static double expanded_bytes(const forecast *f, const bsm_device *device) {
    const double bytes = (double)bsm_sm90_workspace_bytes(f->kernel, f->kernel->problem.m) * f->costs.workspace_share;
    return bytes * fmin(1, FITTED(cached_workspace) + bytes / (FITTED(workspace_reach) * (double)device->l2_bytes));
}

// The tiles of one group drift apart, so L2 does not always hold its weights until the last of them comes by.
static double reread_bytes(const bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_work_summary *summary = bsm_work_summary_of(problem);
    if (!bsm_is_grouped(problem) || problem->cut != BSM_CUT_M) return 0;
    int64_t groups = 0;
    for (int i = 0; i < summary->class_count; i++)
        if (summary->classes[i].length > (int64_t)kernel->sm90.tile[0] * kernel->sm90.cluster[0])
            groups += summary->classes[i].groups;
    const double weights = (double)bsm_bytes_of(bsm_format_of(problem->b)->element, problem->k) * (double)problem->n;
    return FITTED(reread) * (double)groups * weights;
}

// A store that covers only part of a line of L2 costs more than its bytes.
static double partial_store_bytes(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_problem *problem = &kernel->problem;
    const bsm_type type = bsm_stored_type(problem);
    if (l->batch_rows) return 0;
    const double width = (double)bsm_bytes_of(type, l->swap ? 16 : l->store_slots ? l->subtile_columns : 8);
    return FITTED(partial_store) * bsm_sm90_d_bytes(problem) * fmax(SM90_LINE_BYTES / fmax(width, 32) - 1, 0);
}

static double time_before_first_step(const forecast *f, const bsm_device *device) {
    const double traffic = 1e3 * f->costs.prepass_slowness * expanded_bytes(f, device) / device->memory_bytes_per_us;
    return (f->kernel->prepass.name ? FITTED(prepass) + traffic : 0) + f->costs.startup +
           (bsm_is_grouped(&f->kernel->problem) ? FITTED(routing) : 0) +
           (f->l->group_table_bytes ? FITTED(group_table) : 0);
}

// TMA takes about as long over a narrow subtile as over a wide one.
static double store_time(const bsm_sm90_layout *l) {
    if (l->batch_rows)
        return FITTED(tile) + BATCH * (double)bsm_ceil_div(l->columns, l->batch_rows) +
               SHARED_SUM * l->rows * l->columns;
    if (!l->store_slots) return FITTED(tile) + FITTED(direct_output) * l->rows * l->columns;
    return FITTED(tile) + FITTED(store_subtile) * 4 * l->warpgroups * l->warp_subtiles +
           FITTED(store_round) * (double)bsm_ceil_div(l->warp_subtiles, l->store_slots);
}

// Of one warp in one tile. By rows, a lane takes four outputs at a time.
static double amax_exchanges(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (l->amax_sharers == 1) return 0;
    if (!l->batch_rows) return l->warp_subtiles;
    const int outputs = l->rows * l->columns / bsm_sums_per_output(&kernel->problem);
    return ceil(outputs / (4.0 * 128 * l->warpgroups * l->split));
}

static double epilogue_time(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    return store_time(l) + (kernel->problem.gate ? GATED_SUM * l->rows * l->columns : 0) +
           AMAX_EXCHANGE * amax_exchanges(kernel);
}

// Blocks that start early go wherever there is room, so they spread evenly only if the room is just theirs.
static double crowding(const forecast *f) {
    const double room = f->kernel->blocks_per_sm;
    if (f->kernel->config.values[SM90_PDL][0] == SM90_PDL_OFF || room == f->sharing || room == 2 * f->sharing) return 1;
    return 1 + FITTED(crowding);
}

static double launch_time(const forecast *f) {
    const bool comes_in_two = f->kernel->blocks_per_sm < f->sharing;
    return FITTED(launch) * (1 + comes_in_two) + (f->next_launch_fits ? 0 : NO_OVERLAP) +
           (f->kernel->cluster_size > 1 ? FITTED(cluster) : 0) +
           (f->kernel->config.values[SM90_PDL][0] == SM90_PDL_OFF ? SERIAL_LAUNCH : 0);
}

static double launch_argument_factor(const bsm_kernel *kernel, const bsm_device *device) {
    const int(*values)[2] = kernel->config.values;
    double factor = values[SM90_PDL][0] == SM90_PDL_EARLY ? EARLY_RELEASE : 1;
    if (values[SM90_PREFETCH][0] == 0) factor *= NO_PREFETCH;
    if (values[SM90_PREFETCH][0] != bsm_sm90_usual_prefetch(kernel)) factor *= UNUSUAL_CHOICE;
    if (values[SM90_EVICT][0] != bsm_sm90_usual_evict(kernel)) factor *= UNUSUAL_CHOICE;
    if (values[SM90_BAND][0] != bsm_sm90_usual_band(kernel, device)) factor *= UNUSUAL_CHOICE;
    if (kernel->has_full_grid) factor *= UNUSUAL_CHOICE;
    return kernel->sm90.stagger ? factor * STAGGERED : factor;
}

double bsm_sm90_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    forecast f = {.kernel = kernel, .l = l, .waves = bsm_sm90_likely_waves(kernel, device)};
    if (f.waves.tiles == 0) return 0;
    const int side_by_side = clusters_side_by_side(kernel, device);
    f.sharing = (double)bsm_ceil_div(f.waves.clusters, side_by_side);
    f.next_launch_fits = 2 * f.waves.clusters <= (int64_t)side_by_side * kernel->blocks_per_sm;
    f.splits = f.waves.whole_tiles < f.waves.tiles;
    const double whole_tiles = (double)bsm_ceil_div(f.waves.whole_tiles, f.waves.clusters * l->split);
    f.tiles = whole_tiles + f.splits;

    const double steps = whole_tiles * f.waves.steps + f.splits * (double)bsm_ceil_div(f.waves.steps, l->split);
    const double asked = fmin(l->stages, steps) * l->rows * l->step_bytes[l->swap] * kernel->cluster_size;
    f.costs = common_costs(l, 1e3 * asked * (double)f.waves.clusters / device->memory_bytes_per_us);
    l->mainloop->add_costs(kernel, &f.costs);
    const double epilogue = epilogue_time(kernel);
    const bool epilogues_hide = l->consumers > 1 || f.sharing > 1;
    double work = steps * step_time(&f) + (f.tiles - 1) * (f.costs.between_tiles + (epilogues_hide ? 0 : epilogue));
    if (kernel->cluster_size > 1 && kernel->cluster_size % 2) work *= 1 + FITTED(odd_cluster);
    const double bytes =
        bsm_problem_bytes(problem) + expanded_bytes(&f, device) + reread_bytes(kernel) + partial_store_bytes(kernel);
    const double memory = 1e3 * FITTED(memory_slowness) * bytes / device->memory_bytes_per_us;
    const double reduction = f.splits ? FITTED(split) + FITTED(reduction_per_byte) * l->reduction_bytes : 0;
    const double total = launch_time(&f) + norm(work, memory, FITTED(total_norm)) * crowding(&f) + reduction + epilogue;
    return (time_before_first_step(&f, device) + total) * launch_argument_factor(kernel, device) / 1e3;
}
