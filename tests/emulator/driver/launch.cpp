// Modules, occupancy and launches.
#include "cubin.h"
#include "driver.h"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>

using namespace emulator;

struct CUmod_st : Object {
    void *library = nullptr; // Never closed, since a graph may outlive its module.
    std::string file_name;
    std::map<std::string, CUfunction> functions;
};

struct CUfunc_st : Object {
    std::string name;
    const Entry *entry = nullptr;
    u32 shared_limit = 48 << 10;
    size_t identity = 0;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(CONTEXT);
    TRY(check_no_capture(__func__));
    if (const long error = setting("LOAD_ERROR")) return CUresult(error);
    const char *text = static_cast<const char *>(image);
    REQUIRE(image, INVALID_VALUE);
    if (strncmp(text, CUBIN_MARK.data(), CUBIN_MARK.size()) != 0)
        return refuse(strncmp(text, "\177ELF", 4) == 0 ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_IMAGE,
                      __func__, "the image is not from the stand-in NVRTC");
    const std::string path = text + CUBIN_MARK.size();
    void *library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) return refuse(CUDA_ERROR_INVALID_IMAGE, __func__, dlerror());
    *module = create<CUmod_st>();
    (*module)->library = library;
    (*module)->file_name = path.substr(path.rfind('/') + 1);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(CONTEXT);
    TRY(check_no_capture(__func__));
    REQUIRE(exists(module) && module->context == current_context(), INVALID_HANDLE);
    for (const auto &[name, function] : module->functions) objects.erase(function);
    objects.erase(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(CONTEXT);
    REQUIRE(exists(module), INVALID_HANDLE);
    const void *entry = dlsym(module->library, (std::string(ENTRY_PREFIX) + name).c_str());
    if (!entry) return CUDA_ERROR_NOT_FOUND;
    CUfunction &known = module->functions[name];
    if (!known) {
        known = create<CUfunc_st>();
        known->context = module->context;
        known->name = name;
        known->entry = static_cast<const Entry *>(entry);
        known->identity = std::hash<std::string>()(module->file_name + name);
    }
    *function = known;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER(CONTEXT);
    REQUIRE(exists(function), INVALID_HANDLE);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS; // Only a hint.
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED);
    REQUIRE(value >= 0 && u32(value) <= shared_bytes_limit(), INVALID_VALUE);
    function->shared_limit = value;
    return CUDA_SUCCESS;
}

// How many registers a kernel uses is unknown here, so launch bounds that name a number of blocks are taken as exact.
static u32 blocks_per_sm(CUfunction function, u32 threads, size_t shared_bytes) {
    if (shared_bytes > function->shared_limit) return 0;
    const u32 by_shared = (shared_bytes_limit() + RESERVED_SHARED_BYTES) / (shared_bytes + RESERVED_SHARED_BYTES);
    const u32 by_bounds = function->entry->min_blocks ? function->entry->min_blocks : 32;
    return std::min({by_shared, by_bounds, 2 * MAX_THREADS / threads});
}

static CUresult check_launch_config(const CUlaunchConfig &config, CUfunction function, Launch &launch) {
    REQUIRE(exists(function), INVALID_HANDLE);
    launch.entry = function->entry;
    launch.blocks = config.gridDimX;
    launch.threads = config.blockDimX;
    launch.shared_bytes = config.sharedMemBytes;
    launch.cluster_size = 1;
    for (const CUlaunchAttribute *attribute = config.attrs; attribute < config.attrs + config.numAttrs; attribute++) {
        const CUlaunchAttributeValue &value = attribute->value;
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            REQUIRE(value.clusterDim.y == 1 && value.clusterDim.z == 1, INVALID_CLUSTER_SIZE);
            launch.cluster_size = value.clusterDim.x;
        } else if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
            launch.dependent = value.programmaticStreamSerializationAllowed;
#if CUDA_VERSION >= 12050
        } else if (attribute->id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
            REQUIRE(value.sharedMemCarveout <= 100, INVALID_VALUE);
#endif
        } else {
            REQUIRE(attribute->id == CU_LAUNCH_ATTRIBUTE_IGNORE, NOT_SUPPORTED);
        }
    }
    REQUIRE(config.gridDimY == 1 && config.gridDimZ == 1 && config.blockDimY == 1 && config.blockDimZ == 1,
            NOT_SUPPORTED);
    REQUIRE(launch.blocks >= 1 && launch.blocks < 1U << 31, INVALID_VALUE);
    REQUIRE(launch.threads >= 1 && launch.threads <= MAX_THREADS, INVALID_VALUE);
    REQUIRE(!launch.entry->max_threads || launch.threads <= launch.entry->max_threads, INVALID_VALUE);
    REQUIRE(launch.shared_bytes <= function->shared_limit, INVALID_VALUE);
    REQUIRE(capability() >= 90 || (launch.cluster_size == 1 && !launch.dependent), NOT_SUPPORTED);
    REQUIRE(launch.cluster_size >= 1 && launch.cluster_size <= MAX_CLUSTER, INVALID_CLUSTER_SIZE);
    REQUIRE(launch.blocks % launch.cluster_size == 0, INVALID_CLUSTER_SIZE);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    ENTER(CONTEXT);
    REQUIRE(exists(function), INVALID_HANDLE);
    REQUIRE(threads > 0, INVALID_VALUE);
    *blocks = blocks_per_sm(function, threads, shared);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config) {
    ENTER(CONTEXT);
    Launch launch = {};
    TRY(check_launch_config(*config, function, launch));
    // At least one, so that clusters larger than this small device can be tested.
    *clusters =
        std::max(sm_count() * blocks_per_sm(function, launch.threads, launch.shared_bytes) / launch.cluster_size, 1U);
    if (launch.cluster_size > setting("MAX_CLUSTER", MAX_CLUSTER)) *clusters = 0;
    return CUDA_SUCCESS;
}

// From 2 to 10 microseconds. It differs between kernels and configurations, and means nothing.
static double made_up_duration(CUfunction function, const Launch &launch) {
    u64 hash = function->identity;
    for (const u32 part :
         {launch.blocks, launch.threads, launch.cluster_size, launch.shared_bytes, u32(launch.dependent)})
        hash = (hash ^ part) * 0x9e3779b97f4a7c15;
    return 2 + double(hash >> 51) / 1024;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    ENTER(CONTEXT);
    Launch launch = {};
    TRY(check_launch_config(*config, function, launch));
    TRY(check_stream(config->hStream));
    REQUIRE(function->context == context_of(config->hStream), INVALID_HANDLE);
    REQUIRE(parameters && !extra && launch.entry->parameter_bytes <= MAX_PARAMETER_BYTES, INVALID_VALUE);
    memcpy(launch.parameter, parameters[0], launch.entry->parameter_bytes);
    launch.early_reads = setting("EARLY_READS");

    const auto execute = [launch, function, name = function->name]() mutable {
        static u64 launches; // A repeated launch runs in another order.
        if (!exists(function)) return refuse(CUDA_ERROR_LAUNCH_FAILED, name.c_str(), "its module was unloaded");
        launch.name = name.c_str();
        launch.seed = (u64(setting("SEED")) << 32) + launches++;
        return run(launch);
    };
    return submit(config->hStream, {made_up_duration(function, launch), execute});
}
