// bsm_prepare when things are not as they were at tuning time, and when many threads call it.
#include "rig.h"

#include "file.h"
#include "lookup.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sqlite3.h>

static const char PLAIN[] = "sm90_swap tile=8x64 stages=2", WIDER[] = "sm90_swap tile=16x64 stages=2",
                  CLUSTER_OF_8[] = "sm90_swap tile=8x64 split=8 stages=2";

static bsm_problem layer(int m) { return problem_of("scaled_mm fp8-block %dx128x2048", m); }

static void change_cache(const char *path, const char *sql) {
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

// A cache with winners for M = 8 and M = 16.
static bsm_line cache_with(const char *at_8, const char *at_16) {
    const bsm_line path = scratch_file();
    const bsm_problem small = layer(8), large = layer(16);
    store_winner(path.text, &small, at_8);
    if (at_16) store_winner(path.text, &large, at_16);
    return path;
}

static bsm_status prepare(const char *path, int m, bsm_prepare_options options, bsm_gemm **gemm) {
    const bsm_problem problem = layer(m);
    bsm_cache *cache = NULL;
    options.size = sizeof options;
    expect_ok(bsm_open(path, NULL, &cache));
    const bsm_status status = bsm_prepare(cache, &problem, &options, gemm);
    bsm_close(cache);
    return status;
}

static void expect_right_at(const bsm_gemm *gemm, int m) {
    const bsm_problem problem = layer(m);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_launch(gemm, &operands, rig.stream));
    expect_verified(&workload);
    bsm_workload_destroy(&workload);
}

// M = 8 must be served rightly by this step. The answer has no config, which dies with the gemm.
static bsm_choice expect_served(const char *path, bsm_prepare_options options, bsm_origin origin) {
    bsm_gemm *gemm = NULL;
    bsm_choice choice = {.size = sizeof choice};
    expect_ok(prepare(path, 8, options, &gemm));
    expect_ok(bsm_describe(gemm, 8, &choice));
    assert_int_equal(choice.origin, origin);
    expect_right_at(gemm, 8);
    bsm_release(gemm);
    choice.config = NULL;
    return choice;
}

static int restore_emulator(void **state) {
    (void)state;
    static const char *const settings[] = {"BSM_EMULATOR_REJECT", "BSM_EMULATOR_MAX_CLUSTER", "BSM_EMULATOR_LOAD_ERROR",
                                           "BSM_EMULATOR_TRACE", "BSM_EMULATOR_TOGETHER"};
    for (int i = 0; i < BSM_COUNT(settings); i++) unsetenv(settings[i]);
    return 0;
}

static void needs_emulator(void) {
    if (is_emulated()) return;
    print_message("skipped, as a real driver and NVRTC cannot be told to fail or wait\n");
    skip();
}

// ---- Falling back

static const bsm_prepare_options ANY_STEP = {0}, EXACT_ONLY = {.last_origin = BSM_ORIGIN_EXACT};

TEST(a_winner_that_no_longer_compiles_gives_way_step_by_step) {
    needs_emulator();
    const bsm_line path = cache_with(PLAIN, WIDER);
    change_cache(path.text, "DELETE FROM cubins; UPDATE winners SET cubin_key = 'from an earlier release'");
    assert_true(expect_served(path.text, ANY_STEP, BSM_ORIGIN_EXACT).compiled);

    setenv("BSM_EMULATOR_REJECT", "TILE[] = {8, 64}", 1);
    bsm_gemm *gemm = NULL;
    expect_error(prepare(path.text, 8, EXACT_ONLY, &gemm), BSM_ERROR_COMPILE, "tile=8x64");
    expect_in(bsm_last_error(), "by the step 'exact'");
    assert_int_equal(expect_served(path.text, ANY_STEP, BSM_ORIGIN_NEAREST_M).tuned_m, 16);
    change_cache(path.text, "UPDATE winners SET card = 'another card' WHERE m = 16");
    expect_served(path.text, ANY_STEP, BSM_ORIGIN_OTHER_CARD);
    change_cache(path.text, "UPDATE winners SET card = '', time_us = 0, spread_us = 0 WHERE m = 16");
    expect_served(path.text, ANY_STEP, BSM_ORIGIN_UNMEASURED);
    change_cache(path.text, "DELETE FROM winners WHERE m = 16");
    expect_served(path.text, ANY_STEP, BSM_ORIGIN_COST_MODEL);
    expect_error(prepare(path.text, 8, (bsm_prepare_options){.last_origin = BSM_ORIGIN_UNMEASURED}, &gemm),
                 BSM_ERROR_COMPILE, "the source contains");
}

TEST(a_winner_whose_cluster_does_not_fit_gives_way) {
    needs_emulator();
    const bsm_line path = cache_with(CLUSTER_OF_8, WIDER), alone = cache_with(CLUSTER_OF_8, NULL);
    expect_served(path.text, ANY_STEP, BSM_ORIGIN_EXACT);
    setenv("BSM_EMULATOR_MAX_CLUSTER", "1", 1);
    expect_served(path.text, (bsm_prepare_options){.max_m = 64, .no_compile = 1}, BSM_ORIGIN_NEAREST_M);
    expect_served(alone.text, ANY_STEP, BSM_ORIGIN_COST_MODEL);
    bsm_gemm *gemm = NULL;
    expect_error(prepare(path.text, 8, EXACT_ONLY, &gemm), BSM_ERROR_UNSUPPORTED, "no room for a cluster");
}

TEST(a_cubin_that_the_driver_refuses_is_compiled_again_or_gives_way) {
    const bsm_line path = cache_with(PLAIN, WIDER);
    const bsm_problem problem = layer(8);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, PLAIN);
    char image[256] = "not a cubin";
    bsm_cubin cubin = *cubin_of(&kernel);
    cubin.image = image;
    cubin.bytes = sizeof image;
    bsm_store *store = NULL;
    assert_true(bsm_store_open(path.text, true, &store) && bsm_store_put_cubin(store, &cubin));
    bsm_store_close(store);

    assert_true(expect_served(path.text, ANY_STEP, BSM_ORIGIN_EXACT).compiled);
    expect_served(path.text, (bsm_prepare_options){.no_compile = 1}, BSM_ORIGIN_NEAREST_M);
    bsm_gemm *gemm = NULL;
    expect_error(prepare(path.text, 8, (bsm_prepare_options){.last_origin = BSM_ORIGIN_EXACT, .no_compile = 1}, &gemm),
                 BSM_ERROR_CUDA, "cuModuleLoadData");
}

// ---- Compiling

static bsm_line start_trace(void) {
    const bsm_line path = scratch_file();
    setenv("BSM_EMULATOR_TRACE", path.text, 1);
    fclose(fopen(path.text, "w"));
    return path;
}

// An "s" for each compile's start and an "e" for its end, in their order.
static bsm_line events_in(const bsm_line *trace) {
    char *text = NULL;
    size_t length = 0;
    expect_ok(bsm_read_file(trace->text, &text, &length));
    bsm_line events = {0};
    for (const char *line = text; *line; line = strchr(line, '\n') + 1) bsm_line_add(&events, "%c", *line);
    free(text);
    return events;
}

TEST(a_full_gpu_is_an_error_and_no_reason_to_take_a_worse_kernel) {
    needs_emulator();
    const bsm_line path = cache_with(PLAIN, WIDER), trace = start_trace();
    setenv("BSM_EMULATOR_LOAD_ERROR", "2", 1);
    bsm_gemm *gemm = NULL;
    expect_error(prepare(path.text, 8, ANY_STEP, &gemm), BSM_ERROR_CUDA, "OUT_OF_MEMORY");
    assert_string_equal(events_in(&trace).text, "");
}

typedef struct {
    bsm_cache *cache;
    bsm_problem problem;
    int64_t max_m;
    bsm_status status;
} request;

static void *prepare_on_thread(void *context) {
    request *r = context;
    bsm_gemm *gemm = NULL;
    r->status = BSM_CU(CtxSetCurrent, rig.context);
    const bsm_prepare_options options = {sizeof options, .max_m = r->max_m};
    if (r->status == BSM_OK) r->status = bsm_prepare(r->cache, &r->problem, &options, &gemm);
    bsm_release(gemm);
    return NULL;
}

// The requests need two kernels between them. Both must compile at the same time, and neither twice.
static void expect_two_compiles_at_once(request *requests, int count) {
    needs_emulator();
    if (bsm_core_count() < 2) skip();
    const bsm_line path = cache_with(PLAIN, WIDER), trace = start_trace();
    change_cache(path.text, "DELETE FROM cubins");
    setenv("BSM_EMULATOR_TOGETHER", "2", 1);
    bsm_cache *cache = NULL;
    expect_ok(bsm_open(path.text, NULL, &cache));
    pthread_t threads[8];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < count; i++) {
            requests[i].cache = cache;
            assert_int_equal(pthread_create(&threads[i], NULL, prepare_on_thread, &requests[i]), 0);
        }
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < count; i++) assert_int_equal(requests[i].status, BSM_OK);
    }
    bsm_close(cache);
    assert_string_equal(events_in(&trace).text, "ssee");
}

TEST(one_prepare_compiles_its_kernels_at_once) {
    expect_two_compiles_at_once(&(request){.problem = layer(1), .max_m = 64}, 1);
}

TEST(threads_compile_at_once_and_no_source_twice) {
    request requests[8];
    for (int i = 0; i < BSM_COUNT(requests); i++) requests[i] = (request){.problem = layer(5 + i)};
    expect_two_compiles_at_once(requests, BSM_COUNT(requests));
}

// ---- Green contexts

static void *driver_function(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (function) return function;
    print_message("skipped, as this driver has no green contexts\n");
    skip();
    abort();
}

#define DRIVER(name, ...) assert_int_equal(((__typeof__(name) *)driver_function(#name))(__VA_ARGS__), CUDA_SUCCESS)

// Makes the smallest green context current.
static CUgreenCtx enter_green_context(void) {
    CUdevResource all, share;
    CUdevResourceDesc description = NULL;
    CUgreenCtx green = NULL;
    CUcontext context = NULL;
    unsigned share_count = 1;
    DRIVER(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(cuDevSmResourceSplitByCount, &share, &share_count, &all, NULL, 0, 8);
    DRIVER(cuDevResourceGenerateDesc, &description, &share, 1);
    DRIVER(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER(cuCtxFromGreenCtx, &context, green);
    expect_ok(BSM_CU(CtxSetCurrent, context));
    return green;
}

static void leave_green_context(CUgreenCtx green) {
    expect_ok(BSM_CU(CtxSetCurrent, rig.context));
    DRIVER(cuGreenCtxDestroy, green);
}

// A launch into a blocking stream that is being captured fails if it so much as touches the legacy stream.
static void launch_through_graph(const bsm_gemm *gemm, const bsm_operands *operands) {
    CUstream stream = NULL;
    CUgraph graph = NULL;
    CUgraphExec replayable = NULL;
    expect_ok(BSM_CU(StreamCreate, &stream, CU_STREAM_DEFAULT));
    expect_ok(BSM_CU(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_ok(bsm_launch(gemm, operands, stream));
    expect_ok(BSM_CU(StreamEndCapture, stream, &graph));
    expect_ok(BSM_CU(GraphInstantiateWithFlags, &replayable, graph, 0));
    expect_ok(BSM_CU(GraphLaunch, replayable, stream));
    expect_ok(BSM_CU(StreamSynchronize, stream));
    bsm_cu.GraphExecDestroy(replayable);
    bsm_cu.GraphDestroy(graph);
    bsm_cu.StreamDestroy(stream);
}

static void expect_right_in_a_green_context(const bsm_gemm *gemm, int m, bool captured) {
    const bsm_problem problem = layer(m);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
    CUgreenCtx green = enter_green_context();
    if (captured)
        launch_through_graph(gemm, &operands);
    else
        expect_ok(bsm_launch(gemm, &operands, NULL));
    expect_ok(BSM_CU(StreamSynchronize, NULL));
    leave_green_context(green);
    expect_verified(&workload);
    bsm_workload_destroy(&workload);
}

TEST(a_gemm_serves_its_devices_primary_and_green_contexts_alike) {
    const bsm_line path = cache_with(CLUSTER_OF_8, WIDER);
    for (int prepares_in_green = 0; prepares_in_green < 2; prepares_in_green++) {
        bsm_gemm *gemm = NULL;
        CUgreenCtx green = prepares_in_green ? enter_green_context() : NULL;
        CUcontext before = NULL, after = NULL;
        expect_ok(BSM_CU(CtxGetCurrent, &before));
        expect_ok(prepare(path.text, 8, (bsm_prepare_options){.max_m = 512}, &gemm));
        expect_ok(BSM_CU(CtxGetCurrent, &after));
        assert_ptr_equal(before, after);
        if (green) leave_green_context(green);

        expect_right_at(gemm, 8);
        expect_right_in_a_green_context(gemm, 8, false);
        expect_right_in_a_green_context(gemm, is_emulated() ? 20 : 512, false);
        expect_right_in_a_green_context(gemm, 8, true);
        bsm_release(gemm);
    }
}

#define CASE(name) cmocka_unit_test_teardown(name, restore_emulator)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(a_winner_that_no_longer_compiles_gives_way_step_by_step),
        CASE(a_winner_whose_cluster_does_not_fit_gives_way),
        CASE(a_cubin_that_the_driver_refuses_is_compiled_again_or_gives_way),
        CASE(a_full_gpu_is_an_error_and_no_reason_to_take_a_worse_kernel),
        CASE(one_prepare_compiles_its_kernels_at_once),
        CASE(threads_compile_at_once_and_no_source_twice),
        CASE(a_gemm_serves_its_devices_primary_and_green_contexts_alike),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
