// The flags that name candidates: --level, --space or --config, and --search.
#ifndef BSM_CANDIDATES_H
#define BSM_CANDIDATES_H

#include "flags.h"
#include "lua/script.h"
#include "tune.h"

typedef enum {
    BSM_SEARCH_USUAL, // pruned, unless the candidates are named
    BSM_SEARCH_NONE,  // the cost model's choice
    BSM_SEARCH_PRUNED,
    BSM_SEARCH_FULL,
    BSM_SEARCH_EXHAUSTIVE, // of a level, also what the cost model leaves out
} bsm_search;

typedef struct {
    const char *level_text, *script_path; // NULL if not given
    bsm_flag_values configs;
    bsm_search search;
    bsm_level level;
    bsm_script script;
    bool are_for_model; // whose conversions the user never named, so named candidates may be for its GEMMs alone
} bsm_candidates;

// Initialises `candidates`, which bsm_flags_parse then fills.
void bsm_add_candidate_flags(bsm_flags *flags, bsm_candidates *candidates);
void bsm_candidates_free(bsm_candidates *candidates);

// Checks what was given and loads the script. Call it once, after parsing.
bsm_status bsm_candidates_open(bsm_candidates *candidates);

// Fills an empty space with one problem's candidates, ranked, and notes on standard error how many of a script's were
// refused. It fails if there are none. The caller frees the space either way.
bsm_status bsm_candidates_for(const bsm_candidates *candidates, const bsm_problem *problem, const bsm_device *device,
                              bsm_space *space);

// What to ask of the tuner for one problem. Its space lies here, so it must not be copied.
typedef struct {
    bsm_assignment assignment;
    bsm_space space;
} bsm_errand;

// `outlook` is NULL, or has the problems that are likely to follow. The caller frees the errand either way.
bsm_status bsm_errand_for(const bsm_candidates *candidates, const bsm_problem *problem, bsm_outlook *outlook,
                          const bsm_device *device, bsm_errand *errand);
void bsm_errand_free(bsm_errand *errand);

// Describes every family and its parameters.
void bsm_families_help(const bsm_device *device, FILE *out);

#endif
