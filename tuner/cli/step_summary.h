// What a model's winners add up to: the time of all its layers for one step, at each batch size.
#ifndef BSM_STEP_SUMMARY_H
#define BSM_STEP_SUMMARY_H

#include "device_workers.h"

typedef struct {
    int kernels;       // that have been added
    double tuned_us;   // the winners'
    double untuned_us; // the cost model's choices'; NaN if one of them was not timed
    double memory_us;  // to move the GEMMs' operands once at the card's peak
    double longest_us;
    bsm_line longest_kernel;
} bsm_step;

// A zeroed one is empty. With several kinds of card, it is of the first that reports.
typedef struct {
    bsm_device device;
    bsm_step steps[BSM_BATCHES_MAX];
} bsm_step_summary;

// Adds a winner to each step that runs it.
bsm_status bsm_add_to_steps(bsm_step_summary *summary, const bsm_device_worker *worker, const bsm_problem *problem,
                            bsm_timing winner);

// Writes the steps of which every layer was timed, if there are any, beside the notes.
bsm_status bsm_show_steps(const bsm_step_summary *summary, const bsm_model_flags *given);

#endif
