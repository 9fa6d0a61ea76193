// The measurements that the cost model is fitted to, and their text form: a line for each problem, followed by a line
// for each config, which starts with a tab and its time in microseconds.
#ifndef BSM_FIT_SAMPLES_H
#define BSM_FIT_SAMPLES_H

#include "search/family.h"

#include <stdio.h>

typedef struct {
    bsm_kernel kernel;
    double time_us;
    double best_us;   // of its problem
    bool is_first;    // of its problem, whose samples lie together
    bool is_held_out; // from the fit, with every problem of the same N and K
} bsm_sample;

typedef struct {
    bsm_device device;
    bsm_sample *all;
    int count;
} bsm_samples;

// Passes over configs that this version refuses. The caller frees `all`.
bsm_status bsm_read_samples(const char *path, bsm_samples *samples);

// Writes a cache's current measurements of Hopper's GEMMs on the usual card.
bsm_status bsm_write_samples(const char *cache, FILE *text);

#endif
