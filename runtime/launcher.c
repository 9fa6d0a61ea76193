#include "launcher.h"

#include "emit.h"
#include "operands.h"

#include <string.h>

static void configure(bsm_encoded_launch *launch, const bsm_kernel *kernel, unsigned blocks, bool dependent) {
    CUlaunchAttribute *attribute = launch->attributes;
    if (kernel->cluster_size > 1)
        *attribute++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                           .value.clusterDim = {(unsigned)kernel->cluster_size, 1, 1}};
    if (dependent)
        *attribute++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                           .value.programmaticStreamSerializationAllowed = 1};
    launch->config = (CUlaunchConfig){.gridDimX = blocks,
                                      .gridDimY = 1,
                                      .gridDimZ = 1,
                                      .blockDimX = (unsigned)kernel->threads,
                                      .blockDimY = 1,
                                      .blockDimZ = 1,
                                      .sharedMemBytes = (unsigned)kernel->shared_bytes,
                                      .attrs = launch->attributes,
                                      .numAttrs = (unsigned)(attribute - launch->attributes)};
}

static bsm_status count_resident_clusters(bsm_launcher *launcher, const bsm_device *device) {
    const bsm_kernel *kernel = &launcher->kernel;
    if (kernel->cluster_size > 1) {
        bsm_encoded_launch launch;
        configure(&launch, kernel, (unsigned)kernel->cluster_size, false);
        return BSM_CU(OccupancyMaxActiveClusters, &launcher->resident_clusters, launcher->function, &launch.config);
    }
    int blocks = 0;
    BSM_TRY(BSM_CU(OccupancyMaxActiveBlocksPerMultiprocessor, &blocks, launcher->function, kernel->threads,
                   (size_t)kernel->shared_bytes));
    launcher->resident_clusters = blocks * device->sm_count;
    return BSM_OK;
}

bsm_status bsm_launcher_init(bsm_launcher *launcher, const bsm_kernel *kernel, CUmodule module,
                             const bsm_device *device) {
    *launcher = (bsm_launcher){.kernel = *kernel};
    BSM_TRY(BSM_CU(ModuleGetFunction, &launcher->function, module, BSM_KERNEL_NAME));
    // The same for every config, since several may share the function.
    BSM_TRY(BSM_CU(FuncSetAttribute, launcher->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   device->shared_bytes));
    BSM_TRY(BSM_CU(FuncSetAttribute, launcher->function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                   CU_SHAREDMEM_CARVEOUT_MAX_SHARED));
    BSM_TRY(count_resident_clusters(launcher, device));
    if (launcher->resident_clusters > 0) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s has no room for a cluster of %s", device->card,
                    bsm_config_text(&kernel->config).text);
}

static bsm_status encode_map(const bsm_map_plan *map, bsm_launch_args *args) {
    static const cuuint32_t every_element[] = {1, 1, 1};
    const CUtensorMapSwizzle swizzle = map->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : map->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                                  : CU_TENSOR_MAP_SWIZZLE_32B;
    CUtensorMap encoded;
    BSM_TRY(BSM_CU(TensorMapEncodeTiled, &encoded,
                   map->element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
                   map->base, map->extents, map->stride_bytes, map->box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy((char *)args + map->offset, &encoded, sizeof encoded);
    return BSM_OK;
}

bsm_status bsm_launcher_encode(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream,
                               bsm_encoded_launch *launch) {
    const bsm_kernel *kernel = &launcher->kernel;
    bsm_plan *plan = &launch->plan;
    BSM_TRY(bsm_check_operands(&kernel->problem, operands));
    kernel->config.family->plan(kernel, operands, launcher->resident_clusters, plan);
    for (int i = 0; i < plan->map_count; i++) BSM_TRY(encode_map(&plan->maps[i], &plan->args));
    configure(launch, kernel, plan->blocks, plan->dependent);
    launch->config.hStream = stream;
    launch->arguments[0] = &plan->args;
    return BSM_OK;
}

bsm_status bsm_launcher_run(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream) {
    if (operands->m == 0 || launcher->kernel.problem.n == 0) return BSM_OK;
    bsm_encoded_launch launch;
    BSM_TRY(bsm_launcher_encode(launcher, operands, stream, &launch));
    return BSM_CU(LaunchKernelEx, &launch.config, launcher->function, launch.arguments, NULL);
}
