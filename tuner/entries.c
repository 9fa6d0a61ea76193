#include "entries.h"

#include "compiler.h"
#include "driver.h"
#include "key_memo.h"
#include "stored.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bsm_status add_entry(bsm_entries *entries, const bsm_kernel *kernel) {
    bsm_entry *entry = &entries->all[entries->count++];
    *entry = (bsm_entry){.kernel = *kernel, .config = bsm_config_text(&kernel->config)};
    return bsm_memoized_key(kernel, &entry->key);
}

static bsm_entry *find_entry(const bsm_entries *entries, const char *config) {
    for (int i = 0; i < entries->count; i++)
        if (strcmp(entries->all[i].config.text, config) == 0) return &entries->all[i];
    return NULL;
}

// Such as "nvrtc 13.0, driver 13.0". Compiling for a bare architecture involves no driver.
static bsm_line toolchain_of(const bsm_entries *entries) {
    bsm_compiler_info compiler;
    bsm_line toolchain = {"no nvrtc"};
    if (bsm_compiler_load(&compiler) == BSM_OK) toolchain = bsm_line_of("nvrtc %d.%d", compiler.major, compiler.minor);
    const int driver = *entries->device->card ? bsm_driver_version() : 0;
    if (driver) bsm_line_add(&toolchain, ", driver %d.%d", driver / 1000, driver % 1000 / 10);
    return toolchain;
}

static bsm_status visit(bsm_entries *entries, bsm_result_table table, bsm_result_visitor *visitor) {
    const bsm_device *device = entries->device;
    return bsm_visit_results(entries->store, table, &entries->problem, device->arch, device->card, visitor, entries);
}

// NULL if this version, problem or card refuses the config.
static bsm_entry *find_or_add(bsm_entries *entries, const char *config_text) {
    bsm_config config;
    bsm_kernel kernel;
    if (bsm_config_parse(config_text, &config) != BSM_OK ||
        bsm_resolve(&entries->problem, entries->device, &config, &kernel) != BSM_OK)
        return NULL;
    bsm_entry *entry = find_entry(entries, bsm_config_text(&kernel.config).text);
    if (entry) return entry;
    entry = &entries->all[entries->count];
    if (add_entry(entries, &kernel) != BSM_OK) entry->state = BSM_FAILED;
    return entry;
}

static void take_incumbent(void *context, const bsm_result *winner) {
    bsm_entries *entries = context;
    if (entries->incumbent || !(entries->incumbent = find_or_add(entries, winner->config))) return;
    entries->incumbent_timing = bsm_stored_timing(winner);
    if (strcmp(entries->incumbent->key.text, winner->cubin_key) == 0) entries->incumbent_recorded = winner->recorded;
}

bsm_status bsm_entries_create(bsm_store *store, const bsm_device *device, const bsm_space *space,
                              bsm_entries *entries) {
    *entries =
        (bsm_entries){.store = store, .device = device, .problem = space->kernels[0].problem, .listed = space->count};
    entries->all = calloc((size_t)space->count + BSM_SEEDS_MAX + BSM_VARIATIONS_MAX, sizeof *entries->all);
    if (!entries->all) return BSM_OUT_OF_MEMORY();
    for (int i = 0; i < space->count; i++) BSM_TRY(add_entry(entries, &space->kernels[i]));
    return *device->card ? visit(entries, BSM_WINNERS, take_incumbent) : BSM_OK;
}

typedef struct {
    int64_t m;
    bsm_line below, above;
} neighbourhood;

// Winners come in the order of M.
static void take_neighbour(void *context, const bsm_result *winner) {
    neighbourhood *around = context;
    if (winner->m == around->m || around->above.text[0]) return;
    bsm_line *config = winner->m < around->m ? &around->below : &around->above;
    snprintf(config->text, sizeof config->text, "%s", winner->config);
}

bsm_status bsm_entries_add_neighbours(bsm_entries *entries) {
    const bsm_line key = bsm_problem_key(&entries->problem);
    const bsm_result_filter layer = {key.text, -1, entries->device->arch, entries->device->card};
    neighbourhood around = {.m = entries->problem.m};
    BSM_TRY(bsm_store_status(!entries->store ||
                             bsm_store_visit(entries->store, BSM_WINNERS, layer, take_neighbour, &around)));
    bsm_entry *below = find_or_add(entries, around.below.text), *above = find_or_add(entries, around.above.text);
    if (below) below->is_neighbour = true;
    if (above) above->is_neighbour = true;
    return BSM_OK;
}

static bsm_status add_variation(bsm_entries *entries, const bsm_entry *leader, const bsm_kernel *kernel) {
    bsm_cubin_key key;
    BSM_TRY(bsm_memoized_key(kernel, &key));
    if (strcmp(key.text, leader->key.text) != 0 || find_entry(entries, bsm_config_text(&kernel->config).text))
        return BSM_OK;
    BSM_TRY(add_entry(entries, kernel));
    entries->all[entries->count - 1].varies = leader;
    return BSM_OK;
}

bsm_status bsm_entries_add_variations(bsm_entries *entries, const bsm_entry *leader) {
    bsm_space variations = {0};
    bsm_status status = bsm_variations_of(&leader->kernel, entries->device, &variations);
    for (int i = 0; status == BSM_OK && i < variations.count && i < BSM_VARIATIONS_MAX; i++)
        status = add_variation(entries, leader, &variations.kernels[i]);
    bsm_space_free(&variations);
    return status;
}

static bsm_entry *entry_with_source_of(const bsm_entries *entries, const bsm_result *result) {
    bsm_entry *entry = find_entry(entries, result->config);
    return entry && strcmp(entry->key.text, result->cubin_key) == 0 ? entry : NULL;
}

static void take_failure(void *context, const bsm_result *failure) {
    bsm_entry *entry = entry_with_source_of(context, failure);
    const bsm_blame blame = bsm_blame_for(failure);
    if (!entry || blame == BSM_BLAME_NOTHING) return;
    if (blame == BSM_BLAME_TOOLCHAIN && strcmp(failure->toolchain, toolchain_of(context).text) != 0) return;
    entry->state = BSM_FAILED;
    entry->blame = blame;
    entry->recorded = failure->recorded;
}

static void take_measurement(void *context, const bsm_result *measurement) {
    const bsm_entries *entries = context;
    bsm_entry *entry = entry_with_source_of(entries, measurement);
    if (!entry || measurement->method != entries->method) return;
    entry->state = BSM_PASSED;
    entry->timing = bsm_stored_timing(measurement);
    entry->rank_us = measurement->time_us;
    entry->recorded = measurement->recorded;
}

bsm_status bsm_entries_resume(bsm_entries *entries) {
    BSM_TRY(visit(entries, BSM_FAILURES, take_failure));
    return visit(entries, BSM_MEASUREMENTS, take_measurement);
}

bool bsm_entries_are_settled(const bsm_entries *entries) {
    if (!entries->incumbent || entries->incumbent->state != BSM_PASSED) return false;
    if (entries->incumbent_timing.method != entries->method) return false;
    for (const bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++)
        if (entry->state == BSM_PASSED && (!entry->recorded || entry->recorded > entries->incumbent_recorded))
            return false;
    return true;
}

// ---- Recording

static bsm_status record(const bsm_entries *entries, bsm_result_table table, const bsm_entry *entry,
                         bsm_result result) {
    if (!entries->store) return BSM_OK;
    const bsm_line key = bsm_problem_key(&entries->problem);
    result.problem = key.text;
    result.m = entries->problem.m;
    result.arch = entries->device->arch;
    result.card = entries->device->card;
    result.config = entry->config.text;
    result.cubin_key = entry->key.text;
    // A winner that has turned out wrong must not be served for another moment.
    if (table == BSM_FAILURES && entry == entries->incumbent && entry->blame == BSM_BLAME_KERNEL)
        BSM_TRY(bsm_store_status(bsm_store_drop_winner(entries->store, &result)));
    return bsm_store_status(bsm_store_put(entries->store, table, &result));
}

static bsm_status record_time(const bsm_entries *entries, bsm_result_table table, const bsm_entry *entry) {
    const bsm_timing *t = &entry->timing;
    return record(
        entries, table, entry,
        (bsm_result){.time_us = t->time_us, .spread_us = t->spread_us, .rounds = t->rounds, .method = t->method});
}

bsm_status bsm_record_winner(const bsm_entries *entries, const bsm_entry *entry, const bsm_cubin *cubin) {
    if (!entries->store) return BSM_OK;
    bsm_cubin stored;
    BSM_TRY(bsm_store_status(bsm_store_get_cubin(entries->store, entry->key.text, &stored)));
    const bool is_missing = !stored.image;
    free(stored.image);
    if (is_missing) BSM_TRY(bsm_store_status(bsm_store_put_cubin(entries->store, cubin)));
    return record_time(entries, BSM_WINNERS, entry);
}

bsm_status bsm_record_measurements(const bsm_entries *entries, bsm_entry *const *members, int count) {
    if (!entries->store) return BSM_OK;
    BSM_TRY(bsm_store_status(bsm_store_begin(entries->store)));
    for (int i = 0; i < count; i++)
        if (members[i]->state == BSM_PASSED) BSM_TRY(record_time(entries, BSM_MEASUREMENTS, members[i]));
    return bsm_store_status(bsm_store_commit(entries->store));
}

bsm_status bsm_record_failure(const bsm_entries *entries, bsm_entry *entry, const char *stage, const char *reason) {
    const bsm_line toolchain = toolchain_of(entries);
    bsm_result failure = {.stage = stage, .reason = reason, .toolchain = toolchain.text};
    if (bsm_blame_for(&failure) == BSM_BLAME_NOTHING) failure.repeats = 1; // as bsm_worker_ask() has seen
    entry->state = BSM_FAILED;
    entry->blame = bsm_blame_for(&failure);
    entry->recorded = 0;
    return record(entries, BSM_FAILURES, entry, failure);
}
