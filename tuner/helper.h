// A process that works for the tuner: this executable, run again with one argument and a socket to its parent.
#ifndef BSM_HELPER_H
#define BSM_HELPER_H

#include "base/status.h"
#include "base/text.h"

#include <sys/types.h>

enum { BSM_HELPER_SOCKET = 3 }; // the helper's end

typedef struct {
    pid_t pid; // 0 while there is none
    int socket;
} bsm_helper;

// The helper is killed if the calling thread ends first.
bsm_status bsm_helper_start(const char *command, bsm_helper *helper);

// Lets it leave by itself, if there is one.
void bsm_helper_stop(bsm_helper *helper);

// Returns the status from waitpid. A helper that has died already keeps its own cause.
int bsm_helper_kill(bsm_helper *helper);

// Such as "died: Killed", or "exited with status 1".
bsm_line bsm_ending_text(int ending);

// main() calls this first. In a helper it does the helper's work, and exits.
void bsm_serve_if_helper(int argc, char *const *argv);

#define BSM_WORKER_COMMAND "--worker"
#define BSM_COMPILER_COMMAND "--compiler"
void bsm_worker_main(void);
void bsm_compiler_main(void);

#endif
