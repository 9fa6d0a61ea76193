#include "launcher.h"

#include "overlap.h"

#include <string.h>

enum { WORKSPACE_ALIGNMENT = 16, FIRST_DRIVER_WITH_LAUNCH_CARVEOUT = 12050, LEAST_CARVEOUT_PERCENT = 1 };

typedef struct {
    int threads, shared_bytes, cluster_size;
    bool enlarges_l1;
} block_shape;

static block_shape main_shape(const bsm_kernel *kernel) {
    return (block_shape){kernel->threads, kernel->shared_bytes, kernel->cluster_size, false};
}

static CUlaunchConfig config_of(block_shape shape, unsigned blocks, bool dependent, CUlaunchAttribute attributes[3]) {
    CUlaunchAttribute *attribute = attributes;
    if (shape.cluster_size > 1)
        *attribute++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                           .value.clusterDim = {(unsigned)shape.cluster_size, 1, 1}};
    if (dependent)
        *attribute++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                           .value.programmaticStreamSerializationAllowed = 1};
#if CUDA_VERSION >= 12050
    if (shape.enlarges_l1)
        *attribute++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                           .value.sharedMemCarveout = LEAST_CARVEOUT_PERCENT};
#endif
    return (CUlaunchConfig){.gridDimX = blocks,
                            .gridDimY = 1,
                            .gridDimZ = 1,
                            .blockDimX = (unsigned)shape.threads,
                            .blockDimY = 1,
                            .blockDimZ = 1,
                            .sharedMemBytes = (unsigned)shape.shared_bytes,
                            .attrs = attributes,
                            .numAttrs = (unsigned)(attribute - attributes)};
}

// ---- Setting up

static bsm_status count_resident_clusters(CUfunction function, block_shape shape, const bsm_device *device,
                                          int *clusters) {
    if (shape.cluster_size > 1) {
        CUlaunchAttribute attributes[3];
        const CUlaunchConfig config = config_of(shape, (unsigned)shape.cluster_size, false, attributes);
        return BSM_CU(OccupancyMaxActiveClusters, clusters, function, &config);
    }
    BSM_TRY(BSM_CU(OccupancyMaxActiveBlocksPerMultiprocessor, clusters, function, shape.threads,
                   (size_t)shape.shared_bytes));
    *clusters *= device->sm_count;
    return BSM_OK;
}

// A placement must leave room for all of a grid's blocks at once, and only the driver knows how many clusters fit.
static bsm_status find_placements(bsm_launcher *launcher, const bsm_device *device) {
    block_shape shape = main_shape(&launcher->kernel);
    if (shape.cluster_size == 1) {
        const block_shape pair = {shape.threads, shape.shared_bytes, 2, false};
        int pairs = 0;
        BSM_TRY(count_resident_clusters(launcher->main, pair, device, &pairs));
        launcher->can_pair = 2 * pairs >= launcher->resident_clusters;
    }
    const int sm_bytes = device->shared_bytes + BSM_RESERVED_SHARED_BYTES;
    for (int blocks = 1; blocks <= BSM_PADDINGS; blocks++) {
        bsm_padding *padding = &launcher->paddings[blocks - 1];
        // This is the least that keeps one more out, so the next kernel's blocks may still fit.
        shape.shared_bytes = padding->shared_bytes = sm_bytes / (blocks + 1) - BSM_RESERVED_SHARED_BYTES + 1;
        if (padding->shared_bytes <= launcher->kernel.shared_bytes) break;
        BSM_TRY(count_resident_clusters(launcher->main, shape, device, &padding->clusters));
    }
    return BSM_OK;
}

// Several configs may share a function, so its limit on shared memory is the device's, not one config's. An SM must
// drain to change its carve-out of L1, so a prepass asks for the same carve-out as the main one.
static bsm_status find_function(CUmodule module, const char *name, const bsm_kernel *kernel, const bsm_device *device,
                                CUfunction *function) {
    BSM_TRY(BSM_CU(ModuleGetFunction, function, module, name));
    BSM_TRY(BSM_CU(FuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device->shared_bytes));
    return BSM_CU(FuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                  kernel->prefers_l1 ? CU_SHAREDMEM_CARVEOUT_DEFAULT : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

bsm_status bsm_launcher_init(bsm_launcher *launcher, const bsm_kernel *kernel, CUmodule module,
                             const bsm_device *device) {
    *launcher = (bsm_launcher){.kernel = *kernel,
                               .roles = bsm_roles_of(&kernel->problem),
                               .can_enlarge_l1 = bsm_driver_version() >= FIRST_DRIVER_WITH_LAUNCH_CARVEOUT};
    if (kernel->prepass.name) BSM_TRY(find_function(module, kernel->prepass.name, kernel, device, &launcher->prepass));
    BSM_TRY(find_function(module, kernel->config.family->function_name, kernel, device, &launcher->main));
    BSM_TRY(count_resident_clusters(launcher->main, main_shape(kernel), device, &launcher->resident_clusters));
    if (launcher->resident_clusters > 0)
        return kernel->config.family->fit_to_layer ? find_placements(launcher, device) : BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s has no room for a cluster of %s", device->card,
                    bsm_config_text(&kernel->config).text);
}

// ---- Launching

bsm_status bsm_check_workspace(const bsm_operands *operands, size_t needed) {
    if (needed == 0) return BSM_OK;
    if (!operands->workspace || operands->workspace_bytes < needed)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the workspace has %zu bytes; this launch needs %zu",
                        operands->workspace ? operands->workspace_bytes : 0, needed);
    if ((uintptr_t)operands->workspace % WORKSPACE_ALIGNMENT == 0) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "the workspace must start on a multiple of %d bytes", WORKSPACE_ALIGNMENT);
}

static bsm_status encode_map(const bsm_map_plan *map, void *args) {
    static const cuuint32_t every_element[] = {1, 1, 1};
    const CUtensorMapSwizzle swizzle = map->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : map->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : map->swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                                  : CU_TENSOR_MAP_SWIZZLE_NONE;
    CUtensorMap encoded;
    BSM_TRY(BSM_CU(TensorMapEncodeTiled, &encoded,
                   map->element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
                   map->base, map->extents, map->stride_bytes, map->box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   swizzle, map->reads_ahead ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy((char *)args + map->offset, &encoded, sizeof encoded);
    return BSM_OK;
}

bsm_status bsm_launcher_encode(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream,
                               bsm_encoded_call *call) {
    const bsm_kernel *kernel = &launcher->kernel;
    bsm_checked_operands checked;
    BSM_TRY(bsm_check_operands(&kernel->problem, launcher->roles, operands, &checked));
    const size_t workspace_bytes = bsm_workspace_of(kernel, operands->m);
    BSM_TRY(bsm_check_workspace(operands, workspace_bytes));
    BSM_TRY(bsm_check_overlap(&kernel->problem, &checked, workspace_bytes));
    call->plan.placement = (bsm_placement){0};
    kernel->config.family->plan(kernel, &checked, launcher->resident_clusters, &call->plan);
    call->stream = stream;
    call->prefers_l1 = false;
    bsm_launch_plan *launch = &call->plan.main; // a prepass has no maps
    for (int i = 0; i < launch->map_count; i++) BSM_TRY(encode_map(&launch->maps[i], &launch->args));
    return BSM_OK;
}

static bsm_status enqueue(CUfunction function, block_shape shape, bsm_launch_plan *launch, CUstream stream) {
    if (launch->blocks == 0) return BSM_OK;
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = config_of(shape, launch->blocks, launch->dependent, attributes);
    config.hStream = stream;
    void *arguments[] = {&launch->args};
    return BSM_CU(LaunchKernelEx, &config, function, arguments, NULL);
}

static block_shape placed_shape(const bsm_launcher *launcher, const bsm_plan *plan) {
    block_shape shape = main_shape(&launcher->kernel);
    const int clusters = (int)plan->main.blocks / shape.cluster_size;
    for (int i = BSM_PADDINGS - 1; i >= 0 && plan->placement.evenly; i--)
        if (launcher->paddings[i].clusters >= clusters) shape.shared_bytes = launcher->paddings[i].shared_bytes;
    if (plan->placement.in_pairs && launcher->can_pair && clusters % 2 == 0) shape.cluster_size = 2;
    return shape;
}

bsm_status bsm_launcher_enqueue(const bsm_launcher *launcher, bsm_encoded_call *call) {
    const bsm_kernel *kernel = &launcher->kernel;
    const block_shape prepass_shape = {kernel->prepass.threads, kernel->prepass.shared_bytes, 1, false};
    if (launcher->prepass) BSM_TRY(enqueue(launcher->prepass, prepass_shape, &call->plan.prepass, call->stream));
    block_shape shape = placed_shape(launcher, &call->plan);
    shape.enlarges_l1 = call->prefers_l1 && launcher->can_enlarge_l1;
    return enqueue(launcher->main, shape, &call->plan.main, call->stream);
}

bsm_status bsm_launcher_run(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream) {
    bsm_problem problem = launcher->kernel.problem;
    problem.m = operands->m;
    if (bsm_is_empty(&problem)) return BSM_OK;
    bsm_encoded_call call;
    BSM_TRY(bsm_launcher_encode(launcher, operands, stream, &call));
    return bsm_launcher_enqueue(launcher, &call);
}
