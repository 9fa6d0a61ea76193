// The stand-ins enforce the rules of the libraries that they replace.
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const test_launch ADD = {.kernel = "add", .blocks = 1, .threads = 1};

static test_args counter(int step) { return (test_args){.memory = memset(allocate(4), 0, 4), .variant = step}; }
static uint32_t count_of(const test_args *args) { return *(uint32_t *)args->memory; }

static void tensor_maps_have_limits(void **state) {
    (void)state;
    test_args args;
    uint8_t *base = allocate(4096);
    OK(encode_map(args.a, base, 1, 64, 4, 64, 256, 64));
    assert_int_equal(encode_map(args.a + 32, base, 1, 64, 4, 64, 8, 64), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base + 8, 1, 64, 4, 64, 8, 64), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base, 1, 72, 4, 64, 8, 64), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base, 1, 64, 0, 64, 8, 64), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base, 1, 64, 4, 24, 8, 16), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base, 1, 64, 4, 64, 257, 64), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(encode_map(args.a, base, 2, 64, 4, 64, 8, 64), CUDA_ERROR_INVALID_VALUE);
}

static void launches_have_limits(void **state) {
    (void)state;
    const test_args args = counter(1);
    assert_int_equal(launch((test_launch){"add", 0, 32, 1, false, NULL}, &args), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(launch((test_launch){"add", 1, 160, 1, false, NULL}, &args), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(launch((test_launch){"add", 3, 32, 2, false, NULL}, &args), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    assert_int_equal(launch((test_launch){"add", 9, 32, 9, false, NULL}, &args), CUDA_ERROR_INVALID_CLUSTER_SIZE);

    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    assert_int_equal(cuFuncSetAttribute(find_kernel("add"), limit, 232449), CUDA_ERROR_INVALID_VALUE);
    OK(cuFuncSetAttribute(find_kernel("add"), limit, SHARED_BYTES - 1));
    assert_int_equal(launch(ADD, &args), CUDA_ERROR_INVALID_VALUE);
    OK(cuFuncSetAttribute(find_kernel("add"), limit, SHARED_BYTES));
    OK(launch((test_launch){"add", 16, 128, 8, true, NULL}, &args));
    assert_int_equal(count_of(&args), 16 * 128);
}

static void handles_belong_to_a_context(void **state) {
    (void)state;
    const test_args args = counter(1);
    CUcontext primary, other;
    CUdeviceptr address;
    OK(cuCtxPopCurrent(&primary));
    assert_int_equal(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);

    CUresult (*create)(CUcontext *, unsigned, CUdevice);
    OK(cuGetProcAddress("cuCtxCreate", (void **)&create, 3020, 0, NULL));
    OK(create(&other, 0, 0));
    assert_int_equal(launch(ADD, &args), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxDestroy(other));
    OK(cuCtxPushCurrent(primary));
    OK(launch(ADD, &args));
}

static void graphs_replay_frozen_arguments(void **state) {
    (void)state;
    test_args args = counter(5);
    test_launch how = ADD;
    CUgraph graph;
    CUgraphExec replay;
    OK(cuStreamCreate(&how.stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture(how.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch(how, &args));
    OK(cuStreamEndCapture(how.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
    args.variant = 100;
    assert_int_equal(count_of(&args), 0);

    CUevent start, end;
    float milliseconds[2];
    OK(cuEventCreate(&start, 0));
    OK(cuEventCreate(&end, 0));
    for (int skip = 0; skip < 2; skip++) {
        setenv("BSM_EMULATOR_SKIP_REPLAYS", skip ? "1" : "0", 1);
        OK(cuEventRecord(start, how.stream));
        OK(cuGraphLaunch(replay, how.stream));
        OK(cuEventRecord(end, how.stream));
        OK(cuEventElapsedTime(&milliseconds[skip], start, end));
        assert_int_equal(count_of(&args), 5);
    }
    unsetenv("BSM_EMULATOR_SKIP_REPLAYS");
    assert_true(milliseconds[0] >= 0.002 && milliseconds[1] == milliseconds[0]);
}

static void a_forbidden_call_invalidates_a_capture(void **state) {
    (void)state;
    CUstream stream;
    CUgraph graph;
    CUdeviceptr address;
    CUmodule module;
    OK(cuStreamCreate(&stream, 0));
    for (int call = 0; call < 3; call++) {
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        const CUresult result = call == 0   ? cuMemAlloc(&address, 1)
                                : call == 1 ? cuModuleLoadData(&module, "")
                                            : cuStreamSynchronize(stream);
        assert_int_equal(result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
}

static void a_real_cubin_is_refused(void **state) {
    (void)state;
    CUmodule module;
    assert_int_equal(cuModuleLoadData(&module, "\177ELF\2\1\1"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_int_equal(cuModuleLoadData(&module, "rubbish"), CUDA_ERROR_INVALID_IMAGE);
}

static void expect_compile_error(const char *source, const char *message) {
    nvrtcProgram program;
    size_t bytes;
    OK(nvrtcCreateProgram(&program, source, "test.cu", 0, NULL, NULL));
    assert_int_equal(nvrtcCompileProgram(program, 0, NULL), NVRTC_ERROR_COMPILATION);
    OK(nvrtcGetProgramLogSize(program, &bytes));
    char *log = test_malloc(bytes);
    OK(nvrtcGetProgramLog(program, log));
    assert_non_null(strstr(log, message));
    test_free(log);
    OK(nvrtcDestroyProgram(&program));
}

static void compile_errors_reach_the_log(void **state) {
    (void)state;
    expect_compile_error("int x = never_declared;", "never_declared");
    setenv("BSM_EMULATOR_REJECT", "x = 1", 1);
    expect_compile_error("int x = 1;", "BSM_EMULATOR_REJECT");
    unsetenv("BSM_EMULATOR_REJECT");
}

static void *launch_many(void *args) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i < 100; i++) OK(launch((test_launch){"add", 2, 64, 2, true, NULL}, args));
    return NULL;
}

static void threads_may_launch_at_once(void **state) {
    (void)state;
    test_args args = counter(1);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) OK(pthread_create(&threads[i], NULL, launch_many, &args));
    for (size_t i = 0; i < COUNT(threads); i++) OK(pthread_join(threads[i], NULL));
    assert_int_equal(count_of(&args), COUNT(threads) * 100 * 2 * 64);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensor_maps_have_limits),
        cmocka_unit_test(launches_have_limits),
        cmocka_unit_test(handles_belong_to_a_context),
        cmocka_unit_test(graphs_replay_frozen_arguments),
        cmocka_unit_test(a_forbidden_call_invalidates_a_capture),
        cmocka_unit_test(a_real_cubin_is_refused),
        cmocka_unit_test(compile_errors_reach_the_log),
        cmocka_unit_test(threads_may_launch_at_once),
    };
    return cmocka_run_group_tests(tests, start_device, NULL);
}
