#include "harness.h"

#include "compiler.h"
#include "harness/args.h"
#include "search/emit.h"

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
    BSM_TRY(BSM_CU(DevicePrimaryCtxRetain, &harness->context, handle));
    BSM_TRY(BSM_CU(CtxSetCurrent, harness->context));
    return BSM_CU(StreamCreate, &harness->stream, CU_STREAM_NON_BLOCKING);
}

void bsm_harness_close(bsm_harness *harness) {
    for (int i = 0; i < harness->module_count; i++) bsm_cu.ModuleUnload(harness->modules[i].module);
    for (int i = 0; i < BSM_OWN_MODULE_COUNT; i++)
        if (harness->own_modules[i]) bsm_cu.ModuleUnload(harness->own_modules[i]);
    if (harness->stream) bsm_cu.StreamDestroy(harness->stream);
    free(harness->modules);
    *harness = (bsm_harness){0};
}

static bsm_status load_own_module(bsm_harness *harness, bsm_own_module module) {
    static const char *const templates[] = {"harness/gemm.cu", "harness/conversions.cu", "harness/packing.cu"};
    char *source = NULL;
    bsm_cubin cubin;
    BSM_TRY(bsm_emit_template(templates[module], &source));
    bsm_status status = bsm_compile(source, harness->device.arch, &cubin);
    if (status == BSM_OK) status = BSM_CU(ModuleLoadData, &harness->own_modules[module], cubin.image);
    free(cubin.image);
    free(source);
    return status;
}

bsm_status bsm_harness_run(bsm_harness *harness, const char *name, int64_t blocks, int shared_bytes, void *args) {
    return bsm_harness_run_from(harness, BSM_COMMON_KERNELS, name, blocks, shared_bytes, args);
}

bsm_status bsm_harness_run_from(bsm_harness *harness, bsm_own_module module, const char *name, int64_t blocks,
                                int shared_bytes, void *args) {
    if (!harness->own_modules[module]) BSM_TRY(load_own_module(harness, module));
    CUfunction function = NULL;
    BSM_TRY(BSM_CU(ModuleGetFunction, &function, harness->own_modules[module], name));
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
