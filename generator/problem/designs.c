#include "problem/designs.h"

#include <math.h>

// Where the tokens make more than a quarter as many choices as there are experts, too many name the same one.
enum { EXPERTS_PER_CHOICE = 4 };

// A part that was timed alone starts so much sooner behind another of ours, as measured on an H100.
static const double OVERLAP_US = 1.1;

bool bsm_unsorted_rival_of(const bsm_problem *layer, bsm_problem *rival) {
    const int64_t experts = layer->experts ? layer->experts : layer->groups;
    if (layer->op != BSM_OP_MOE || layer->design || layer->m == 0 || layer->m > BSM_UNSORTED_TOKENS_MAX) return false;
    if (layer->m > 1 && layer->m * layer->top_k * EXPERTS_PER_CHOICE > experts) return false;
    *rival = *layer;
    rival->design = BSM_DESIGN_UNSORTED;
    return bsm_problem_finish(rival) == BSM_OK;
}

static double time_of_layer(const bsm_problem *layer, bsm_part_timer *time_of, void *context) {
    bsm_layer_parts parts;
    if (bsm_parts_of_layer(layer, &parts) != BSM_OK) return NAN;
    double time_us = OVERLAP_US;
    for (int i = parts.count - 1; i >= 0 && !isnan(time_us); i--)
        time_us += time_of(context, &parts.parts[i].problem) - OVERLAP_US;
    return time_us;
}

bsm_problem bsm_with_faster_design(const bsm_problem *layer, bsm_part_timer *time_of, void *context) {
    bsm_problem rival;
    const double rival_us = bsm_unsorted_rival_of(layer, &rival) ? time_of_layer(&rival, time_of, context) : NAN;
    return !isnan(rival_us) && rival_us < time_of_layer(layer, time_of, context) ? rival : *layer;
}
