// Initialisation, the device and its contexts.
#include "driver.h"
#include "machine/memory.h"

#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <utility>

namespace emulator {

std::map<const void *, std::unique_ptr<Object>> objects;
std::mutex driver_lock;
CUresult sticky_error;

static enum { FRESH, INITIALISED, FORKED, EXITING } state;
static CUcontext primary_context;
static int primary_references;

// Plain data, because a thread may use the driver after its thread-local destructors have run.
constexpr int MAX_CONTEXT_DEPTH = 64;
static thread_local CUcontext context_stack[MAX_CONTEXT_DEPTH];
static thread_local int context_depth;

static CUcontext top_of_stack() { return context_depth ? context_stack[context_depth - 1] : nullptr; }

CUcontext current_context() { return exists(top_of_stack()) ? top_of_stack()->context : top_of_stack(); }

CUresult check_state(Needs needs) {
    if (state == EXITING) return CUDA_ERROR_DEINITIALIZED;
    if (state != INITIALISED) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs == Needs::INIT) return CUDA_SUCCESS;
    if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    return exists(current_context()) ? sticky_error : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult refuse(CUresult error, const char *function, const char *reason) {
    fprintf(stderr, "emulator: %s: %s\n", function, reason);
    return error;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv((std::string("BSM_EMULATOR_") + name).c_str());
    return text && *text ? strtol(text, nullptr, 0) : otherwise;
}

int sm_count() { return std::max<long>(setting("SMS", 6), 1); }
int capability() { return int(setting("ARCH", 90)); }

u32 shared_bytes_limit() {
    return capability() >= 90 && capability() < 120 ? MAX_SHARED_BYTES : (capability() == 80 ? 163 : 99) << 10;
}

static CUresult push_context(CUcontext context) {
    REQUIRE(exists(context), INVALID_CONTEXT);
    REQUIRE(context_depth < MAX_CONTEXT_DEPTH, OUT_OF_MEMORY);
    context_stack[context_depth++] = context;
    return CUDA_SUCCESS;
}

static CUcontext create_context() {
    CUcontext context = create<CUctx_st>();
    context->context = context;
    return context;
}

static void destroy_context(CUcontext context) {
    deallocate_all(context);
    for (auto at = objects.begin(); at != objects.end();)
        at = at->second->context == context ? objects.erase(at) : std::next(at);
}

} // namespace emulator

using namespace emulator;

CUresult cuInit(unsigned flags) {
    const std::lock_guard<std::mutex> lock(driver_lock);
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(state != FORKED && state != EXITING, NOT_INITIALIZED);
    if (setting("NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
    if (state == FRESH) {
        pthread_atfork(nullptr, nullptr, [] { state = FORKED; });
        atexit([] { state = EXITING; });
    }
    state = INITIALISED;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = int(setting("DRIVER", CUDA_VERSION));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(INIT);
    *count = setting("DEVICES", 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(INIT);
    REQUIRE(ordinal >= 0 && ordinal < setting("DEVICES", 1), INVALID_DEVICE);
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    snprintf(name, length, "blocksmith emulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    const std::map<CUdevice_attribute, int> emulated = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability() / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability() % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, sm_count()},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, REGISTERS_PER_SM},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes_limit()},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, shared_bytes_limit() + RESERVED_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, RESERVED_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 64 << 10},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, capability() >= 90},
    };
    REQUIRE(emulated.count(attribute), INVALID_VALUE);
    *value = emulated.at(attribute);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    if (primary_references++ == 0) primary_context = create_context();
    *context = primary_context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER(INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    REQUIRE(primary_references > 0, INVALID_CONTEXT);
    if (--primary_references == 0) destroy_context(std::exchange(primary_context, nullptr));
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned, CUdevice device) {
    ENTER(INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    TRY(sticky_error);
    *context = create_context();
    return push_context(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER(INIT);
    REQUIRE(exists(context) && context != primary_context, INVALID_CONTEXT);
    if (top_of_stack() == context) context_depth--;
    destroy_context(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(INIT);
    *context = top_of_stack();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER(INIT);
    REQUIRE(!context || exists(context), INVALID_CONTEXT);
    if (context_depth) context_depth--;
    return context ? push_context(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER(INIT);
    return push_context(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER(INIT);
    REQUIRE(current_context(), INVALID_CONTEXT);
    if (context) *context = top_of_stack();
    context_depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER(CONTEXT);
    *device = 0;
    return CUDA_SUCCESS;
}

// ---- Green contexts. They own nothing here, and their share of the SMs is not enforced.

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    ENTER(INIT);
    REQUIRE(device == 0 && type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
    *resource = {};
    resource->type = type;
    resource->sm.smCount = sm_count();
    return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature
CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *group_count, const CUdevResource *whole,
                                     CUdevResource *, unsigned, unsigned sms) {
    ENTER(INIT);
    REQUIRE(*group_count == 1, NOT_SUPPORTED);
    *groups = *whole;
    groups->sm.smCount = std::min(sms, whole->sm.smCount);
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource *resources, unsigned) {
    ENTER(INIT);
    *description = reinterpret_cast<CUdevResourceDesc>(resources);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc description, CUdevice device, unsigned flags) {
    REQUIRE(description && flags == CU_GREEN_CTX_DEFAULT_STREAM, INVALID_VALUE);
    CUcontext primary = nullptr;
    TRY(cuDevicePrimaryCtxRetain(&primary, device));
    ENTER(INIT);
    *green = create<CUgreenCtx_st>();
    (*green)->context = primary;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    {
        ENTER(INIT);
        REQUIRE(exists(green), INVALID_CONTEXT);
        objects.erase(green);
    }
    return cuDevicePrimaryCtxRelease(0);
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    ENTER(INIT);
    REQUIRE(exists(green), INVALID_CONTEXT);
    *context = green;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
    ENTER(CONTEXT);
    REQUIRE(!stream, NOT_SUPPORTED);
    *green = dynamic_cast<CUgreenCtx>(top_of_stack());
    return CUDA_SUCCESS;
}
