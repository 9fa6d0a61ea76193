// The streaming family's rules, its prelude and its launches.
#include "streaming/streaming.h"

#include "base/numbers.h"
#include "experts/experts.h"
#include "portable/portable.h"
#include "problem/epilogue.h"
#include "problem/packing.h"
#include "problem/work.h"
#include "search/isa.h"
#include "search/prelude.h"

enum { LANE_REGISTERS = 512, BLOCKS_MAX = 16, BAND = 32, PERSISTENT_BELOW_K = 1024 };

static const char *const pdl_names[] = {"off", "early", "late"};
static const char *const evict_names[] = {"none", "b"};

static const bsm_param each[] = {
    {"tile", "the rows of A and of B that one block takes", STREAMING_TILE, 2, 8, 256, NULL},
    {"warps", "that share a tile's K; expert_down has so many for each choice", STREAMING_WARPS, 1, 1, 32, NULL},
    {"split", "blocks of a cluster that share it further", STREAMING_SPLIT, 1, 1, 8, NULL},
    BSM_ISA_PARAM(STREAMING_ISA),
    {"pdl", "dependent launch, and when the next kernel may start", STREAMING_PDL, 1, 0, STREAMING_PDL_LATE, pdl_names},
    {"evict", "what L2 should evict first", STREAMING_EVICT, 1, 0, STREAMING_EVICT_B, evict_names},
    {"prefetch", "further steps that each warp fetches into L2 as it starts", STREAMING_PREFETCH, 1, 0, 16, NULL},
};
static const bsm_param *const params[] = {&each[0], &each[1], &each[2], &each[3], &each[4], &each[5], &each[6], NULL};

// ---- Resolving

int bsm_streaming_part_rows(const bsm_kernel *kernel) {
    const int rows = kernel->config.values[STREAMING_TILE][1];
    return BSM_MIN(kernel->problem.gate == BSM_GATE_HALVES ? rows / 2 : rows, BSM_STRIP_ROWS);
}

// The padding puts a warp's stores in different banks.
static int sums_pitch(const bsm_kernel *kernel) { return bsm_streaming_part_rows(kernel) + 4; }

static int warp_bytes(const bsm_kernel *kernel) {
    const int *tile = kernel->config.values[STREAMING_TILE];
    const int line = (int)bsm_bytes_of(bsm_format_of(kernel->problem.a)->element, BSM_PACKED_STEP_K);
    return tile[0] * BSM_MAX(line, 4 * sums_pitch(kernel));
}

// A cluster for each tile lets the card balance the load, also while the kernel before still holds some SMs. But masked
// groups could leave most such clusters idle, and short tiles would not pay for their launch.
static bool is_persistent(const bsm_problem *p) {
    return p->sm_limit || p->op == BSM_OP_GROUPED_MASKED || (bsm_is_grouped(p) && p->k < PERSISTENT_BELOW_K);
}

// A block with one tile is done with the routing before its main loop. On Hopper, ptxas then fits a packed loop into
// about the registers of a dense one, and an SM holds another block. An odd split would spill.
static int routing_registers(const bsm_kernel *kernel, int slabs) {
    const bsm_problem *p = &kernel->problem;
    if (!bsm_is_grouped(p)) return 0;
    const bool is_lean = bsm_value_of(kernel, STREAMING_ISA) == BSM_ISA_SM90 && bsm_is_packed(p) && !is_persistent(p) &&
                         bsm_is_power_of_two(kernel->cluster_size);
    if (is_lean && slabs > 1) return slabs == 4 ? 0 : 8;
    return 8 + (p->gather ? 8 : 0) + (p->groups > 256) * (slabs == 1 ? 16 : 8);
}

static int registers_needed(const bsm_kernel *kernel) {
    const bsm_problem *p = &kernel->problem;
    const int row_groups = bsm_value_of(kernel, STREAMING_TILE) / 8, slabs = bsm_streaming_part_rows(kernel) / 16;
    const int codes = 2 * bsm_type_of(bsm_format_of(p->b)->element)->bits,
              scales = bsm_is_packed(p) ? 3 + 3 * (int)p->zero_points : 0;
    const bool promotes = bsm_promotion_interval(p) > 0;
    const int sums = promotes && (bsm_is_packed(p) || row_groups > 1) ? 8 * row_groups + 2 : 4 * row_groups;
    const int of_a = row_groups * (promotes ? 9 : 5) + (row_groups > 3) * 16;
    const int group = bsm_format_of(p->b)->block_k;
    const bool shuffles_scales = group != BSM_WHOLE && group < BSM_PACKED_STEP_K;
    const int addresses = !bsm_is_packed(p) && (slabs == 4 || kernel->cluster_size > 1 || bsm_is_grouped(p)) ? 8 : 0;
    const int others = 28 + addresses + routing_registers(kernel, slabs) + 6 * (shuffles_scales && slabs < 4);
    const int epilogue = bsm_combines_columns(p) ? 64 + 4 * slabs * row_groups : 0;
    return (int)bsm_round_up(BSM_MAX(slabs * (codes + scales + sums) + of_a + others, epilogue), 8);
}

int bsm_streaming_usual_evict(const bsm_kernel *kernel) {
    const int64_t tallest = bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M];
    return tallest <= kernel->config.values[STREAMING_TILE][0] ? STREAMING_EVICT_B : STREAMING_EVICT_NONE;
}

static bsm_status resolve_schedule(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    int *isa = kernel->config.values[STREAMING_ISA];
    BSM_TRY(bsm_settle_isa(isa, device));
    const bool has_clusters = *isa == BSM_ISA_SM90 && bsm_own_isa(device) == BSM_ISA_SM90;
    const int parts = bsm_streaming_parts(kernel);
    const int warps = bsm_settle(kernel, STREAMING_WARPS,
                                 parts * (problem->batch_invariant || problem->op == BSM_OP_EXPERT_DOWN ? 1 : 4));
    if (warps % parts) return BSM_REFUSE("%d warps cannot share the %d parts of this tile", warps, parts);
    if (warps * bsm_streaming_teams(problem) > 32)
        return BSM_REFUSE("%d warps for each of %d choices are more than a block's 32", warps,
                          bsm_streaming_teams(problem));
    kernel->threads = 32 * warps * bsm_streaming_teams(problem);
    kernel->cluster_size = bsm_settle(kernel, STREAMING_SPLIT, 1);
    const int pdl = bsm_settle(kernel, STREAMING_PDL, has_clusters ? STREAMING_PDL_EARLY : STREAMING_PDL_OFF);
    bsm_settle(kernel, STREAMING_PREFETCH, 0);
    bsm_settle(kernel, STREAMING_EVICT, bsm_streaming_usual_evict(kernel));
    if (!has_clusters && (kernel->cluster_size > 1 || pdl != STREAMING_PDL_OFF))
        return BSM_REFUSE("split and pdl need isa=sm90, on a card whose own it is");
    if (problem->op == BSM_OP_EXPERT_DOWN && (parts > 1 || kernel->cluster_size > 1))
        return BSM_REFUSE("expert_down takes no split, and a tile of at most %d rows of B", BSM_STRIP_ROWS);
    if (problem->sm_limit && kernel->cluster_size > problem->sm_limit)
        return BSM_REFUSE("a cluster of %d blocks exceeds sm_limit", kernel->cluster_size);
    if (problem->batch_invariant && (bsm_has_own_families(device) || *isa != bsm_own_isa(device)))
        return BSM_REFUSE("batch_invariant needs the bits of this card's usual family and isa");
    if (problem->batch_invariant && warps * kernel->cluster_size > parts)
        return BSM_REFUSE("batch_invariant allows only one warp for each part, and no split");
    return BSM_OK;
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    const int *tile = kernel->config.values[STREAMING_TILE];
    const char *rule = bsm_against_streaming(&kernel->problem);
    if (rule) return BSM_REFUSE("for streaming, %s", rule);
    if (tile[0] == BSM_AUTO) return BSM_REFUSE("a config needs a tile");
    const int narrowest = kernel->problem.gate == BSM_GATE_HALVES ? 32 : 16,
              widest = 128 * bsm_sums_per_output(&kernel->problem);
    if (tile[0] % 8 || tile[0] > 64 || tile[1] < narrowest || tile[1] > widest || !bsm_is_power_of_two(tile[1]))
        return BSM_REFUSE("tile %dx%d: its M must be a multiple of 8 up to 64, and its N a power of two from %d to %d",
                          tile[0], tile[1], narrowest, widest);
    BSM_TRY(bsm_check_tile_unit(&kernel->problem, tile[1]));
    if (bsm_reads_ids(&kernel->problem) && tile[0] > 8)
        return BSM_REFUSE("each choice is one row, so the tile's M is 8");
    const int64_t run = kernel->problem.gate == BSM_GATE_HALVES ? kernel->problem.n / 2 : kernel->problem.n;
    if (!bsm_is_packed(&kernel->problem) && run % bsm_streaming_part_rows(kernel))
        return BSM_REFUSE("a warp's %d rows would pass the end of weights that are not packed",
                          bsm_streaming_part_rows(kernel));
    if (kernel->problem.alignment % tile[0])
        return BSM_REFUSE("%d rows of A could straddle two groups that start on multiples of %d", tile[0],
                          kernel->problem.alignment);
    BSM_TRY(resolve_schedule(kernel, device));

    const int warps = kernel->threads / 32, split = kernel->cluster_size, needed = registers_needed(kernel);
    const int by_registers = needed > 256 ? 0 : 4 * (LANE_REGISTERS / BSM_MAX(needed, 8)) / warps;
    if (by_registers == 0)
        return BSM_REFUSE("the tile needs about %d registers for each thread, too many for %d warps", needed, warps);
    const int slots = split > 1 ? 16 + (int)bsm_round_up(tile[0], split) * 4 * tile[1] : 0;
    kernel->shared_bytes = warps * warp_bytes(kernel) + slots;
    if (kernel->shared_bytes > device->shared_bytes)
        return BSM_REFUSE("the rows of %d warps do not fit in shared memory", warps);
    const int by_memory =
        (device->shared_bytes + BSM_RESERVED_SHARED_BYTES) / (kernel->shared_bytes + BSM_RESERVED_SHARED_BYTES);
    kernel->blocks_per_sm = BSM_MIN(BSM_MIN(by_registers, by_memory), BLOCKS_MAX);
    kernel->registers =
        BSM_MIN(255, LANE_REGISTERS / (int)bsm_ceil_div((int64_t)warps * kernel->blocks_per_sm, 4) / 8 * 8);
    kernel->template_name = kernel->problem.op == BSM_OP_EXPERT_UP     ? "streaming/expert_up.cu"
                            : kernel->problem.op == BSM_OP_EXPERT_DOWN ? "streaming/expert_down.cu"
                                                                       : "streaming/gemm.cu";
    kernel->prefers_l1 = true; // which holds A, and the loads in flight
    kernel->mainloop = "streaming";
    return BSM_OK;
}

// ---- The prelude and the plan

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *p = &kernel->problem;
    const bsm_operand_info a = bsm_operand_of(p, BSM_SIDE_A), b = bsm_operand_of(p, BSM_SIDE_B);
    const int *tile = kernel->config.values[STREAMING_TILE], isa = bsm_value_of(kernel, STREAMING_ISA);
    bsm_write_include(source, "types.cuh");
    if (isa == BSM_ISA_SM90)
        bsm_write_include(source, "arch/sm90.cuh");
    else
        bsm_write_isa(isa, source);
    bsm_buffer_add(source, "\n// The problem. Pairs are for A and B.\n");
    bsm_write_names(source, "Type TYPE", bsm_type_name(a.element), bsm_type_name(b.element));
    bsm_write_bools(source, "K_MAJOR", (bool[]){true, true});
    bsm_write_block_scales(p, tile, source);
    bsm_write_bool(source, "CONSTANT_B", p->constant_b);
    bsm_write_bool(source, "WAITS_FIRST", !p->constant_b && (bsm_is_grouped(p) || bsm_reads_ids(p))); // for its routing
    bsm_write_grouping(p, source);
    if (bsm_reads_ids(p)) bsm_write_choices(p, source);
    bsm_write_epilogue(p, (bsm_scaling[]){bsm_epilogue_scaling(p, BSM_SIDE_A), bsm_epilogue_scaling(p, BSM_SIDE_B)},
                       source);

    bsm_buffer_add(source, "\n// The config\n");
    bsm_write_ints(source, "TILE", tile);
    bsm_write_int(source, "PART_ROWS", bsm_streaming_part_rows(kernel));
    bsm_write_int(source, "WARPS", bsm_value_of(kernel, STREAMING_WARPS));
    bsm_write_int(source, "SPLIT", kernel->cluster_size);
    bsm_write_int(source, "BLOCKS_PER_SM", kernel->blocks_per_sm);
    bsm_write_bool(source, "PERSISTENT", is_persistent(p));
    bsm_write_bool(source, "HAS_FP8_MMA", isa == BSM_ISA_SM89);
    bsm_write_int(source, "WARP_BYTES", warp_bytes(kernel));
    bsm_write_int(source, "SUMS_PITCH", sums_pitch(kernel));
    bsm_write_decoder(p, source);
    bsm_write_include(source, bsm_is_packed(p) ? "streaming/packed_weights.cuh" : "streaming/row_weights.cuh");
    bsm_write_include(source, kernel->cluster_size > 1 ? "streaming/split_k.cuh" : "streaming/reduction.cuh");
    bsm_buffer_add(source, "using Reduction = %sReduction;\n", kernel->cluster_size > 1 ? "Cluster" : "Block");
}

// At most. A strip has at least one row.
static int64_t count_tiles(const bsm_problem *p, const bsm_portable_args *args) {
    if (bsm_reads_ids(p)) {
        const int64_t rows = args->sides[0], choices = bsm_choices_per_token(p);
        return (p->op == BSM_OP_EXPERT_UP ? rows * choices : rows / choices) * args->tiles[1];
    }
    const int64_t tiles = bsm_count_tiles(p, args->tiles[0], args->tiles[1]);
    return p->op == BSM_OP_GROUPED_OFFSETS ? BSM_MIN(tiles, (int64_t)args->sides[0] * args->tiles[1]) : tiles;
}

// The driver refuses 2^31 blocks, so the count must not wrap round.
static int64_t count_clusters(const bsm_kernel *kernel, const bsm_portable_args *args, int resident_clusters) {
    const bsm_problem *p = &kernel->problem;
    const int64_t tiles = count_tiles(p, args);
    if (p->sm_limit) return BSM_MIN(tiles, p->sm_limit / kernel->cluster_size);
    return BSM_MIN(tiles, is_persistent(p) ? resident_clusters : (int64_t)UINT32_MAX / kernel->cluster_size);
}

static void plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_clusters,
                 bsm_plan *plan) {
    const bsm_problem *problem = &kernel->problem;
    const int pdl = bsm_value_of(kernel, STREAMING_PDL);
    bsm_launch_plan *launch = &plan->main;
    bsm_portable_args *args = &launch->args.portable;
    *args = bsm_portable_args_of(problem, operands, kernel->config.values[STREAMING_TILE]);
    if (problem->op == BSM_OP_EXPERT_DOWN) args->sides[0] *= (int)bsm_choices_per_token(problem); // the rows of A
    args->band = BAND;
    args->alpha *= bsm_decoding_factor(problem);
    args->weight_policy =
        bsm_value_of(kernel, STREAMING_EVICT) == STREAMING_EVICT_B ? BSM_EVICT_FIRST : BSM_EVICT_NORMAL;
    args->release_early = pdl == STREAMING_PDL_EARLY;
    args->prefetch_steps = bsm_value_of(kernel, STREAMING_PREFETCH);
    args->choices = bsm_choices_of(problem, operands);
    launch->blocks = (unsigned)(count_clusters(kernel, args, resident_clusters) * kernel->cluster_size);
    launch->map_count = 0;
    launch->dependent = pdl != STREAMING_PDL_OFF;
}

const bsm_family bsm_streaming = {
    .name = "streaming",
    .summary = "weights go straight to registers and mma.sync, for few rows on any card from sm_80 on",
    .function_name = "blocksmith_gemm",
    .reads_ids = true,
    .params = params,
    .enumerate = bsm_streaming_enumerate,
    .offer_variations = bsm_streaming_offer_variations,
    .resolve = resolve,
    .is_pointless = bsm_streaming_is_pointless,
    .estimate_us = bsm_streaming_estimate_us,
    .write_prelude = write_prelude,
    .plan = plan,
};
