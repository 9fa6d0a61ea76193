// One step of a model, as the vLLM plug-in runs it: its kernels, with the times that a cache holds for them.
#ifndef BSM_STEPS_H
#define BSM_STEPS_H

#include "model/model.h"
#include "stored.h"

typedef struct {
    const bsm_layer *layer;
    bsm_line name;
    bsm_problem problem;
    bsm_timing timing; // of one call
} bsm_step_kernel;

typedef struct {
    bsm_step_kernel *kernels; // from malloc; the caller frees them either way
    int count;
    double time_us; // of all their calls; 0 unless each has a current time on this card
} bsm_step;

bsm_status bsm_step_load(bsm_store *store, const char *arch, const char *card, const bsm_model *model, int64_t tokens,
                         bsm_step *step);

static inline double bsm_time_in_step(const bsm_step_kernel *kernel) {
    return kernel->layer->calls * kernel->timing.time_us;
}

#endif
