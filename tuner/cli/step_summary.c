#include "step_summary.h"

#include "stored.h"

#include <math.h>
#include <string.h>

static bsm_status find_untuned_time(bsm_store *store, const bsm_device *device, const bsm_problem *problem,
                                    bsm_timing winner, double *time_us) {
    const bsm_line key = bsm_problem_key(problem);
    const bsm_result_filter place = {key.text, problem->m, device->arch, device->card};
    bsm_space shortlist = {0};
    bsm_results measured = {0};
    bsm_status status = bsm_space_of_level(problem, device, (bsm_level){0}, &shortlist);
    if (status == BSM_OK) status = bsm_results_load(store, BSM_MEASUREMENTS, place, &measured);
    const int choice = bsm_first_proven(&shortlist);
    *time_us = NAN;
    for (size_t i = 0; i < measured.count && choice >= 0 && choice < shortlist.count; i++) {
        const bsm_result *result = &measured.all[i];
        if (strcmp(result->config, bsm_config_text(&shortlist.kernels[choice].config).text) != 0) continue;
        if (bsm_state_of(result) == BSM_CURRENT && bsm_are_comparable(bsm_stored_timing(result), winner))
            *time_us = result->time_us;
    }
    bsm_space_free(&shortlist);
    bsm_results_free(&measured);
    return status;
}

static void add_kernel(bsm_step *step, const bsm_layer *layer, const bsm_layer_part *part, double tuned_us,
                       double untuned_us, double memory_us) {
    step->kernels++;
    if (layer->calls == 0) return;
    step->tuned_us += layer->calls * tuned_us;
    step->untuned_us += layer->calls * untuned_us;
    step->memory_us += layer->calls * memory_us;
    if (layer->calls * tuned_us <= step->longest_us) return;
    step->longest_us = layer->calls * tuned_us;
    step->longest_kernel = bsm_kernel_name(layer, part);
}

bsm_status bsm_add_to_steps(bsm_step_summary *summary, const bsm_device_worker *worker, const bsm_problem *problem,
                            bsm_timing winner) {
    const bsm_model_flags *given = worker->request->model_flags;
    const bsm_device *device = bsm_tuner_device(worker->tuner);
    if (!summary->device.card[0]) summary->device = *device;
    if (given->model.count == 0 || winner.time_us <= 0 || strcmp(summary->device.card, device->card) != 0)
        return BSM_OK;

    double untuned_us = NAN;
    BSM_TRY(find_untuned_time(worker->store, device, problem, winner, &untuned_us));
    const double memory_us = bsm_is_conversion(problem) ? 0 : bsm_problem_bytes(problem) / device->memory_bytes_per_us;
    for (const bsm_layer *layer = given->model.layers; layer < given->model.layers + given->model.count; layer++) {
        const int part = bsm_part_in_layer(layer, problem);
        for (int i = 0; i < given->batches.count && part >= 0; i++) {
            bsm_layer_parts kernels;
            BSM_TRY(bsm_layer_kernels(layer, given->batches.tokens[i], &kernels));
            if (kernels.parts[part].problem.m == problem->m)
                add_kernel(&summary->steps[i], layer, &kernels.parts[part], winner.time_us, untuned_us, memory_us);
        }
    }
    return BSM_OK;
}

bsm_status bsm_show_steps(const bsm_step_summary *summary, const bsm_model_flags *given) {
    static const char *const columns[] = {"tokens", "step_ms", "gain", "memory_%", "longest", "longest_%", NULL};
    int wanted = 0;
    for (const bsm_layer *layer = given->model.layers; layer < given->model.layers + given->model.count; layer++) {
        bsm_layer_parts kernels;
        BSM_TRY(bsm_layer_kernels(layer, 1, &kernels));
        wanted += kernels.count;
    }
    bsm_table table = {.columns = columns};
    for (int i = 0; i < given->batches.count; i++) {
        const bsm_step *step = &summary->steps[i];
        if (step->kernels < wanted) continue;
        bsm_table_integer(&table, given->batches.tokens[i]);
        bsm_table_number(&table, step->tuned_us / 1e3, 3);
        bsm_table_number(&table, step->untuned_us / step->tuned_us, 2);
        bsm_table_number(&table, 100 * step->memory_us / step->tuned_us, 0);
        bsm_table_text(&table, step->longest_kernel.text);
        bsm_table_number(&table, 100 * step->longest_us / step->tuned_us, 0);
    }
    if (table.count == 0) return BSM_OK;
    fflush(stdout);
    bsm_note("the sum of these layers' times for one step, on the %s:", summary->device.card);
    const bsm_status status = bsm_table_write(&table, BSM_AS_TABLE, stderr);
    bsm_table_free(&table);
    return status;
}
