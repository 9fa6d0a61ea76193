// Functions and errors by name.
#include "driver.h"

#include <cstring>

#if CUDA_VERSION >= 12050
CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}
#endif

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(error)                                                                                                   \
    { CUDA_##error, "CUDA_" #error }
    static constexpr std::pair<CUresult, const char *> NAMES[] = {
        NAMED(SUCCESS),
        NAMED(ERROR_INVALID_VALUE),
        NAMED(ERROR_OUT_OF_MEMORY),
        NAMED(ERROR_NOT_INITIALIZED),
        NAMED(ERROR_DEINITIALIZED),
        NAMED(ERROR_NO_DEVICE),
        NAMED(ERROR_INVALID_DEVICE),
        NAMED(ERROR_INVALID_IMAGE),
        NAMED(ERROR_INVALID_CONTEXT),
        NAMED(ERROR_NO_BINARY_FOR_GPU),
        NAMED(ERROR_INVALID_HANDLE),
        NAMED(ERROR_ILLEGAL_STATE),
        NAMED(ERROR_NOT_FOUND),
        NAMED(ERROR_ILLEGAL_ADDRESS),
        NAMED(ERROR_CONTEXT_IS_DESTROYED),
        NAMED(ERROR_ILLEGAL_INSTRUCTION),
        NAMED(ERROR_MISALIGNED_ADDRESS),
        NAMED(ERROR_LAUNCH_FAILED),
        NAMED(ERROR_NOT_SUPPORTED),
        NAMED(ERROR_STREAM_CAPTURE_UNSUPPORTED),
        NAMED(ERROR_STREAM_CAPTURE_INVALIDATED),
        NAMED(ERROR_STREAM_CAPTURE_IMPLICIT),
        NAMED(ERROR_STREAM_CAPTURE_WRONG_THREAD),
        NAMED(ERROR_CAPTURED_EVENT),
        NAMED(ERROR_INVALID_CLUSTER_SIZE),
    };
#undef NAMED
    *name = nullptr;
    for (const auto &[code, text] : NAMES)
        if (code == error) *name = text;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }

namespace {

struct Symbol {
    const char *name;
    void *address;
    int since, until = INT32_MAX; // The versions at which the name means this signature.
};

// The name is quoted before cuda.h's macros add a suffix to it.
#define SYMBOL(name, ...)                                                                                              \
    { #name, reinterpret_cast < void *>(name), __VA_ARGS__ }
const Symbol SYMBOLS[] = {
    SYMBOL(cuInit, 2000),
    SYMBOL(cuDriverGetVersion, 2020),
    SYMBOL(cuGetErrorName, 6000),
    SYMBOL(cuGetErrorString, 6000),
    SYMBOL(cuDeviceGet, 2000),
    SYMBOL(cuDeviceGetCount, 2000),
    SYMBOL(cuDeviceGetName, 2000),
    SYMBOL(cuDeviceGetAttribute, 2000),
    SYMBOL(cuDevicePrimaryCtxRetain, 7000),
    SYMBOL(cuDevicePrimaryCtxRelease, 11000),
    {"cuCtxCreate", reinterpret_cast<void *>(cuCtxCreate_v2), 3020, 11040},
    SYMBOL(cuCtxDestroy, 4000),
    SYMBOL(cuCtxGetCurrent, 4000),
    SYMBOL(cuCtxSetCurrent, 4000),
    SYMBOL(cuCtxPushCurrent, 4000),
    SYMBOL(cuCtxPopCurrent, 4000),
    SYMBOL(cuCtxGetDevice, 2000, 13000),
    SYMBOL(cuCtxSynchronize, 2000, 13000),
    SYMBOL(cuStreamGetGreenCtx, 12040),
    SYMBOL(cuModuleLoadData, 2000),
    SYMBOL(cuModuleUnload, 2000),
    SYMBOL(cuModuleGetFunction, 2000),
    SYMBOL(cuFuncSetAttribute, 9000),
    SYMBOL(cuOccupancyMaxActiveClusters, 11070),
    SYMBOL(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050),
    SYMBOL(cuLaunchKernelEx, 11060),
    SYMBOL(cuTensorMapEncodeTiled, 12000),
    SYMBOL(cuMemAlloc, 3020),
    SYMBOL(cuMemFree, 3020),
    SYMBOL(cuMemcpyHtoD, 3020),
    SYMBOL(cuMemcpyDtoH, 3020),
    SYMBOL(cuMemcpyDtoD, 3020),
    SYMBOL(cuMemsetD8, 3020),
    SYMBOL(cuMemsetD32, 3020),
    SYMBOL(cuMemcpyHtoDAsync, 3020),
    SYMBOL(cuMemcpyDtoHAsync, 3020),
    SYMBOL(cuMemcpyDtoDAsync, 3020),
    SYMBOL(cuMemsetD8Async, 3020),
    SYMBOL(cuMemsetD32Async, 3020),
    SYMBOL(cuStreamCreate, 2000),
    SYMBOL(cuStreamDestroy, 4000),
    SYMBOL(cuStreamSynchronize, 2000),
    SYMBOL(cuStreamBeginCapture, 10010),
    SYMBOL(cuStreamEndCapture, 10000),
    SYMBOL(cuGraphInstantiateWithFlags, 11040),
    SYMBOL(cuGraphLaunch, 10000),
    SYMBOL(cuGraphExecDestroy, 10000),
    SYMBOL(cuGraphDestroy, 10000),
    SYMBOL(cuEventCreate, 2000),
    SYMBOL(cuEventDestroy, 4000),
    SYMBOL(cuEventRecord, 2000),
    SYMBOL(cuEventSynchronize, 2000),
    SYMBOL(cuEventElapsedTime, 2000),
};
#undef SYMBOL

} // namespace

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult *status) {
    REQUIRE(version <= CUDA_VERSION, INVALID_VALUE);
    *address = nullptr;
    for (const Symbol &symbol : SYMBOLS)
        if (strcmp(symbol.name, name) == 0 && version >= symbol.since && version < symbol.until)
            *address = symbol.address;
    if (status) *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
