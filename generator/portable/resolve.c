// The portable families' rules: from a config to its warps and shared memory, or to the reason against it.
#include "base/numbers.h"
#include "portable/portable.h"
#include "problem/epilogue.h"
#include "problem/packing.h"
#include "search/isa.h"

enum {
    WARPS_MAX = 8, // so that each thread may have all 255 registers
    WARP_SIDE_MAX = 64,
    USUAL_STAGES_MAX = 4,
    SM_REGISTERS = 65536,
    TENSOR_LANES = 128,
    TENSOR_COLUMNS = 512,
    ATOM_BYTES = 512,
};

static const bsm_param each[] = {
    [PORTABLE_TILE] = {"tile", "the rows of A and of B that one block takes", PORTABLE_TILE, 2, 8, 256, NULL},
    [PORTABLE_WARPS] = {"warps", "how many share a tile along M and along N", PORTABLE_WARPS, 2, 1, WARPS_MAX, NULL},
    [PORTABLE_SLICES] = {"slices", "sets of those warps that share its K", PORTABLE_SLICES, 1, 1, WARPS_MAX, NULL},
    [PORTABLE_STAGES] = {"stages", "in shared memory, each with a step of K for each slice", PORTABLE_STAGES, 1, 2, 8,
                         NULL},
    [PORTABLE_ISA] = BSM_ISA_PARAM(PORTABLE_ISA),
    [PORTABLE_BAND] = {"band", "tiles along M that walk along N together", PORTABLE_BAND, 1, 1, 1024, NULL},
};
#define PARAM(name) &each[PORTABLE_##name]
static const bsm_param *const portable_params[] = {PARAM(TILE), PARAM(WARPS), PARAM(SLICES), PARAM(STAGES),
                                                   PARAM(ISA),  PARAM(BAND),  NULL};
static const bsm_param *const sm100_params[] = {PARAM(TILE), PARAM(STAGES), PARAM(BAND), NULL};
static const bsm_param *const sm120_params[] = {PARAM(TILE),   PARAM(WARPS), PARAM(SLICES),
                                                PARAM(STAGES), PARAM(BAND),  NULL};

// ---- Warps

// Only a plain loop has the registers for 128 sums in a thread.
static int warp_sums_max(const bsm_kernel *kernel) {
    const bsm_portable_layout *l = &kernel->portable;
    const bool is_plain = l->route == PORTABLE_AS_STORED && !l->promote && !kernel->problem.unaligned_ab &&
                          kernel->problem.op != BSM_OP_GROUPED_OFFSETS;
    return 32 * (l->imitates_mma ? 32 : is_plain ? 128 : 64);
}

// Halves a warp's longer side until its sums fit, and each of an SM's four schedulers has a warp.
static void choose_warps(const bsm_kernel *kernel, int warps[2]) {
    const bsm_portable_layout *l = &kernel->portable;
    for (warps[0] = warps[1] = 1;;) {
        const int m = l->tile[0] / warps[0], n = l->tile[1] / warps[1];
        const bool fits = m * n <= warp_sums_max(kernel) && BSM_MAX(m, n) <= WARP_SIDE_MAX;
        if (fits && (warps[0] * warps[1] * l->slices >= 4 || m * n == 8 * 16)) return;
        warps[n > m && n > 16] *= 2;
    }
}

static bsm_status resolve_warps(bsm_kernel *kernel) {
    bsm_portable_layout *l = &kernel->portable;
    const int *tile = kernel->config.values[PORTABLE_TILE];
    int *warps = kernel->config.values[PORTABLE_WARPS];
    if (tile[0] == BSM_AUTO) return BSM_REFUSE("a config needs a tile");
    if (!bsm_is_power_of_two(tile[0]) || !bsm_is_power_of_two(tile[1]) || tile[1] < 16)
        return BSM_REFUSE("tile %dx%d: its sides must be powers of two, and its N at least 16", tile[0], tile[1]);
    if (kernel->problem.alignment % tile[0])
        return BSM_REFUSE("%d rows of A could straddle two groups that start on multiples of %d", tile[0],
                          kernel->problem.alignment);
    BSM_TRY(bsm_check_tile_unit(&kernel->problem, tile[1]));
    l->tile[0] = tile[0];
    l->tile[1] = tile[1];
    l->slices = bsm_settle(kernel, PORTABLE_SLICES, 1);
    if (l->slices > 1 && kernel->problem.batch_invariant) return BSM_REFUSE("batch_invariant allows only one slice");
    if (warps[0] == BSM_AUTO) choose_warps(kernel, warps);
    l->warps[0] = warps[0];
    l->warps[1] = warps[1];

    const int count = warps[0] * warps[1] * l->slices, m = tile[0] / warps[0], n = tile[1] / warps[1];
    if (!bsm_is_power_of_two(count) || count > WARPS_MAX)
        return BSM_REFUSE("warps and slices come to %d warps; a block has 1, 2, 4 or %d", count, WARPS_MAX);
    const bool fits = BSM_MAX(m, n) <= WARP_SIDE_MAX && m * n <= warp_sums_max(kernel);
    if (l->route != PORTABLE_TENSOR_MEMORY && (m < 8 || n < 16 || !fits))
        return BSM_REFUSE("a warp would take %dx%d; it takes from 8x16 to %dx%d, and here at most %d sums", m, n,
                          WARP_SIDE_MAX, WARP_SIDE_MAX, warp_sums_max(kernel));
    kernel->threads = 32 * count;
    kernel->registers = 255;
    return BSM_OK;
}

// ---- Shared memory

static int scale_bytes_of(const bsm_kernel *kernel, bsm_side side) {
    const bsm_portable_layout *l = &kernel->portable;
    const bsm_operand_info x = bsm_operand_of(&kernel->problem, side);
    if (!x.scaled || x.block_k == BSM_WHOLE) return 0;
    if (!x.microscaled)
        return 4 * l->slices * l->tile[side] / bsm_scale_sharing_of(&kernel->problem, side, l->tile[side]).granule;
    return l->tile[side] * (l->slices * l->step_k / x.block_k + (x.scale_layout == BSM_ROW_MAJOR ? 4 : 0));
}

// Lays out the scale atoms that templates/sm100/products.cuh copies to tensor memory. Returns the bytes of a stage.
static int lay_out_atoms(bsm_kernel *kernel, int used) {
    bsm_portable_layout *l = &kernel->portable;
    const int words = l->step_k / BSM_MIN(bsm_format_of(kernel->problem.b)->block_k, 32) / 4;
    int columns = l->tile[0];
    used = (int)bsm_round_up(used, 128);
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const int atoms = words * (int)bsm_ceil_div(l->tile[side], TENSOR_LANES);
        l->atoms_at[side] = used;
        used += atoms * ATOM_BYTES;
        columns += 4 * atoms;
    }
    for (l->tensor_columns = 32; l->tensor_columns < columns;) l->tensor_columns *= 2;
    return (int)bsm_round_up(used, 1024); // the swizzle's period
}

static void lay_out_stage(bsm_kernel *kernel) {
    bsm_portable_layout *l = &kernel->portable;
    const int bits = bsm_type_of(bsm_format_of(kernel->problem.b)->element)->bits;
    l->step_k = l->route == PORTABLE_DECODED ? 128 : 8 * 128 / bits;
    int used = 0;
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const int count = l->tile[side] * l->slices * l->step_k;
        l->elements_at[side] = used;
        used += (int)bsm_bytes_of(bsm_operand_of(&kernel->problem, side).element, count);
    }
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        l->scales_at[side] = used;
        used += scale_bytes_of(kernel, side);
    }
    l->stage_bytes = l->route == PORTABLE_TENSOR_MEMORY ? lay_out_atoms(kernel, used) : (int)bsm_round_up(used, 128);
}

static bsm_status resolve_shared_memory(bsm_kernel *kernel, const bsm_device *device) {
    bsm_portable_layout *l = &kernel->portable;
    lay_out_stage(kernel);
    const int barrier_bytes = l->route == PORTABLE_TENSOR_MEMORY ? 32 : 0;
    const int most = (device->shared_bytes - barrier_bytes) / l->stage_bytes;
    l->stages = bsm_settle(kernel, PORTABLE_STAGES, BSM_MAX(2, BSM_MIN(most, USUAL_STAGES_MAX)));
    if (l->stages > most) return BSM_REFUSE("%d stages do not fit in shared memory; %d do", l->stages, most);

    l->sums_pitch = l->tile[1] + 4; // which puts a warp's stores in different banks
    const int sums_bytes = 4 * l->slices * l->tile[0] * l->sums_pitch;
    if (sums_bytes > device->shared_bytes) return BSM_REFUSE("the tile's sums do not fit in shared memory");
    l->barriers_at = BSM_MAX(l->stages * l->stage_bytes, sums_bytes);
    kernel->shared_bytes = l->barriers_at + barrier_bytes;

    const int sums = l->tile[0] * l->tile[1] * l->slices / kernel->threads;
    const int likely_registers = BSM_MIN(kernel->registers, 64 + sums * (l->promote ? 3 : 2));
    kernel->blocks_per_sm =
        BSM_MIN((device->shared_bytes + BSM_RESERVED_SHARED_BYTES) / (kernel->shared_bytes + BSM_RESERVED_SHARED_BYTES),
                SM_REGISTERS / kernel->threads / likely_registers);
    return BSM_OK;
}

// ---- The families

// The part that the families share, once each has chosen its route.
static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    if (bsm_is_packed(&kernel->problem)) return BSM_REFUSE("packed weights need the family streaming");
    kernel->template_name = kernel->portable.route == PORTABLE_TENSOR_MEMORY ? "sm100/gemm.cu" : "portable/gemm.cu";
    bsm_settle(kernel, PORTABLE_BAND, 8);
    BSM_TRY(resolve_warps(kernel));
    return resolve_shared_memory(kernel, device);
}

static bsm_status resolve_portable(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_format_info *b = bsm_format_of(problem->b);
    bsm_portable_layout *l = &kernel->portable;
    int *isa = kernel->config.values[PORTABLE_ISA];
    BSM_TRY(bsm_settle_isa(isa, device));
    if (problem->batch_invariant && (bsm_has_own_families(device) || *isa != bsm_own_isa(device)))
        return BSM_REFUSE("batch_invariant needs the bits of this card's usual family and isa");

    if (bsm_is_microscaled(problem->b)) {
        l->route = PORTABLE_DECODED;
    } else if (b->scaled) { // 16-bit MMAs sum in fp32, so that only block scales need promoting
        l->route = *isa == BSM_ISA_SM89 ? PORTABLE_AS_STORED : PORTABLE_WIDENED;
        l->imitates_mma = *isa == BSM_ISA_SM89 && bsm_own_isa(device) != BSM_ISA_SM89;
        l->promote = b->block_k != BSM_WHOLE || (l->route == PORTABLE_AS_STORED && !problem->fast_accum);
    }
    return resolve(kernel, device);
}

static bool has_like_microscales(const bsm_problem *problem) {
    return bsm_is_microscaled(problem->a) && bsm_type_of(bsm_format_of(problem->a)->element)->bits ==
                                                 bsm_type_of(bsm_format_of(problem->b)->element)->bits;
}

static bsm_status resolve_sm100(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    int(*values)[2] = kernel->config.values;
    if (bsm_block_scaled_mma_of(device) != BSM_TCGEN05)
        return BSM_REFUSE("sm100_block_scaled runs on sm_100a, sm_103a and sm_110a, not on %s", device->arch);
    if (!has_like_microscales(problem) && !bsm_has_pow2_scales(problem))
        return BSM_REFUSE(
            "sm100_block_scaled needs mxfp8, mxfp4 or nvfp4 on both sides, or block scales with pow2_scales");
    if (problem->batch_invariant) return BSM_REFUSE("batch_invariant needs the bits of this card's usual family");
    if (values[PORTABLE_TILE][0] < 16 || values[PORTABLE_TILE][1] != TENSOR_LANES)
        return BSM_REFUSE("the tile must be from 16x%d to 256x%d", TENSOR_LANES, TENSOR_LANES);
    if (values[PORTABLE_STAGES][0] == 2) return BSM_REFUSE("sm100_block_scaled needs at least 3 stages");
    values[PORTABLE_SLICES][0] = 1;
    values[PORTABLE_WARPS][0] = 2;
    values[PORTABLE_WARPS][1] = 4;
    kernel->portable.route = PORTABLE_TENSOR_MEMORY;
    BSM_TRY(resolve(kernel, device));
    kernel->blocks_per_sm = BSM_MIN(kernel->blocks_per_sm, TENSOR_COLUMNS / kernel->portable.tensor_columns);
    return BSM_OK;
}

static bsm_status resolve_sm120(bsm_kernel *kernel, const bsm_device *device) {
    const bsm_problem *problem = &kernel->problem;
    const bool has_mma = bsm_block_scaled_mma_of(device) == BSM_BLOCK_SCALED_MMA_SYNC;
    if (!has_mma && bsm_capability_of(device) != 90)
        return BSM_REFUSE("sm120_block_scaled runs on sm_120a and sm_121a, and for testing on sm_90a, not on %s",
                          device->arch);
    if (!has_like_microscales(problem))
        return BSM_REFUSE("sm120_block_scaled needs mxfp8, mxfp4 or nvfp4 on both sides");
    if (problem->batch_invariant) return BSM_REFUSE("batch_invariant needs the bits of this card's usual family");
    kernel->config.values[PORTABLE_ISA][0] = BSM_ISA_SM89;
    kernel->portable.route = PORTABLE_BLOCK_SCALED;
    kernel->portable.imitates_mma = !has_mma;
    return resolve(kernel, device);
}

static bool has_tcgen05(const bsm_device *device) { return bsm_block_scaled_mma_of(device) == BSM_TCGEN05; }

static bool has_block_scaled_mma_sync(const bsm_device *device) {
    return bsm_block_scaled_mma_of(device) == BSM_BLOCK_SCALED_MMA_SYNC;
}

#define PORTABLE_FAMILY                                                                                                \
    .function_name = "blocksmith_gemm", .enumerate = bsm_portable_enumerate,                                           \
    .is_pointless = bsm_portable_is_pointless, .estimate_us = bsm_portable_estimate_us,                                \
    .write_prelude = bsm_portable_write_prelude, .plan = bsm_portable_plan

const bsm_family bsm_portable = {
    .name = "portable",
    .summary = "cp.async and mma.sync, for any card from sm_80 on; what its MMAs lack is decoded to 16 bits",
    .is_for = bsm_needs_portable_families,
    .params = portable_params,
    .resolve = resolve_portable,
    PORTABLE_FAMILY,
};

const bsm_family bsm_sm100_block_scaled = {
    .name = "sm100_block_scaled",
    .summary = "tcgen05 and tensor memory, for MX, NVFP4 and block scales that are powers of two",
    .is_unproven = true,
    .is_for = has_tcgen05,
    .params = sm100_params,
    .resolve = resolve_sm100,
    PORTABLE_FAMILY,
};

const bsm_family bsm_sm120_block_scaled = {
    .name = "sm120_block_scaled",
    .summary = "the portable kernel with sm_120a's own MMA for MX and NVFP4",
    .is_unproven = true,
    .is_for = has_block_scaled_mma_sync,
    .params = sm120_params,
    .resolve = resolve_sm120,
    PORTABLE_FAMILY,
};
