// What a model's winners add up to: the time of all its layers for one step, at each batch size.
#ifndef BSM_STEP_SUMMARY_H
#define BSM_STEP_SUMMARY_H

#include "model_flags.h"
#include "search/device.h"

// Writes the steps of which every layer was timed on this card, if there are any, beside the notes.
bsm_status bsm_show_steps(const char *cache, const bsm_device *device, const bsm_model_flags *given);

#endif
