// A GPU with a stream and the kernels of templates/harness/. The tuner, the tests and the benchmarks share it.
#ifndef BSM_HARNESS_H
#define BSM_HARNESS_H

#include "launcher.h"
#include "own_cubins.h"
#include "store.h"

typedef struct {
    bsm_cubin_key key;
    CUmodule module;
} bsm_known_module;

// One of templates/harness/, loaded on first use.
typedef struct {
    CUmodule module;
    CUfunction function;
} bsm_own_kernel;

typedef struct {
    bsm_device device;
    CUcontext context;
    CUstream stream;
    bsm_own_cubins *own_cubins;
    bsm_own_kernel own_kernels[BSM_OWN_KERNEL_COUNT];
    bsm_known_module *modules;
    int module_count;
} bsm_harness;

// Makes the GPU's primary context current.
bsm_status bsm_harness_open(int ordinal, bsm_harness *harness);
void bsm_harness_close(bsm_harness *harness);

// Enqueues one of the harness's own kernels.
bsm_status bsm_harness_run(bsm_harness *harness, const char *name, int64_t blocks, int shared_bytes, void *args);

// Readies a kernel. Its module stays loaded, for other configs with this cubin, until the harness closes.
bsm_status bsm_harness_load(bsm_harness *harness, const bsm_kernel *kernel, const bsm_cubin *cubin,
                            bsm_launcher *launcher);

#endif
