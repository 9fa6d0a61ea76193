// The flags that name problems: --shape, --problem, --shapes, --sweep and --model, and one for each other field.
#ifndef BSM_PROBLEM_FLAGS_H
#define BSM_PROBLEM_FLAGS_H

#include "model_flags.h"

typedef struct {
    bsm_draft defaults;      // --op, --dtype and the options
    const char *default_set; // the name of one of those that was given, or NULL
    bsm_flag_values sources;
    bsm_model_flags model_flags;
} bsm_problem_flags;

// Initialises `given`, which bsm_flags_parse then fills.
void bsm_add_problem_flags(bsm_flags *flags, bsm_problem_flags *given);
// The same for a zeroed `given`, with --model as the only source.
void bsm_add_model_and_field_flags(bsm_flags *flags, bsm_problem_flags *given);
void bsm_problem_flags_free(bsm_problem_flags *given);

// Adds the problems of every source to the list, in order. It is an error if there is no source.
bsm_status bsm_read_problems(bsm_problem_flags *given, bsm_problem_list *list);

#endif
