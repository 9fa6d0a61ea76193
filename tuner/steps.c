#include "steps.h"

#include "problem/designs.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    bsm_store *store;
    const char *arch, *card;
    bsm_status status;
} timetable;

static void take_if_current(void *timing, const bsm_result *winner) {
    if (bsm_state_of(winner) == BSM_CURRENT) *(bsm_timing *)timing = bsm_stored_timing(winner);
}

// Zero unless the problem has a current winner.
static bsm_timing timing_of(timetable *times, const bsm_problem *problem) {
    bsm_timing timing = {0};
    if (times->status == BSM_OK)
        times->status =
            bsm_visit_results(times->store, BSM_WINNERS, problem, times->arch, times->card, take_if_current, &timing);
    return timing;
}

static double time_of_part(void *times, const bsm_problem *part) {
    const double time_us = timing_of(times, part).time_us;
    return time_us > 0 ? time_us : NAN;
}

bsm_status bsm_step_load(bsm_store *store, const char *arch, const char *card, const bsm_model *model, int64_t tokens,
                         bsm_step *step) {
    timetable times = {store, arch, card, BSM_OK};
    *step = (bsm_step){.kernels = calloc((size_t)model->count * BSM_LAYER_PARTS_MAX + 1, sizeof *step->kernels)};
    if (!step->kernels) return BSM_OUT_OF_MEMORY();
    bool is_whole = true;
    for (const bsm_layer *layer = model->layers; layer < model->layers + model->count; layer++) {
        if (layer->calls == 0) continue;
        bsm_problem problem;
        bsm_layer_parts parts;
        BSM_TRY(bsm_layer_problem(layer, tokens, &problem));
        problem = bsm_with_faster_design(&problem, time_of_part, &times);
        BSM_TRY(bsm_kernels_of(&problem, &parts));
        for (const bsm_layer_part *part = parts.parts; part < parts.parts + parts.count; part++) {
            bsm_step_kernel *kernel = &step->kernels[step->count++];
            *kernel = (bsm_step_kernel){layer, bsm_kernel_name(layer, part), part->problem,
                                        timing_of(&times, &part->problem)};
            is_whole &= kernel->timing.time_us > 0;
            step->time_us += bsm_time_in_step(kernel);
        }
    }
    if (!is_whole) step->time_us = 0;
    return times.status;
}
