// NVRTC in a helper process. Its parser holds a lock of the whole process for a tenth of each compile, so threads
// cannot keep more than ten cores busy, and the last of 16 that start together takes over twice as long as the first.
#ifndef BSM_COMPILER_PROCESS_H
#define BSM_COMPILER_PROCESS_H

#include "helper.h"
#include "search/family.h"
#include "store.h"

// It starts as zero, and ends with bsm_helper_stop().
typedef struct {
    bsm_helper process;
    int64_t peak_bytes; // resident, less the files that it shares with others
} bsm_compiler_process;

// Like bsm_compile_kernel(). It starts the process if there is none, and replaces one that dies.
bsm_status bsm_compile_apart(bsm_compiler_process *compiler, const bsm_kernel *kernel, bsm_cubin *cubin);

#endif
