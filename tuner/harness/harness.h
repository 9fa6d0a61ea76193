// A GPU with a stream and the kernels of templates/harness/gemm.cu. The tuner, the tests and the benchmarks share it.
#ifndef BSM_HARNESS_H
#define BSM_HARNESS_H

#include "launcher.h"
#include "store.h"

typedef struct {
    bsm_cubin_key key;
    CUmodule module;
} bsm_known_module;

// The harness's own sources, each compiled on first use.
typedef enum { BSM_COMMON_KERNELS, BSM_CONVERSION_KERNELS, BSM_PACKING_KERNELS, BSM_OWN_MODULE_COUNT } bsm_own_module;

typedef struct {
    bsm_device device;
    CUcontext context;
    CUstream stream;
    CUmodule own_modules[BSM_OWN_MODULE_COUNT];
    bsm_known_module *modules;
    int module_count;
} bsm_harness;

// Makes the GPU's primary context current.
bsm_status bsm_harness_open(int ordinal, bsm_harness *harness);
void bsm_harness_close(bsm_harness *harness);

// Enqueue a kernel of harness.cu, or of the source that is named.
bsm_status bsm_harness_run(bsm_harness *harness, const char *name, int64_t blocks, int shared_bytes, void *args);
bsm_status bsm_harness_run_from(bsm_harness *harness, bsm_own_module module, const char *name, int64_t blocks,
                                int shared_bytes, void *args);

// Readies a kernel. Its module stays loaded, for other configs with this cubin, until the harness closes.
bsm_status bsm_harness_load(bsm_harness *harness, const bsm_kernel *kernel, const bsm_cubin *cubin,
                            bsm_launcher *launcher);

#endif
