// The configs that the levels hold for one Hopper tile. docs/levels.md lists what each digit adds.
#include "base/numbers.h"
#include "problem/packing.h"
#include "sm90/mainloop.h"

int bsm_sm90_width_digit(int columns) {
    if (columns == 128) return 0;
    if (columns == 64 || columns == 256) return 1;
    return columns % 16 == 0 ? 2 : 3;
}

bool bsm_sm90_is_pointless(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_sm90_waves waves = bsm_sm90_likely_waves(kernel, device);
    const int64_t *largest = bsm_work_summary_of(&kernel->problem)->largest;
    for (int side = 0; side < 2; side++)
        if (l->cluster[side] > 1 && (int64_t)l->tile[side] * (l->cluster[side] - 1) >= largest[side]) return true;
    if (l->split > 1 && (waves.whole_tiles == waves.tiles || waves.steps < 2 * l->split)) return true;
    // With many tiles for each SM, the few that have rows may all fall to the same one.
    if (l->fixed_tiles && waves.tiles * l->cluster[0] * l->cluster[1] > 4 * (int64_t)device->sm_count) return true;
    if (l->consumers > 1 && waves.tiles <= waves.clusters) return true;
    // A chain would halve this tile's wgmmas, and its warpgroups already hide each other's FMAs.
    if (l->chain > 1 && l->warpgroups > 1 && l->rows * l->columns >= 128 * 256) return true;
    // Such a tile's sums leave too few registers for four parts and a quantizer, so it spills.
    const bool is_widest = bsm_sm90_row_blocks(l) * l->columns >= 256;
    if (l->chain && is_widest && l->split >= 4 && kernel->problem.d_format && !l->batch_rows) return true;
    return waves.steps < l->chain * l->split && l->chain > 1;
}

static bool has_param(const bsm_family *family, bsm_sm90_slot slot) {
    for (const bsm_param *const *param = family->params; *param; param++)
        if ((*param)->slot == (int)slot) return true;
    return false;
}

// Measured: it gains where tensor cores wait for decoding or for the only epilogue, and 1% to 2% on long tiles of two
// warpgroups. It loses with promotion, where one warpgroup alone cannot keep the tensor cores busy.
static bool may_stagger(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!has_param(kernel->config.family, SM90_STAGGER) || l->rows * l->columns < 128 * 256 || l->chain) return false;
    if (bsm_is_packed(&kernel->problem)) return bsm_promotion_interval(&kernel->problem) == 0;
    const bsm_sm90_waves waves = bsm_sm90_likely_waves(kernel, device);
    return waves.tiles <= waves.clusters || (l->warpgroups == 2 && waves.steps >= 32);
}

// Persistent blocks drift apart over tiles of unequal length, and each then reads a group's weights from memory. A full
// grid starts neighbours together, but only a long tile repays the start of its block.
static bool may_drift(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_sm90_layout *l = &kernel->sm90;
    if (!l->group_table_bytes || l->consumers > 1) return false;
    const bsm_sm90_waves waves = bsm_sm90_likely_waves(kernel, device);
    return waves.steps >= 32 && waves.tiles > 2 * waves.clusters &&
           bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M] > (int64_t)l->tile[0] * l->cluster[0];
}

static void offer_refinements(bsm_enumeration *e, const bsm_kernel *kernel, const bsm_config *base, bsm_level level) {
    const int band = kernel->config.values[SM90_BAND][0], evict = kernel->config.values[SM90_EVICT][0];
    const int prefetch = kernel->config.values[SM90_PREFETCH][0];
    const bool many_tiles =
        bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M] > 4 * (int64_t)kernel->sm90.tile[0];
    const bsm_refinement changes[] = {
        {SM90_PDL, SM90_PDL_EARLY, 2, !many_tiles},
        {SM90_STAGGER, BSM_MIN(kernel->sm90.stages, 4), 2, may_stagger(kernel, e->device)},
        {SM90_GRID, SM90_GRID_FULL, 2, may_drift(kernel, e->device)},
        {SM90_PREFETCH, 0, 3, !many_tiles},
        {SM90_EVICT, !evict, 3, true},
        {SM90_BAND, 1, 3, many_tiles},
        {SM90_BAND, 2 * band, 3, many_tiles},
        {SM90_PREFETCH, prefetch > 1 ? 1 : 4, 3, !many_tiles},
        {SM90_PDL, SM90_PDL_OFF, 4, !many_tiles},
        {SM90_STORE_SLOTS, kernel->sm90.warp_subtiles, 4, kernel->sm90.store_slots > 0},
        {SM90_STORE_SLOTS, kernel->sm90.store_slots / 2, 5, kernel->sm90.store_slots > 0},
    };
    bsm_offer_refinements(e, base, level, changes, BSM_COUNT(changes));
}

// Each of these gains 1% to 6% on some problems, and no rule foretells on which.
void bsm_sm90_offer_variations(bsm_enumeration *e, const bsm_kernel *kernel) {
    const int prefetch = bsm_value_of(kernel, SM90_PREFETCH), band = bsm_value_of(kernel, SM90_BAND);
    const int stages = kernel->sm90.stages;
    const int64_t tallest = bsm_work_summary_of(&kernel->problem)->largest[BSM_ALONG_M];
    const bool starts_on_b = prefetch > 0 && tallest <= 128;
    const bsm_refinement changes[] = {
        {SM90_EVICT, !bsm_value_of(kernel, SM90_EVICT), 0, true},
        {SM90_PREFETCH, 0, 0, starts_on_b},
        {SM90_PREFETCH, 1, 0, prefetch > 1},
        {SM90_PREFETCH, 8, 0, starts_on_b && prefetch != 8},
        {SM90_STAGES, stages - (stages >= 6 ? 2 : 1), 0, stages > 3},
        {SM90_BAND, band / 2, 0, band > 1 && tallest > (int64_t)band / 2 * kernel->sm90.tile[0]},
    };
    bsm_offer_refinements(e, &kernel->config, (bsm_level){0}, changes, BSM_COUNT(changes));
}

// Fewer stages let several blocks share an SM, of this kernel or of the next one. They also shorten memory's queue,
// in which decoders and microscales wait.
void bsm_sm90_offer_stages(bsm_enumeration *e, const bsm_config *config, bsm_level level) {
    bsm_kernel deepest, kernel;
    if (!bsm_offer(e, config, level, &deepest)) return;
    offer_refinements(e, &deepest, config, level);
    level = bsm_with_schedules(level, 2);
    const int by_registers = deepest.sm90.blocks_by_registers;
    for (int blocks = 2; blocks <= 4 && (blocks <= by_registers || deepest.sm90.mainloop->rows_from_registers);
         blocks++) {
        const int stages = bsm_sm90_stages_that_fit(&deepest.sm90, e->device, blocks);
        const bsm_config shallow = bsm_sm90_with(*config, SM90_STAGES, stages);
        const bool is_useful = stages >= (blocks <= by_registers ? 3 : 5) && stages < deepest.sm90.stages;
        if (is_useful && bsm_offer(e, &shallow, level, &kernel)) offer_refinements(e, &kernel, &shallow, level);
    }
}

void bsm_sm90_offer_variant(bsm_enumeration *e, bsm_config config, bsm_level level) {
    bsm_sm90_offer_stages(e, &config, level);
    const bsm_config fixed = bsm_sm90_with(config, SM90_TILES, SM90_TILES_FIXED);
    if (e->problem->op == BSM_OP_GROUPED_MASKED) bsm_sm90_offer_stages(e, &fixed, bsm_with_schedules(level, 1));
}

void bsm_sm90_offer_tile(bsm_enumeration *e, int tile_m, int tile_n, bsm_level level) {
    static const struct {
        int m, n, split, digit;
    } clusters[] = {{1, 1, 1, 0}, {2, 1, 1, 1}, {1, 2, 1, 1}, {1, 1, 2, 1}, {1, 1, 4, 1}, {1, 1, 3, 2},
                    {1, 1, 7, 2}, {1, 1, 8, 2}, {2, 2, 1, 3}, {1, 1, 5, 3}, {1, 1, 6, 3}, {1, 4, 1, 4},
                    {4, 1, 1, 4}, {2, 1, 2, 4}, {1, 2, 2, 4}, {4, 2, 1, 5}, {2, 4, 1, 5}};
    bsm_config config = bsm_config_of(e->family);
    config.values[SM90_TILE][0] = tile_m;
    config.values[SM90_TILE][1] = tile_n;
    const int sharers = bsm_sm90_amax_sharers(e->problem, tile_n);
    for (int i = 0; i < BSM_COUNT(clusters); i++) {
        const bool splits = clusters[i].split > 1;
        if (splits && !has_param(e->family, SM90_SPLIT)) continue;
        config.values[SM90_CLUSTER][0] = clusters[i].m;
        config.values[SM90_CLUSTER][1] = clusters[i].n * sharers;
        config.values[SM90_SPLIT][0] = clusters[i].split;
        bsm_level here = bsm_with_schedules(level, splits ? 2 : 0);
        here.clusters = clusters[i].digit;
        for (const bsm_sm90_mainloop *const *loop = bsm_sm90_mainloops; *loop; loop++)
            if (bsm_sm90_is_for(*loop, e->problem)) (*loop)->offer(e, config, here);
    }
}
