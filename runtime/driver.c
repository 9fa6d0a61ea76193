#include "driver.h"

#include "base/numbers.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

bsm_driver bsm_cu;

static bsm_status load_status;
static char load_message[BSM_MESSAGE_MAX];
static _Thread_local CUresult last_failure;

bsm_status bsm_driver_status(CUresult result, const char *function) {
    if (result == CUDA_SUCCESS) return BSM_OK;
    last_failure = result;
    const char *name = NULL;
    bsm_cu.GetErrorName(result, &name);
    return BSM_FAIL(BSM_ERROR_CUDA, "%s failed with %s (%d)", function, name ? name : "an unknown error", (int)result);
}

bool bsm_driver_refused_kernel(void) {
    static const CUresult refusals[] = {
        CUDA_ERROR_INVALID_IMAGE,
        CUDA_ERROR_INVALID_SOURCE,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_INVALID_PTX,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
        CUDA_ERROR_NOT_FOUND,
        CUDA_ERROR_NOT_SUPPORTED,
        CUDA_ERROR_INVALID_VALUE,
        CUDA_ERROR_INVALID_CLUSTER_SIZE,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    };
    for (int i = 0; i < BSM_COUNT(refusals); i++)
        if (last_failure == refusals[i]) return true;
    return false;
}

static bsm_status find_functions(void *library) {
    static const struct {
        const char *name;
        int version;
        size_t offset;
    } functions[] = {
#define DESCRIBE(name, version) {"cu" #name, version, offsetof(bsm_driver, name)},
        BSM_DRIVER_FUNCTIONS(DESCRIBE)
#undef DESCRIBE
    };
    const PFN_cuGetProcAddress_v12000 find = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    for (int i = 0; i < BSM_COUNT(functions); i++) {
        void *address = NULL;
        if (find) find(functions[i].name, &address, functions[i].version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
        if (!address)
            return BSM_FAIL(BSM_ERROR_NO_DRIVER, "the NVIDIA driver lacks %s; upgrade it to release 525 or later",
                            functions[i].name);
        memcpy((char *)&bsm_cu + functions[i].offset, &address, sizeof address);
    }
    void *green = NULL;
    if (find("cuStreamGetGreenCtx", &green, 12040, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) == CUDA_SUCCESS)
        memcpy(&bsm_cu.StreamGetGreenCtx, &green, sizeof green);
    return BSM_OK;
}

static void *open_library(void) { return dlopen("libcuda.so.1", RTLD_NOW); }

int bsm_driver_version(void) {
    void *library = open_library();
    const PFN_cuDriverGetVersion_v2020 ask =
        library ? (PFN_cuDriverGetVersion_v2020)dlsym(library, "cuDriverGetVersion") : NULL;
    int version = 0;
    return ask && ask(&version) == CUDA_SUCCESS ? version : 0;
}

static bsm_status load(void) {
    void *library = open_library();
    if (!library)
        return BSM_FAIL(BSM_ERROR_NO_DRIVER,
                        "no CUDA driver (%s); install NVIDIA's driver, or give the container access to the GPU",
                        dlerror());
    BSM_TRY(find_functions(library));
    if (BSM_CU(Init, 0) == BSM_OK) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_NO_DRIVER, "no usable GPU (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES",
                    bsm_last_error());
}

static void load_once(void) {
    load_status = load();
    snprintf(load_message, sizeof load_message, "%s", bsm_last_error());
}

bsm_status bsm_driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return load_status == BSM_OK ? BSM_OK : BSM_FAIL(load_status, "%s", load_message);
}

bsm_status bsm_describe_device(CUdevice handle, bsm_device *device) {
    int major = 0, minor = 0, l2_bytes = 0, clock_khz = 0, memory_khz = 0, bus_bits = 0;
    *device = (bsm_device){0};
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } queries[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->sm_count},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &device->shared_bytes},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2_bytes},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &clock_khz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &memory_khz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits},
    };
    for (int i = 0; i < BSM_COUNT(queries); i++)
        BSM_TRY(BSM_CU(DeviceGetAttribute, queries[i].value, queries[i].attribute, handle));
    char name[72];
    BSM_TRY(BSM_CU(DeviceGetName, name, sizeof name, handle));
    snprintf(device->card, sizeof device->card, "%s (%d SMs)", name, device->sm_count);
    snprintf(device->arch, sizeof device->arch, "sm_%d%s", 10 * major + minor, major >= 9 ? "a" : "");
    device->l2_bytes = l2_bytes;
    device->clock_ghz = clock_khz / 1e6;
    device->memory_bytes_per_us = 2 * (memory_khz / 1e3) * bus_bits / 8;
    return BSM_OK;
}

bool bsm_in_green_context(void) {
    void *green = NULL;
    return bsm_cu.StreamGetGreenCtx && bsm_cu.StreamGetGreenCtx(NULL, &green) == CUDA_SUCCESS && green;
}

bsm_status bsm_current_device(CUcontext *context, bsm_device *device) {
    BSM_TRY(bsm_driver_load());
    BSM_TRY(BSM_CU(CtxGetCurrent, context));
    if (!*context)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "this thread has no current CUDA context; call cudaSetDevice or "
                                            "cuCtxSetCurrent first");
    CUdevice handle = 0;
    BSM_TRY(BSM_CU(CtxGetDevice, &handle));
    if (bsm_in_green_context()) {
        BSM_TRY(BSM_CU(DevicePrimaryCtxRetain, context, handle));
        BSM_TRY(BSM_CU(DevicePrimaryCtxRelease, handle)); // the green context keeps it alive
    }
    return bsm_describe_device(handle, device);
}
