#include "step_summary.h"

#include "lookup.h"
#include "steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The cost model's choice, and its time if that can be compared with the winner's.
typedef struct {
    bsm_line config;
    bsm_timing winner;
    double time_us;
} untuned_kernel;

static void take_time(void *context, const bsm_result *result) {
    untuned_kernel *untuned = context;
    if (strcmp(result->config, untuned->config.text) != 0 || bsm_state_of(result) != BSM_CURRENT) return;
    if (bsm_are_comparable(bsm_stored_timing(result), untuned->winner)) untuned->time_us = result->time_us;
}

static bsm_status list_step(bsm_store *store, const bsm_device *device, const bsm_step *step, bsm_table *table) {
    const bsm_step_kernel *longest = step->kernels;
    double untuned_us = 0, memory_us = 0;
    for (const bsm_step_kernel *kernel = step->kernels; kernel < step->kernels + step->count; kernel++) {
        bsm_kernel choice;
        BSM_TRY(bsm_model_choice(&kernel->problem, device, &choice));
        untuned_kernel untuned = {bsm_config_text(&choice.config), kernel->timing, NAN};
        BSM_TRY(bsm_visit_results(store, BSM_MEASUREMENTS, &kernel->problem, device->arch, device->card, take_time,
                                  &untuned));
        untuned_us += kernel->layer->calls * untuned.time_us;
        if (!bsm_is_conversion(&kernel->problem))
            memory_us += kernel->layer->calls * bsm_problem_bytes(&kernel->problem) / device->memory_bytes_per_us;
        if (bsm_time_in_step(kernel) > bsm_time_in_step(longest)) longest = kernel;
    }
    bsm_table_number(table, step->time_us / 1e3, 3);
    bsm_table_number(table, untuned_us / step->time_us, 2);
    bsm_table_number(table, 100 * memory_us / step->time_us, 0);
    bsm_table_text(table, longest->name.text);
    bsm_table_number(table, 100 * bsm_time_in_step(longest) / step->time_us, 0);
    return BSM_OK;
}

bsm_status bsm_show_steps(const char *cache, const bsm_device *device, const bsm_model_flags *given) {
    static const char *const columns[] = {"tokens", "step_ms", "gain", "memory_%", "longest", "longest_%", NULL};
    if (given->model.count == 0 || !device->card[0]) return BSM_OK;
    bsm_store *store = NULL;
    bsm_table table = {.columns = columns};
    bsm_status status = bsm_store_status(bsm_store_open(cache, false, &store));
    for (int i = 0; status == BSM_OK && i < given->batches.count; i++) {
        bsm_step step;
        status = bsm_step_load(store, device->arch, device->card, &given->model, given->batches.tokens[i], &step);
        if (status == BSM_OK && step.time_us > 0) {
            bsm_table_integer(&table, given->batches.tokens[i]);
            status = list_step(store, device, &step, &table);
        }
        free(step.kernels);
    }
    bsm_store_close(store);
    if (status == BSM_OK && table.count > 0) {
        fflush(stdout);
        bsm_note("the sum of these layers' times for one step, on the %s:", device->card);
        status = bsm_table_write(&table, BSM_AS_TABLE, stderr);
    }
    bsm_table_free(&table);
    return status;
}
