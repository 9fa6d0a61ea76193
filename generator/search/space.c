#include "search/space.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTLIST = 16, ALIKE_MAX = 3 };

static const double USUAL_REACH = 1.13, SLOW_COMPILE_REACH = 1.05; // of the best estimate

// The cost model picks level 0 from this one.
static const bsm_level SHORTLIST_SOURCE = {2, 2, 2, 2};

bsm_status bsm_level_parse(const char *text, bsm_level *level) {
    const char *digits = text;
    if (strcmp(text, "0") == 0) digits = "0000";
    if (strcmp(text, "default") == 0) digits = "2222";
    if (strcmp(text, "max") == 0) digits = "9999";
    if (strlen(digits) != 4 || strspn(digits, "0123456789") != 4)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "level '%.64s' is not 0, four digits such as 2222, default or max", text);
    *level = (bsm_level){digits[0] - '0', digits[1] - '0', digits[2] - '0', digits[3] - '0'};
    return BSM_OK;
}

bsm_status bsm_space_add(bsm_space *space, const bsm_kernel *kernel) {
    if (space->count == BSM_SPACE_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a space may hold at most %d candidates", BSM_SPACE_MAX);
    if (space->count == space->capacity) {
        const int capacity = BSM_MAX(64, 2 * space->capacity);
        bsm_kernel *kernels = realloc(space->kernels, (size_t)capacity * sizeof *kernels);
        if (!kernels) return BSM_OUT_OF_MEMORY();
        space->kernels = kernels;
        space->capacity = capacity;
    }
    space->kernels[space->count++] = *kernel;
    return BSM_OK;
}

static int by_estimate(const void *left, const void *right) {
    const bsm_kernel *a = left, *b = right;
    if (a->estimate_us != b->estimate_us) return a->estimate_us < b->estimate_us ? -1 : 1;
    const int families = strcmp(a->config.family->name, b->config.family->name);
    return families ? families : memcmp(a->config.values, b->config.values, sizeof a->config.values);
}

void bsm_space_rank(bsm_space *space) {
    if (space->count == 0) return;
    qsort(space->kernels, (size_t)space->count, sizeof *space->kernels, by_estimate);
    int kept = 1;
    for (int i = 1; i < space->count; i++)
        if (by_estimate(&space->kernels[kept - 1], &space->kernels[i])) space->kernels[kept++] = space->kernels[i];
    space->count = kept;
}

int bsm_first_proven(const bsm_space *space) {
    for (int i = 0; i < space->count; i++)
        if (!space->kernels[i].config.family->is_unproven) return i;
    return -1;
}

void bsm_space_free(bsm_space *space) {
    free(space->kernels);
    *space = (bsm_space){0};
}

static bool is_within(bsm_level level, bsm_level limit) {
    return level.schedules <= limit.schedules && level.clusters <= limit.clusters &&
           level.multiples <= limit.multiples && level.instructions <= limit.instructions;
}

bool bsm_offer(bsm_enumeration *e, const bsm_config *config, bsm_level level, bsm_kernel *kernel) {
    if (e->status != BSM_OK || !is_within(level, e->level)) return false;
    if (bsm_resolve(e->problem, e->device, config, kernel) != BSM_OK) return false;
    if (config->family->is_pointless && config->family->is_pointless(kernel, e->device)) return true;
    e->status = bsm_space_add(e->space, kernel);
    return e->status == BSM_OK;
}

void bsm_offer_refinements(bsm_enumeration *e, const bsm_config *base, bsm_level level, const bsm_refinement *changes,
                           int count) {
    for (const bsm_refinement *change = changes; change < changes + count; change++) {
        bsm_config config = *base;
        config.values[change->slot][0] = change->value;
        bsm_kernel kernel;
        if (change->applies) bsm_offer(e, &config, bsm_with_schedules(level, change->digit), &kernel);
    }
}

static bsm_status enumerate(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space) {
    bsm_enumeration e = {NULL, problem, device, level, space, BSM_OK};
    for (int i = 0; i < bsm_family_count; i++) {
        e.family = bsm_families[i];
        if (bsm_family_computes(e.family, problem) && bsm_family_is_for(e.family, device)) e.family->enumerate(&e);
    }
    bsm_space_rank(space);
    return e.status;
}

// A family's first parameter is its tile.
bool bsm_are_alike(const bsm_kernel *a, const bsm_kernel *b) {
    const int slot = a->config.family->params[0]->slot;
    return a->config.family == b->config.family && a->cluster_size == b->cluster_size &&
           a->multicasts == b->multicasts && a->has_full_grid == b->has_full_grid &&
           !a->prepass.name == !b->prepass.name && strcmp(a->mainloop, b->mainloop) == 0 &&
           memcmp(a->config.values[slot], b->config.values[slot], sizeof a->config.values[slot]) == 0;
}

bool bsm_have_one_height(const bsm_kernel *a, const bsm_kernel *b) {
    const int slot = a->config.family->params[0]->slot;
    return a->config.family == b->config.family && a->config.values[slot][0] == b->config.values[slot][0];
}

bool bsm_has_new_mainloop(const bsm_kernel *kernel, const bsm_kernel *others, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(others[i].mainloop, kernel->mainloop) == 0) return false;
    return true;
}

// Keeps the best estimates, but few of any one tile and cluster size, so that one error of the model cannot fill
// the list. One of them is always of a proven family, to fall back on. The best of each other main loop
// follows, so that a loop that the model misprices is still timed. The list compiles all at once and waits for its
// slowest kernel, so such a one must be close to the best.
static void keep_shortlist(bsm_space *space) {
    const int proven = bsm_first_proven(space);
    int kept = 0, i = 0;
    for (; i < space->count && kept < SHORTLIST; i++) {
        int alike = 0;
        for (int j = 0; j < kept; j++) alike += bsm_are_alike(&space->kernels[j], &space->kernels[i]);
        const bsm_kernel *kernel = &space->kernels[i];
        const bool is_worth_its_wait =
            !kernel->compiles_slowly || kernel->estimate_us <= SLOW_COMPILE_REACH * space->kernels[0].estimate_us;
        if (alike < ALIKE_MAX && is_worth_its_wait) space->kernels[kept++] = *kernel;
    }
    if (proven >= i) space->kernels[kept - 1] = space->kernels[proven];
    for (; i < space->count; i++)
        if (bsm_has_new_mainloop(&space->kernels[i], space->kernels, kept)) space->kernels[kept++] = space->kernels[i];
    space->count = kept;
}

// A level leaves out what looks much slower than the best, or than too many others. The first digit prunes less, as
// in CUTLASS. Both limits come from one fixed list, so that no digit can push a candidate out.
static double slowest_estimate_kept(const bsm_space *source, bsm_level level) {
    const int pruning = BSM_MAX(level.schedules - 2, 0), rank = BSM_MIN(96 + 32 * pruning, source->count - 1);
    const double by_ratio = source->kernels[0].estimate_us * (USUAL_REACH + 0.02 * pruning);
    return BSM_MIN(by_ratio, source->kernels[rank].estimate_us);
}

// Adds the ranked kernels up to the first that looks slower than `slowest`.
static bsm_status add_those_within(bsm_space *space, const bsm_space *ranked, double slowest) {
    for (int i = 0; i < ranked->count && ranked->kernels[i].estimate_us <= slowest; i++)
        BSM_TRY(bsm_space_add(space, &ranked->kernels[i]));
    return BSM_OK;
}

// The many widths of a few heights of tile could fill a level, so the best of every other height joins them.
static bsm_status add_best_of_each_height(bsm_space *space, const bsm_space *ranked) {
    const bsm_kernel *kernels = ranked->kernels;
    for (int i = 0; i < ranked->count && kernels[i].estimate_us <= USUAL_REACH * kernels[0].estimate_us; i++) {
        int first = 0;
        while (!bsm_have_one_height(&kernels[first], &kernels[i])) first++;
        if (first == i) BSM_TRY(bsm_space_add(space, &kernels[i]));
    }
    return BSM_OK;
}

static bsm_status fill_space(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space) {
    BSM_TRY(enumerate(problem, device, SHORTLIST_SOURCE, space));
    if (space->count == 0 || bsm_first_proven(space) < 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "no kernel family computes %s on %s", bsm_problem_text(problem).text,
                        device->arch);
    const double slowest = slowest_estimate_kept(space, level);
    bsm_space all = {0};
    bsm_status status = BSM_OK;
    if (is_within(level, SHORTLIST_SOURCE) && is_within(SHORTLIST_SOURCE, level))
        status = add_those_within(&all, space, slowest);
    else if (!is_within(level, (bsm_level){0}))
        status = enumerate(problem, device, level, &all);
    while (all.count > 0 && all.kernels[all.count - 1].estimate_us > slowest) all.count--;
    if (status == BSM_OK && is_within(SHORTLIST_SOURCE, level)) status = add_best_of_each_height(&all, space);
    keep_shortlist(space);
    for (int i = 0; status == BSM_OK && i < all.count; i++) status = bsm_space_add(space, &all.kernels[i]);
    bsm_space_free(&all);
    bsm_space_rank(space);
    return status;
}

bsm_status bsm_space_of_level(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space) {
    const bsm_status status = fill_space(problem, device, level, space);
    if (status != BSM_OK) bsm_space_free(space);
    return status;
}

bsm_status bsm_whole_level(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space) {
    bsm_status status = fill_space(problem, device, (bsm_level){0}, space);
    if (status == BSM_OK) status = enumerate(problem, device, level, space);
    if (status != BSM_OK) bsm_space_free(space);
    return status;
}

bsm_status bsm_variations_of(const bsm_kernel *kernel, const bsm_device *device, bsm_space *space) {
    bsm_enumeration e = {kernel->config.family, &kernel->problem, device, {0}, space, BSM_OK};
    if (e.family->offer_variations) e.family->offer_variations(&e, kernel);
    if (e.status != BSM_OK) bsm_space_free(space);
    return e.status;
}

bsm_status bsm_model_choice(const bsm_problem *problem, const bsm_device *device, bsm_kernel *kernel) {
    bsm_space space = {0};
    BSM_TRY(bsm_space_of_level(problem, device, (bsm_level){0}, &space));
    *kernel = space.kernels[bsm_first_proven(&space)];
    bsm_space_free(&space);
    return BSM_OK;
}
