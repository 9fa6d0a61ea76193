// The Lua sweeps of suites/, serving/ and shapes/. The build embeds them, so the program runs from anywhere.
#ifndef BSM_SCRIPTS_H
#define BSM_SCRIPTS_H

#include "problem_list.h"

// The names in one folder, joined by commas.
bsm_line bsm_builtin_sweep_names(const char *folder);

bool bsm_has_builtin_sweep(const char *folder, const char *name);

// Adds the problems of FOLDER/NAME.lua to the list.
bsm_status bsm_read_builtin_sweep(const char *folder, const char *name, const bsm_draft *defaults,
                                  bsm_problem_list *list);

#endif
