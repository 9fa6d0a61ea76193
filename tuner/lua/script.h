// Lua scripts that describe a search space or a sweep. docs/lua.md is their manual.
// Each run happens in a short-lived child process, which uses neither CUDA nor SQLite.
#ifndef BSM_SCRIPT_H
#define BSM_SCRIPT_H

#include "problem_list.h"
#include "search/space.h"

typedef struct {
    const char *name; // for messages
    char *text;
    size_t length;
    double seconds_max; // of processor time, for each run
    int megabytes_max;
} bsm_script;

// One that is built in, with the usual limits. It must not be freed.
bsm_script bsm_script_of_text(const char *name, const char *text);

// Reads a file and sets the usual limits. `path` must outlive the script.
bsm_status bsm_script_load(const char *path, bsm_script *script);
void bsm_script_free(bsm_script *script);

// The configs that a script returned and bsm_resolve refused.
typedef struct {
    int count;
    char first[BSM_MESSAGE_MAX]; // the first of them, with the reason
} bsm_refusals;

// Fills an empty space, and ranks it. A fault in the script is BSM_ERROR_ARGUMENT, with the file and the line;
// a script that leaves no valid config for this problem is BSM_ERROR_UNSUPPORTED.
bsm_status bsm_script_space(const bsm_script *script, const bsm_problem *problem, const bsm_device *device,
                            bsm_space *space, bsm_refusals *refusals);

// Adds a sweep's problems to the list. `defaults`, which may be NULL, gives the fields that a table leaves out.
bsm_status bsm_script_sweep(const bsm_script *script, const bsm_draft *defaults, bsm_problem_list *list);

#endif
