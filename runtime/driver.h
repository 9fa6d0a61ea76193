// The CUDA driver, opened at run time so that everything builds and starts without one.
#ifndef BSM_DRIVER_H
#define BSM_DRIVER_H

#include "search/device.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <stdbool.h>

// Each function with the version of its signature. The second group serves the tuner, the tests and the benchmarks.
#define BSM_DRIVER_FUNCTIONS(X)                                                                                        \
    X(Init, 2000)                                                                                                      \
    X(GetErrorName, 6000)                                                                                              \
    X(DeviceGet, 2000)                                                                                                 \
    X(DeviceGetCount, 2000)                                                                                            \
    X(DeviceGetName, 2000)                                                                                             \
    X(DeviceGetAttribute, 2000)                                                                                        \
    X(DevicePrimaryCtxRetain, 7000)                                                                                    \
    X(DevicePrimaryCtxRelease, 11000)                                                                                  \
    X(CtxGetCurrent, 4000)                                                                                             \
    X(CtxGetDevice, 2000)                                                                                              \
    X(CtxPushCurrent, 4000)                                                                                            \
    X(CtxPopCurrent, 4000)                                                                                             \
    X(ModuleLoadData, 2000)                                                                                            \
    X(ModuleUnload, 2000)                                                                                              \
    X(ModuleGetFunction, 2000)                                                                                         \
    X(FuncSetAttribute, 9000)                                                                                          \
    X(OccupancyMaxActiveClusters, 11070)                                                                               \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050)                                                                 \
    X(TensorMapEncodeTiled, 12000)                                                                                     \
    X(LaunchKernelEx, 11060)                                                                                           \
                                                                                                                       \
    X(CtxCreate, 3020)                                                                                                 \
    X(CtxDestroy, 4000)                                                                                                \
    X(CtxSetCurrent, 4000)                                                                                             \
    X(MemAlloc, 3020)                                                                                                  \
    X(MemFree, 3020)                                                                                                   \
    X(MemcpyHtoDAsync, 3020)                                                                                           \
    X(MemcpyDtoHAsync, 3020)                                                                                           \
    X(MemsetD8Async, 3020)                                                                                             \
    X(StreamCreate, 2000)                                                                                              \
    X(StreamDestroy, 4000)                                                                                             \
    X(StreamSynchronize, 2000)                                                                                         \
    X(StreamBeginCapture, 10010)                                                                                       \
    X(StreamEndCapture, 10000)                                                                                         \
    X(GraphInstantiateWithFlags, 11040)                                                                                \
    X(GraphLaunch, 10000)                                                                                              \
    X(GraphExecDestroy, 10000)                                                                                         \
    X(GraphDestroy, 10000)                                                                                             \
    X(EventCreate, 2000)                                                                                               \
    X(EventDestroy, 4000)                                                                                              \
    X(EventRecord, 2000)                                                                                               \
    X(EventElapsedTime, 2000)

typedef struct {
#define BSM_DECLARE(name, version) PFN_cu##name##_v##version name;
    BSM_DRIVER_FUNCTIONS(BSM_DECLARE)
#undef BSM_DECLARE
    CUresult (*StreamGetGreenCtx)(CUstream, void **); // NULL in a driver that has no green contexts
} bsm_driver;

// Filled by bsm_driver_load.
extern bsm_driver bsm_cu;

// Opens libcuda.so.1 and initialises it, once. A failure names what is missing, and the remedy.
bsm_status bsm_driver_load(void);

// Such as 12040, or 0 with no driver. It does not initialise the driver.
int bsm_driver_version(void);

bsm_status bsm_driver_status(CUresult result, const char *function);

// BSM_CU(MemAlloc, &pointer, bytes) calls cuMemAlloc and gives a bsm_status.
#define BSM_CU(name, ...) bsm_driver_status(bsm_cu.name(__VA_ARGS__), "cu" #name)

// Whether this thread's last failed driver call refused a cubin or a launch shape. Another kernel may then do better,
// which it would not if memory had run out or the context were broken.
bool bsm_driver_refused_kernel(void);

bsm_status bsm_describe_device(CUdevice handle, bsm_device *device);

// A green context is a share of a device's SMs. It runs the modules of the device's primary context.
bool bsm_in_green_context(void);

// The current device, and the context that should hold its modules: the current one or, for a green context, the
// primary one. Loads the driver too. It is an error if the thread has no current context.
bsm_status bsm_current_device(CUcontext *context, bsm_device *device);

#endif
