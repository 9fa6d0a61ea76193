// Hopper's hardware rules: from a config to its threads, registers and shared memory, or to the reason against it.
#include "base/numbers.h"
#include "sm90/mainloop.h"

#include <math.h>

enum {
    STAGES_MAX = 32,
    USUAL_STAGES_MAX = 16,
    BLOCKS_MAX = 6,       // on one SM
    LANE_REGISTERS = 512, // for each lane of an SM's four schedulers
    SWIZZLE_ALIGNMENT = 1024,
    OWN_REDUCTION_MAX_BYTES = 16 << 10,
    STORE_SLOTS_MAX_BYTES = 32 << 10,
    BATCH_BYTES = 16 << 10,
};

static const char *const pdl_names[] = {"off", "early", "late"};
static const char *const tiles_names[] = {"packed", "fixed"};
static const char *const evict_names[] = {"none", "b"};
static const char *const grid_names[] = {"persistent", "full"};
static const char *const expand_names[] = {"none", "a", "b", "both", "fp8"};

const bsm_param bsm_sm90_params[SM90_PARAM_COUNT] = {
    {"tile", "the rows of A and of B that one block takes", SM90_TILE, 2, 8, 256, NULL},
    {"warpgroups", "how many share a tile", SM90_WARPGROUPS, 1, 1, 4, NULL},
    {"mma_n", "the columns of one wgmma", SM90_MMA_N, 1, 8, 256, NULL},
    {"chain", "steps of K over which FP8 promotion overlaps the next MMAs; 1 is none", SM90_CHAIN, 1, 1, 8, NULL},
    {"cluster", "blocks along M and N that multicast their tiles", SM90_CLUSTER, 2, 1, SM90_CLUSTER_MAX, NULL},
    {"split", "blocks that share the K of a last-wave tile", SM90_SPLIT, 1, 1, SM90_CLUSTER_MAX, NULL},
    {"store_slots", "a warp's buffers for TMA stores; 0 stores from registers", SM90_STORE_SLOTS, 1, 0, 32, NULL},
    {"expand", "which microscaled or packed operands a first launch decodes; fp8 folds both", SM90_EXPAND, 1, 0,
     SM90_EXPAND_FP8, expand_names},
    {"decoders", "groups of warps that decode A, with expand=none; 0 takes a 16-bit A as it is", SM90_DECODERS, 1, 0, 8,
     NULL},
    {"tiles", "of a masked op: those that have rows, or all that there is room for", SM90_TILES, 1, 0, SM90_TILES_FIXED,
     tiles_names},
    {"stagger", "steps of K by which a warpgroup ends its tile ahead of the next, so that their epilogues hide",
     SM90_STAGGER, 1, 0, STAGES_MAX, NULL},
    {"stages", "steps of K in shared memory", SM90_STAGES, 1, 2, STAGES_MAX, NULL},
    {"band", "clusters along M that walk along N together", SM90_BAND, 1, 1, 1024, NULL},
    {"pdl", "dependent launch, and when the next kernel may start", SM90_PDL, 1, 0, SM90_PDL_LATE, pdl_names},
    {"prefetch", "steps of B to fetch before the previous kernel has ended", SM90_PREFETCH, 1, 0, STAGES_MAX, NULL},
    {"evict", "what L2 should evict first", SM90_EVICT, 1, 0, SM90_EVICT_B, evict_names},
    {"grid", "whether blocks take tiles in turns, or each tile has a block", SM90_GRID, 1, 0, SM90_GRID_FULL,
     grid_names},
};

static bool has_epilogue_vectors(const bsm_kernel *kernel) {
    const bsm_scaling *scaling = kernel->sm90.epilogue_scaling;
    return scaling[0] != BSM_UNSCALED || scaling[1] != BSM_UNSCALED || kernel->problem.bias == BSM_BIAS_VECTOR;
}

static int math_warps(const bsm_sm90_layout *l) { return 4 * l->consumers * l->warpgroups; }

// ---- The tile

// A subtile's row is at most a swizzled line of D, and holds whole blocks of a quantized one.
static void cut_up_epilogue(bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    bsm_sm90_layout *l = &kernel->sm90;
    if (l->swap && bsm_combines_columns(problem)) {
        l->batch_rows = BSM_MIN(l->columns, BATCH_BYTES / (4 * l->rows) / 8 * 8);
        return;
    }
    const int outputs = l->columns / bsm_sums_per_output(problem);
    l->subtile_columns = bsm_power_of_two_in(outputs, problem->d_format ? 128 : 64);
    l->warp_subtiles = bsm_sm90_row_blocks(l) * outputs / l->subtile_columns;
}

int bsm_sm90_amax_sharers(const bsm_problem *problem, int tile_n) {
    const int unit = bsm_tile_unit(problem), outputs = tile_n / bsm_sums_per_output(problem);
    return problem->d_format && (outputs == 32 || outputs == 64) && unit > tile_n ? unit / tile_n : 1;
}

static bsm_status resolve_tile(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    const int *tile = kernel->config.values[SM90_TILE];
    if (tile[0] == BSM_AUTO) return BSM_REFUSE("a config needs a tile");
    l->tile[0] = tile[0];
    l->tile[1] = tile[1];
    l->rows = tile[l->swap];
    l->columns = tile[!l->swap];
    if (l->rows % SM90_MMA_M || l->columns % 8)
        return BSM_REFUSE("tile %dx%d: its M must be a multiple of %d and its N of %d", tile[0], tile[1],
                          l->swap ? 8 : SM90_MMA_M, l->swap ? SM90_MMA_M : 8);
    const int row_blocks = l->rows / SM90_MMA_M;
    // To decode with. Beside warps that decode A, they would leave too few registers for an epilogue by rows.
    const bool wants_warps = bsm_sm90_decodes_b(&kernel->problem) && l->swap && l->columns <= 64 &&
                             (bsm_is_packed(&kernel->problem) || !bsm_combines_columns(&kernel->problem));
    l->warpgroups = bsm_settle(kernel, SM90_WARPGROUPS,
                               l->consumers > 1                  ? 1
                               : row_blocks == 4 && !wants_warps ? 2
                                                                 : row_blocks);
    if (row_blocks % l->warpgroups)
        return BSM_REFUSE("%d warpgroups cannot share %d rows in blocks of %d", l->warpgroups, l->rows, SM90_MMA_M);
    l->amax_sharers = bsm_sm90_amax_sharers(&kernel->problem, tile[1]);
    BSM_TRY(bsm_check_tile_unit(&kernel->problem, tile[1] * l->amax_sharers));
    cut_up_epilogue(kernel);
    return BSM_OK;
}

static bsm_status resolve_cluster(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    int *cluster = kernel->config.values[SM90_CLUSTER];
    if (cluster[0] == BSM_AUTO) cluster[0] = 1, cluster[1] = l->amax_sharers;
    if (l->amax_sharers > 1 && cluster[1] != l->amax_sharers)
        return BSM_REFUSE("a block of D spans %d of these tiles, so a cluster needs as many along N", l->amax_sharers);
    l->cluster[0] = cluster[0];
    l->cluster[1] = cluster[1];
    l->split = bsm_settle(kernel, SM90_SPLIT, 1);
    kernel->cluster_size = cluster[0] * cluster[1] * l->split;
    kernel->compiles_slowly = l->split > 1 && l->tile[0] * l->tile[1] >= 128 * 128;
    // A few rows of A cannot be cut into slices, and are not worth tying the sharers' pipelines together.
    const bool loads_apart = l->swap && l->amax_sharers > 1;
    if (loads_apart && cluster[0] > 1) return BSM_REFUSE("tiles of sm90_swap that share a block of D cannot multicast");
    kernel->multicasts = cluster[0] * cluster[1] > 1 && !loads_apart;
    for (int side = 0; side < 2; side++) l->sharers[side] = kernel->multicasts ? cluster[!side] : 1;
    if (kernel->cluster_size > SM90_CLUSTER_MAX)
        return BSM_REFUSE("cluster and split come to %d blocks; a cluster holds %d", kernel->cluster_size,
                          SM90_CLUSTER_MAX);
    if (kernel->problem.sm_limit && kernel->cluster_size > kernel->problem.sm_limit)
        return BSM_REFUSE("a cluster of %d blocks exceeds sm_limit", kernel->cluster_size);
    if (kernel->problem.alignment % (l->tile[0] * cluster[0]))
        return BSM_REFUSE("%d rows of A could straddle two groups that start on multiples of %d",
                          l->tile[0] * cluster[0], kernel->problem.alignment);
    if (l->split > 1 && kernel->problem.batch_invariant) return BSM_REFUSE("batch_invariant allows no split");
    return BSM_OK;
}

static bsm_status resolve_group_table(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    if (kernel->problem.op == BSM_OP_GROUPED_MASKED)
        l->fixed_tiles = bsm_settle(kernel, SM90_TILES, SM90_TILES_PACKED) == SM90_TILES_FIXED;
    else if (kernel->config.values[SM90_TILES][0] != BSM_AUTO)
        return BSM_REFUSE("tiles is for grouped_masked");
    // Such groups may end anywhere, and not just on the tile grid.
    const bool is_ragged = kernel->problem.op == BSM_OP_GROUPED_MASKED || kernel->problem.op == BSM_OP_GROUPED_OFFSETS;
    if (is_ragged && !l->fixed_tiles) l->group_table_bytes = 8 + 8 * (int)kernel->problem.groups;
    return BSM_OK;
}

// ---- Registers

static int registers_needed(const bsm_kernel *kernel, int mma_n) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const int sums = bsm_sm90_row_blocks(l) * l->columns / 2;
    const int main_loop = l->mainloop->registers ? l->mainloop->registers(kernel, mma_n) : 0;
    const bool has_residual = kernel->problem.bias == BSM_BIAS_MATRIX || kernel->problem.residual;
    const int epilogue = l->batch_rows ? 32 + 16 * has_epilogue_vectors(kernel)
                                       : 16 + has_residual * BSM_MIN(l->subtile_columns / 2, 32);
    const int state =
        l->state_registers + (l->group_table_bytes ? 4 : 0) + (l->split > 1 ? 12 : 0) + (l->amax_sharers > 1);
    const bool has_uneven_owners = l->split > 1 && (l->group_table_bytes || !bsm_is_power_of_two(l->split));
    const int quantizer = kernel->problem.d_format && !l->batch_rows && has_uneven_owners ? 64 : 0;
    return sums + BSM_MAX(main_loop, epilogue) + quantizer + state + SM90_BOOKKEEPING_REGISTERS;
}

// With little to spare, ptxas spills or schedules badly.
static int registers_wanted(const bsm_kernel *kernel) {
    const bsm_sm90_mainloop *loop = kernel->sm90.mainloop;
    const int own = loop->wanted_registers ? loop->wanted_registers(kernel) : 0;
    return own ? own : registers_needed(kernel, kernel->sm90.mma_n) + 16;
}

static int registers_per_thread(int warps) {
    return BSM_MIN(255, LANE_REGISTERS / (int)bsm_ceil_div(warps, 4) / 8 * 8);
}

// ptxas wants any one wgmma to fit in what a thread has at launch, before setmaxnreg.
static bool fits(const bsm_kernel *kernel, int mma_n, int at_launch, int available) {
    return registers_needed(kernel, mma_n) <= available &&
           mma_n / 2 + SM90_BOOKKEEPING_REGISTERS + (kernel->sm90.mainloop->rows_from_registers ? 6 : 2) <= at_launch;
}

static bsm_status resolve_mma(bsm_kernel *kernel, int at_launch, int available) {
    bsm_sm90_layout *l = &kernel->sm90;
    int widest = l->columns;
    while (widest % 16 == 0 && widest > 64 && !fits(kernel, widest, at_launch, available)) widest /= 2;
    l->mma_n = bsm_settle(kernel, SM90_MMA_N, widest);
    if (l->columns % l->mma_n || l->mma_n % (l->k_major[!l->swap] ? 8 : SM90_MMA_M))
        return BSM_REFUSE("mma_n=%d does not cut %d columns into whole instructions", l->mma_n, l->columns);
    if (!fits(kernel, l->mma_n, at_launch, available))
        return BSM_REFUSE("the tile needs about %d registers for each thread; %d warpgroups have %d, and %d at launch",
                          registers_needed(kernel, l->mma_n), l->consumers * l->warpgroups, available, at_launch);
    return BSM_OK;
}

static bsm_status resolve_warps(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    const int scale_warps = l->scale_warps + has_epilogue_vectors(kernel), groups = math_warps(l) / 4;
    l->loader_warps = l->is_unaligned || kernel->problem.gather ? 4 - scale_warps : 1;
    const int producers = l->loader_warps + scale_warps + l->transform_warps;
    const int producer_groups = (int)bsm_ceil_div(producers, 4);
    int warps = math_warps(l) + producers;

    // setmaxnreg lets whole producer warpgroups hand their registers to the math ones.
    const int even_share = registers_per_thread(warps);
    if (l->transform_registers > even_share)
        return BSM_REFUSE("a decoder needs about %d registers, and %d warps have %d", l->transform_registers, warps,
                          even_share);
    const int kept = l->is_unaligned ? 72 : l->transform_warps ? l->transform_registers : groups > 2 ? 32 : 40;
    const int spare = (even_share * (groups + producer_groups) - kept * producer_groups) / groups / 8 * 8;
    const int grown = BSM_MAX(even_share, BSM_MIN(248, spare));
    BSM_TRY(resolve_mma(kernel, even_share, grown));

    const int to_load = l->is_unaligned ? 96 : BSM_MAX(56, l->transform_registers);
    const int wanted = BSM_MAX((int)bsm_round_up(registers_wanted(kernel), 8), to_load);
    if (wanted > even_share && grown > even_share) {
        l->producer_registers = kept;
        l->math_registers = grown;
        warps = math_warps(l) + 4 * producer_groups;
    }
    l->blocks_by_registers = BSM_MAX(1, BSM_MIN(BLOCKS_MAX, 4 * (LANE_REGISTERS / wanted) / warps));
    kernel->threads = 32 * warps;
    kernel->registers = l->math_registers ? grown : registers_per_thread(warps * l->blocks_by_registers);
    return BSM_OK;
}

// ---- Shared memory

static int take(int *used, int bytes, int alignment) {
    const int at = (int)bsm_round_up(*used, alignment);
    *used = at + bytes;
    return at;
}

static void lay_out_scales(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    int metadata = 16 * l->stage_parts, vectors = 0; // a stage's metadata begins with its barriers
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const bsm_scaling scaling = l->epilogue_scaling[side];
        if (l->step_scale_bytes[side]) l->step_scales_at[side] = take(&metadata, l->step_scale_bytes[side], 16);
        if (scaling != BSM_UNSCALED)
            l->tile_scales_at[side] = take(&vectors, scaling == BSM_PER_ROW ? 4 * l->tile[side] : 4, 16);
    }
    if (kernel->problem.bias == BSM_BIAS_VECTOR) l->bias_at = take(&vectors, 4 * l->tile[1], 16);
    l->metadata_bytes = take(&metadata, 0, 16);
    l->vector_bytes = take(&vectors, 0, 16);
}

static int reduction_bytes_of(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (l->batch_rows) return l->split > 1 ? (int)bsm_round_up(l->columns, l->split) * l->rows * 4 : 0;
    const int64_t owned_subtiles = bsm_ceil_div((int64_t)math_warps(l) * l->warp_subtiles, l->split);
    return (int)owned_subtiles * (l->split - 1) * 16 * l->subtile_columns * bsm_sums_per_output(&kernel->problem) * 4;
}

int bsm_sm90_mailbox_bytes(const bsm_sm90_layout *l) {
    enum { BARRIER_BYTES = 16, MESSAGE_BYTES = 128 };
    return l->amax_sharers > 1 ? BARRIER_BYTES + l->amax_sharers * MESSAGE_BYTES : 0;
}

static void lay_out_up_to_stages(bsm_sm90_layout *l) {
    l->reduction_in_stages = l->reduction_bytes > OWN_REDUCTION_MAX_BYTES;
    int used = l->store_slots * l->store_slot_bytes + l->batch_rows * 4 * (l->rows + 4);
    l->reduction_at = take(&used, l->reduction_in_stages ? 0 : l->reduction_bytes, 16);
    l->mailboxes_at = take(&used, 2 * math_warps(l) * bsm_sm90_mailbox_bytes(l), 16);
    l->vectors_at = take(&used, l->consumers * l->vector_bytes, 16);
    l->stages_at = take(&used, 0, SWIZZLE_ALIGNMENT);
    if (l->reduction_in_stages) l->reduction_at = l->stages_at;
    l->stage_bytes =
        (int)bsm_round_up(l->tile[0] * l->step_bytes[0] + l->tile[1] * l->step_bytes[1], SWIZZLE_ALIGNMENT);
}

int bsm_sm90_stages_that_fit(const bsm_sm90_layout *l, const bsm_device *device, int blocks) {
    const int budget = (device->shared_bytes + BSM_RESERVED_SHARED_BYTES) / blocks - BSM_RESERVED_SHARED_BYTES;
    return (budget - l->stages_at - SM90_BARRIER_BYTES - l->group_table_bytes) / (l->stage_bytes + l->metadata_bytes);
}

static int stages_beside(bsm_sm90_layout l, const bsm_device *device, int store_slots) {
    l.store_slots = store_slots;
    lay_out_up_to_stages(&l);
    return bsm_sm90_stages_that_fit(&l, device, 1);
}

// The usual slots hold the whole tile. They may cost a deep pipeline some stages, but only up to a limit, and a shallow
// one none.
static int usual_store_slots(const bsm_sm90_layout *l, const bsm_device *device) {
    const int within_limit = BSM_MIN(l->warp_subtiles, STORE_SLOTS_MAX_BYTES / l->store_slot_bytes);
    const int stages = BSM_MAX(BSM_MIN(4, stages_beside(*l, device, 1)), stages_beside(*l, device, within_limit));
    int slots = l->warp_subtiles;
    while (stages_beside(*l, device, slots) < stages) slots--;
    return slots;
}

static bsm_status resolve_stores(bsm_kernel *kernel, const bsm_device *device) {
    bsm_sm90_layout *l = &kernel->sm90;
    // A TMA store writes whole 16-byte units, even past the end of a row.
    const bsm_problem *problem = &kernel->problem;
    const bsm_type type = bsm_stored_type(problem);
    const bool can_stage = type != BSM_FP32 && !problem->unaligned_d && problem->n % 8 == 0 && l->subtile_columns >= 16;
    l->store_slot_bytes = math_warps(l) * 16 * (int)bsm_bytes_of(type, l->subtile_columns);
    const bool worth_staging = !l->swap || l->columns > 16;
    l->store_slots =
        bsm_settle(kernel, SM90_STORE_SLOTS, can_stage && worth_staging ? usual_store_slots(l, device) : 0);
    if (l->store_slots && l->batch_rows)
        return BSM_REFUSE("with a gate or a quantized D, sm90_swap has no store_slots");
    if (l->store_slots > l->warp_subtiles)
        return BSM_REFUSE("store_slots=%d exceeds the %d subtiles that a warp stores", l->store_slots,
                          l->warp_subtiles);
    if (l->store_slots && !can_stage)
        return BSM_REFUSE(
            "store_slots needs an aligned output of 16 bits or fewer, an N that is a multiple of 8, and tile sides of 16");
    return BSM_OK;
}

static int blocks_that_fit(const bsm_kernel *kernel, const bsm_device *device, int shared_bytes) {
    const int blocks = (device->shared_bytes + BSM_RESERVED_SHARED_BYTES) / (shared_bytes + BSM_RESERVED_SHARED_BYTES);
    return BSM_MIN(blocks, kernel->sm90.blocks_by_registers);
}

// The queue takes only memory that is left over, since a stage or a block is worth more.
static void add_tile_queue(bsm_kernel *kernel, const bsm_device *device) {
    enum { QUEUE_BYTES = 4 * 48 }; // entries of tile_queue.cuh
    if (blocks_that_fit(kernel, device, kernel->shared_bytes + QUEUE_BYTES) < kernel->blocks_per_sm) return;
    kernel->sm90.tile_queue_bytes = QUEUE_BYTES;
    kernel->shared_bytes += QUEUE_BYTES;
}

static bsm_status resolve_shared_memory(bsm_kernel *kernel, const bsm_device *device) {
    bsm_sm90_layout *l = &kernel->sm90;
    lay_out_scales(kernel);
    l->reduction_bytes = reduction_bytes_of(kernel);
    BSM_TRY(resolve_stores(kernel, device));
    lay_out_up_to_stages(l);
    const int most = bsm_sm90_stages_that_fit(l, device, 1);
    l->stages = bsm_settle(kernel, SM90_STAGES, BSM_MAX(2, BSM_MIN(most, USUAL_STAGES_MAX)));
    if (l->stages > most)
        return BSM_REFUSE("%d stages do not fit in shared memory; %d do", l->stages, BSM_MAX(most, 0));
    if (l->mainloop->check_stages) BSM_TRY(l->mainloop->check_stages(kernel));
    if (l->reduction_in_stages && l->reduction_bytes > l->stages * l->stage_bytes)
        return BSM_REFUSE("the partial sums of split=%d do not fit in %d stages", l->split, l->stages);
    l->metadata_at = l->stages_at + l->stages * l->stage_bytes;
    l->barriers_at = l->metadata_at + l->stages * l->metadata_bytes;
    kernel->shared_bytes = l->barriers_at + SM90_BARRIER_BYTES + l->group_table_bytes;
    kernel->blocks_per_sm = blocks_that_fit(kernel, device, kernel->shared_bytes);
    if (bsm_is_grouped(&kernel->problem) && !l->is_unaligned) add_tile_queue(kernel, device);
    return BSM_OK;
}

// ---- Launch arguments

static bool can_start_early(const bsm_kernel *kernel) {
    return kernel->config.values[SM90_PDL][0] != SM90_PDL_OFF && !kernel->sm90.is_unaligned &&
           !kernel->sm90.expands[1] && (!bsm_is_grouped(&kernel->problem) || kernel->problem.constant_b);
}

// A wave reads the fewest bytes when it covers as many rows of A as of B.
int bsm_sm90_usual_band(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const double side = sqrt((double)device->sm_count * l->tile[0] * l->tile[1]);
    return 1 << (int)fmax(0, round(log2(side / (l->tile[0] * l->cluster[0]))));
}

// B need not stay in L2 if one tile covers M. But a step takes only half a line of plain FP4, whose other half must
// stay.
int bsm_sm90_usual_evict(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool is_read_once =
        bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M] <= BSM_MIN(SM90_MMA_M, l->tile[0]);
    const bool pays =
        (l->step_bytes[1] >= SM90_LINE_BYTES || bsm_is_packed(&kernel->problem)) && !bsm_is_grouped(&kernel->problem);
    return is_read_once && pays ? SM90_EVICT_B : SM90_EVICT_NONE;
}

// A deeper prefetch into L2 competes with the previous kernel. One into shared memory delays the first loads of A,
// which only a tile with few rows makes up for, and which costs most where the tensor cores set the pace.
int bsm_sm90_usual_prefetch(const bsm_kernel *kernel) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!can_start_early(kernel)) return 0;
    const bool has_few_rows = l->swap && l->columns <= 32;
    if (has_few_rows) return kernel->problem.constant_b ? l->stages : BSM_MIN(4, l->stages);
    const bool waits_for_memory = bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M] <= 128;
    return kernel->problem.constant_b && waits_for_memory ? BSM_MIN(3, l->stages) : 1;
}

static bsm_status resolve_launch(bsm_kernel *kernel, const bsm_device *device) {
    bsm_sm90_layout *l = &kernel->sm90;
    bsm_settle(kernel, SM90_BAND, bsm_sm90_usual_band(kernel, device));
    bsm_settle(kernel, SM90_EVICT, bsm_sm90_usual_evict(kernel));
    bsm_settle(kernel, SM90_PDL, SM90_PDL_LATE);
    // The next kernel would find little of such a D in L2, where it would only push the operands out.
    l->streams_d = bsm_sm90_d_bytes(&kernel->problem) > 2.0 * (double)device->l2_bytes;
    const int prefetch = bsm_settle(kernel, SM90_PREFETCH, bsm_sm90_usual_prefetch(kernel));
    if (prefetch && !can_start_early(kernel))
        return BSM_REFUSE(
            "prefetch needs dependent launch, and an aligned B that is not expanded, and is constant if it is routed");
    if (prefetch > l->stages) return BSM_REFUSE("prefetch=%d exceeds the %d stages", prefetch, l->stages);
    return BSM_OK;
}

// Gives a parameter that is usually 0. It is then left open, so that a config without it has one text.
static int settle_rare(bsm_kernel *kernel, bsm_sm90_slot slot) {
    int *value = kernel->config.values[slot];
    if (*value == 0) *value = BSM_AUTO;
    return *value == BSM_AUTO ? 0 : *value;
}

static bsm_status resolve_grid(bsm_kernel *kernel) {
    kernel->has_full_grid = settle_rare(kernel, SM90_GRID) == SM90_GRID_FULL;
    if (kernel->has_full_grid && (kernel->sm90.split > 1 || kernel->problem.sm_limit || kernel->prepass.name))
        return BSM_REFUSE("grid=full allows no split, no sm_limit and no launch ahead of the GEMM");
    return BSM_OK;
}

static bsm_status resolve_stagger(bsm_kernel *kernel) {
    bsm_sm90_layout *l = &kernel->sm90;
    l->stagger = settle_rare(kernel, SM90_STAGGER);
    if (!l->stagger) return BSM_OK;
    if (l->warpgroups < 2 || l->warpgroups > 3 || l->split > 1 || l->batch_rows)
        return BSM_REFUSE("stagger needs 2 or 3 warpgroups with epilogues of their own, and no split");
    if (bsm_sm90_has_plain_microscales(&kernel->problem) || kernel->problem.cut == BSM_CUT_K)
        return BSM_REFUSE("stagger is neither for microscales that are not packed, nor for cut=k");
    if (bsm_ceil_div(kernel->problem.k, l->step_k) <= l->stages)
        return BSM_REFUSE("stagger needs more steps of K than the %d stages", l->stages);
    if (l->stagger > l->stages) return BSM_REFUSE("stagger=%d exceeds the %d stages", l->stagger, l->stages);
    return BSM_OK;
}

bsm_status bsm_sm90_resolve(bsm_kernel *kernel, const bsm_device *device) {
    BSM_TRY(resolve_tile(kernel));
    BSM_TRY(resolve_cluster(kernel));
    BSM_TRY(resolve_group_table(kernel));
    BSM_TRY(bsm_sm90_resolve_operands(kernel));
    BSM_TRY(resolve_warps(kernel));
    BSM_TRY(resolve_shared_memory(kernel, device));
    BSM_TRY(resolve_stagger(kernel));
    bsm_sm90_size_prepass(kernel, device);
    BSM_TRY(resolve_grid(kernel));
    return resolve_launch(kernel, device);
}
