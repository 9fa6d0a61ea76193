#include "harness.h"

#include "harness/args.h"

#include <stdlib.h>
#include <string.h>

bsm_status bsm_harness_open(int ordinal, bsm_harness *harness) {
    *harness = (bsm_harness){0};
    BSM_TRY(bsm_driver_load());
    int count = 0;
    BSM_TRY(BSM_CU(DeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count)
        return BSM_FAIL(BSM_ERROR_NO_DRIVER, "there is no GPU %d: this machine shows %d", ordinal, count);
    CUdevice handle = 0;
    BSM_TRY(BSM_CU(DeviceGet, &handle, ordinal));
    BSM_TRY(bsm_describe_device(handle, &harness->device));
    BSM_TRY(bsm_own_cubins_open(harness->device.arch, &harness->own_cubins));
    BSM_TRY(BSM_CU(DevicePrimaryCtxRetain, &harness->context, handle));
    BSM_TRY(BSM_CU(CtxSetCurrent, harness->context));
    return BSM_CU(StreamCreate, &harness->stream, CU_STREAM_NON_BLOCKING);
}

void bsm_harness_close(bsm_harness *harness) {
    for (int i = 0; i < harness->module_count; i++) bsm_cu.ModuleUnload(harness->modules[i].module);
    for (int i = 0; i < BSM_OWN_KERNEL_COUNT; i++)
        if (harness->own_kernels[i].module) bsm_cu.ModuleUnload(harness->own_kernels[i].module);
    if (harness->stream) bsm_cu.StreamDestroy(harness->stream);
    bsm_own_cubins_close(harness->own_cubins);
    free(harness->modules);
    *harness = (bsm_harness){0};
}

static bsm_status find_own_kernel(bsm_harness *harness, const char *name, CUfunction *function) {
    const int kernel = bsm_own_kernel_named(name);
    if (kernel < 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the harness has no kernel '%s'", name);
    bsm_own_kernel *own = &harness->own_kernels[kernel];
    if (!own->function) {
        const bsm_cubin *cubin = NULL;
        BSM_TRY(bsm_own_cubin(harness->own_cubins, kernel, &cubin));
        BSM_TRY(BSM_CU(ModuleLoadData, &own->module, cubin->image));
        BSM_TRY(BSM_CU(ModuleGetFunction, &own->function, own->module, "harness"));
    }
    *function = own->function;
    return BSM_OK;
}

bsm_status bsm_harness_run(bsm_harness *harness, const char *name, int64_t blocks, int shared_bytes, void *args) {
    CUfunction function = NULL;
    BSM_TRY(find_own_kernel(harness, name, &function));
    const CUlaunchConfig config = {.gridDimX = (unsigned)blocks,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = BSM_HARNESS_THREADS,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = (unsigned)shared_bytes,
                                   .hStream = harness->stream};
    return BSM_CU(LaunchKernelEx, &config, function, &args, NULL);
}

bsm_status bsm_harness_load(bsm_harness *harness, const bsm_kernel *kernel, const bsm_cubin *cubin,
                            bsm_launcher *launcher) {
    int index = 0;
    while (index < harness->module_count && strcmp(harness->modules[index].key.text, cubin->key.text) != 0) index++;
    if (index == harness->module_count) {
        bsm_known_module *modules = realloc(harness->modules, (size_t)(index + 1) * sizeof *modules);
        if (!modules) return BSM_OUT_OF_MEMORY();
        harness->modules = modules;
        modules[index].key = cubin->key;
        BSM_TRY(BSM_CU(ModuleLoadData, &modules[index].module, cubin->image));
        harness->module_count++;
    }
    return bsm_launcher_init(launcher, kernel, harness->modules[index].module, &harness->device);
}
