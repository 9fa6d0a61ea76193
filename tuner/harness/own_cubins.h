// The cubins of templates/harness/. Each is compiled on first use, unless a thread has compiled it ahead.
#ifndef BSM_OWN_CUBINS_H
#define BSM_OWN_CUBINS_H

#include "compiler.h"

enum { BSM_OWN_KERNEL_COUNT = 18 };

typedef struct bsm_own_cubins bsm_own_cubins;

// The kernel's number, below BSM_OWN_KERNEL_COUNT, or -1 if the harness has none of this name.
int bsm_own_kernel_named(const char *name);

// `arch` must outlive the cubins.
bsm_status bsm_own_cubins_open(const char *arch, bsm_own_cubins **cubins);

// Waits for the one that is being compiled ahead, if any.
void bsm_own_cubins_close(bsm_own_cubins *cubins);

// Starts to compile them all in the background. Further calls do nothing.
void bsm_own_cubins_compile_ahead(bsm_own_cubins *cubins);

// The cubin lives until they are closed.
bsm_status bsm_own_cubin(bsm_own_cubins *cubins, int kernel, const bsm_cubin **cubin);

#endif
