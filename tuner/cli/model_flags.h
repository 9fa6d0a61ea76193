// The flags that go with --model: how it is deployed, and the batch sizes to take.
#ifndef BSM_MODEL_FLAGS_H
#define BSM_MODEL_FLAGS_H

#include "flags.h"
#include "model/model.h"
#include "problem_list.h"

// Reads a list such as 1,24,64..4096. NULL gives the usual one, which ascends.
bsm_status bsm_parse_batches(const char *text, bsm_batches *batches);

// A zeroed one has no layers.
typedef struct {
    int tp, dp, ep;
    const char *tokens_text, *architecture; // NULL if not given
    bsm_model model;
    bsm_batches batches;
} bsm_model_flags;

void bsm_add_model_flags(bsm_flags *flags, bsm_model_flags *given);

// Reads the model into `given`, notes its warnings on standard error, and lists each layer at each batch size.
bsm_status bsm_read_model_problems(const char *path, const bsm_draft *defaults, bsm_model_flags *given,
                                   bsm_problem_list *list);

// Fails if any of these flags was given without a model.
bsm_status bsm_check_model_flags(const bsm_model_flags *given);

#endif
