#include "support.h"

#include <stdio.h>
#include <string.h>

static CUmodule module;

static size_t read_file(const char *path, char *to, size_t room) {
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    const size_t bytes = fread(to, 1, room, file);
    fclose(file);
    assert_true(bytes < room);
    return bytes;
}

int start_device(void **state) {
    (void)state;
    static char text[1 << 16];
    const size_t header_bytes = read_file("args.h", text, sizeof text);
    read_file("kernels.cu", text + header_bytes, sizeof text - header_bytes);

    nvrtcProgram program;
    OK(nvrtcCreateProgram(&program, text, "kernels.cu", 0, NULL, NULL));
    if (nvrtcCompileProgram(program, 0, NULL) != NVRTC_SUCCESS) {
        nvrtcGetProgramLog(program, text);
        fail_msg("%s", text);
    }
    OK(nvrtcGetCUBIN(program, text));
    OK(nvrtcDestroyProgram(&program));

    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, text));
    return 0;
}

CUfunction find_kernel(const char *name) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult launch(test_launch how, const test_args *args) {
    CUlaunchAttribute attributes[] = {
        {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {how.cluster ? how.cluster : 1, 1, 1}},
        {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
         .value.programmaticStreamSerializationAllowed = how.dependent},
    };
    const CUlaunchConfig config = {how.blocks, 1, 1, how.threads, 1, 1, SHARED_BYTES, how.stream, attributes, 2};
    return cuLaunchKernelEx(&config, find_kernel(how.kernel), (void *[]){(void *)args}, NULL);
}

void *allocate(size_t bytes) {
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    return (void *)address;
}

CUresult encode_map(void *map, void *base, int element_bytes, int columns, int rows, int box_columns, int box_rows,
                    int swizzle_bytes) {
    const cuuint64_t size[] = {columns, rows, 1}, stride[] = {columns * element_bytes, 0};
    const cuuint32_t box[] = {box_columns, box_rows, 1}, step[] = {1, 1, 1};
    return cuTensorMapEncodeTiled(map,
                                  element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                  3, base, size, stride, box, step, 0, __builtin_ctz(swizzle_bytes / 16), 0, 0);
}
