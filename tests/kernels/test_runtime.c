// The public API, as a server uses it: under capture, from threads and in several contexts.
#include "rig.h"

#include <pthread.h>

static const char SMALL_M[] = "sm90_swap tile=8x64 split=3 stages=4",
                  LARGE_M[] = "sm90_cooperative tile=128x160 cluster=2x1";

// A layer of real size on a card, and one that the emulator can run.
static bsm_problem layer(int m) {
    return problem_of("scaled_mm fp8-block %dx%s", m, is_emulated() ? "128x384" : "4096x4096");
}

static bsm_gemm *prepared(const char *path, const bsm_problem *problem, bsm_prepare_options options) {
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    options.size = sizeof options;
    expect_ok(bsm_open(path, &(bsm_open_options){sizeof(bsm_open_options), .writable = 1}, &cache));
    const bsm_status status = bsm_prepare(cache, problem, &options, &gemm);
    bsm_close(cache);
    expect_ok(status);
    return gemm;
}

static bsm_choice choice_at(const bsm_gemm *gemm, int64_t m) {
    bsm_choice choice = {.size = sizeof choice};
    expect_ok(bsm_describe(gemm, m, &choice));
    return choice;
}

static void expect_serves(const bsm_gemm *gemm, bsm_problem problem) {
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_launch(gemm, &operands, rig.stream));
    expect_verified(&workload);
    bsm_workload_destroy(&workload);
}

static bsm_gemm *prepared_range(int max_m) {
    const bsm_line path = scratch_file();
    static const int tuned[] = {1, 16, 32, 128};
    for (int i = 0; i < BSM_COUNT(tuned); i++) {
        const bsm_problem problem = layer(tuned[i]);
        store_winner(path.text, &problem, tuned[i] < 32 ? SMALL_M : LARGE_M);
    }
    const bsm_problem from_zero = layer(0);
    return prepared(path.text, &from_zero, (bsm_prepare_options){.max_m = max_m, .no_compile = 1});
}

TEST(borrowed_winners_are_right_and_say_so) {
    bsm_gemm *gemm = prepared_range(8193);
    static const int borrowed[] = {17, 24, 33, 129, 8193};
    for (int i = 0; i < BSM_COUNT(borrowed); i++) {
        assert_int_equal(choice_at(gemm, borrowed[i]).origin, BSM_ORIGIN_NEAREST_M);
        expect_serves(gemm, layer(borrowed[i]));
    }
    assert_int_equal(choice_at(gemm, 32).origin, BSM_ORIGIN_EXACT);
    assert_int_equal(choice_at(gemm, 17).tuned_m, 32);
    expect_in(choice_at(gemm, 15).config, "sm90_swap");
    assert_int_equal(bsm_workspace_bytes(gemm), 0);
    bsm_release(gemm);
}

TEST(the_model_serves_an_empty_cache_and_its_cubin_is_kept) {
    const bsm_line path = scratch_file();
    const bsm_problem problem = layer(5);
    for (int run = 0; run < 2; run++) {
        bsm_gemm *gemm = prepared(path.text, &problem, (bsm_prepare_options){0});
        const bsm_choice choice = choice_at(gemm, 5);
        assert_int_equal(choice.origin, BSM_ORIGIN_COST_MODEL);
        assert_int_equal(choice.compiled, run == 0);
        assert_true(choice.time_us == 0);
        expect_serves(gemm, problem);
        bsm_release(gemm);
    }
}

TEST(a_cubin_too_new_for_the_driver_is_compiled_again) {
    const bsm_line path = scratch_file();
    const bsm_problem problem = layer(5);
    store_winner(path.text, &problem, SMALL_M);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, SMALL_M);
    char image[] = "for a later driver";
    const bsm_cubin cubin = {
        .key = cubin_of(&kernel)->key, .compiler = "nvrtc 99.0", .image = image, .bytes = sizeof image};
    bsm_store *store = NULL;
    assert_true(bsm_store_open(path.text, true, &store) && bsm_store_put_cubin(store, &cubin));
    bsm_store_close(store);
    for (int run = 0; run < 2; run++) {
        bsm_gemm *gemm = prepared(path.text, &problem, (bsm_prepare_options){0});
        assert_int_equal(choice_at(gemm, 5).compiled, run == 0);
        expect_serves(gemm, problem);
        bsm_release(gemm);
    }
}

TEST(the_models_next_choice_replaces_one_that_does_not_compile) {
    if (!is_emulated()) skip(); // a real NVRTC cannot be told to fail
    const bsm_problem problem = layer(5);
    bsm_kernel first;
    expect_ok(bsm_model_choice(&problem, &rig.device, &first));
    bsm_line tile = {0};
    bsm_line_add(&tile, "TILE[] = {%d, %d}", first.sm90.tile[0], first.sm90.tile[1]);
    setenv("BSM_EMULATOR_REJECT", tile.text, 1);
    const bsm_line path = scratch_file();
    for (int no_compile = 0; no_compile < 2; no_compile++) {
        bsm_gemm *gemm = prepared(path.text, &problem, (bsm_prepare_options){.no_compile = no_compile});
        unsetenv("BSM_EMULATOR_REJECT");
        assert_int_equal(choice_at(gemm, 5).origin, BSM_ORIGIN_COST_MODEL);
        assert_string_not_equal(choice_at(gemm, 5).config, bsm_config_text(&first.config).text);
        expect_serves(gemm, problem);
        bsm_release(gemm);
    }
}

TEST(if_no_choice_compiles_the_error_is_the_compilers) {
    if (!is_emulated()) skip(); // a real NVRTC cannot be told to fail
    const bsm_problem problem = layer(5);
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    expect_ok(bsm_open(scratch_file().text, &(bsm_open_options){sizeof(bsm_open_options), .writable = 1}, &cache));
    setenv("BSM_EMULATOR_REJECT", "TILE", 1);
    const bsm_status status = bsm_prepare(cache, &problem, NULL, &gemm);
    unsetenv("BSM_EMULATOR_REJECT");
    expect_error(status, BSM_ERROR_COMPILE, "the source contains");
    bsm_close(cache);
}

// ---- Threads and capture

typedef struct {
    const bsm_gemm *gemm;
    bsm_operands operands;
    CUstream stream;
    int repeats;
    bsm_status status;
} job;

// A new thread has no current context.
static void *launch_job(void *context) {
    job *j = context;
    for (int i = 0; i < j->repeats && j->status == BSM_OK; i++)
        j->status = bsm_launch(j->gemm, &j->operands, j->stream);
    return NULL;
}

static void run_on_threads(job *jobs, int count) {
    pthread_t threads[2];
    for (int i = 0; i < count; i++) assert_int_equal(pthread_create(&threads[i], NULL, launch_job, &jobs[i]), 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < count; i++) assert_int_equal(jobs[i].status, BSM_OK);
}

// Global capture makes any allocation, load or wait fail, on any thread.
static void capture_a_new_m(bool on_another_thread) {
    bsm_gemm *gemm = prepared_range(256);
    const bsm_problem problem = layer(37);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    job cold = {gemm, bsm_workload_operands(&workload, 0), rig.stream, 1, BSM_OK};
    expect_ok(BSM_CU(StreamBeginCapture, rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (on_another_thread)
        run_on_threads(&cold, 1);
    else
        expect_ok(bsm_launch(gemm, &cold.operands, rig.stream));
    expect_ok(bsm_launch(gemm, &(bsm_operands){.size = sizeof(bsm_operands), .m = 0}, rig.stream));
    cold.operands.m = 257;
    expect_error(bsm_launch(gemm, &cold.operands, rig.stream), BSM_ERROR_ARGUMENT, "prepared for m from 0 to 256");
    expect_error(bsm_launch(NULL, &cold.operands, rig.stream), BSM_ERROR_ARGUMENT, "gemm is NULL");

    CUgraph graph = NULL;
    CUgraphExec replayable = NULL;
    expect_ok(BSM_CU(StreamEndCapture, rig.stream, &graph));
    expect_ok(BSM_CU(GraphInstantiateWithFlags, &replayable, graph, 0));
    expect_ok(BSM_CU(GraphLaunch, replayable, rig.stream));
    expect_verified(&workload);
    bsm_cu.GraphExecDestroy(replayable);
    bsm_cu.GraphDestroy(graph);
    bsm_workload_destroy(&workload);
    bsm_release(gemm);
}

TEST(a_new_m_launches_under_capture) { capture_a_new_m(false); }
TEST(a_new_m_launches_under_capture_from_another_thread) { capture_a_new_m(true); }

// A long GEMM that keeps half of the SMs to itself.
static void occupy_half_the_card(CUstream stream, bsm_workload *hog) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block %s sm_limit=%d",
                                           is_emulated() ? "128x128x128" : "8192x8192x8192", rig.device.sm_count / 2);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, LARGE_M);
    const bsm_launcher launcher = launcher_of(&kernel);
    *hog = workload_of(&problem, (bsm_workload_options){0});
    const bsm_operands operands = bsm_workload_operands(hog, 0);
    for (int i = 0; i < 100; i++) expect_ok(bsm_launcher_run(&launcher, &operands, stream));
}

TEST(every_repeat_gives_the_same_bits) {
    const bsm_problem problem =
        problem_of("scaled_mm fp8-block 17x%s out=fp32", is_emulated() ? "64x896" : "2048x2048");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, SMALL_M);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    expect_right(&workload, &kernel);
    void *first = read_output(&workload, NULL);
    for (int repeat = 0; repeat < (is_emulated() ? 10 : 1000); repeat++) {
        expect_right(&workload, &kernel);
        expect_output(&workload, first);
    }
    free(first);
    bsm_workload_destroy(&workload);
}

TEST(streams_share_a_split_k_gemm) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 16x%s", is_emulated() ? "64x896" : "512x7168");
    const bsm_line path = scratch_file();
    store_winner(path.text, &problem, SMALL_M);
    bsm_gemm *gemm = prepared(path.text, &problem, (bsm_prepare_options){0});
    bsm_workload workloads[2], hog = {0};
    CUstream streams[3];
    job jobs[2];
    void *serial[2];
    for (int i = 0; i < 3; i++) expect_ok(BSM_CU(StreamCreate, &streams[i], CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < 2; i++) {
        workloads[i] = workload_of(&problem, (bsm_workload_options){.seed = (uint64_t)i});
        jobs[i] = (job){gemm, bsm_workload_operands(&workloads[i], 0), streams[i], is_emulated() ? 10 : 10000, BSM_OK};
        expect_ok(bsm_launch(gemm, &jobs[i].operands, rig.stream));
        expect_verified(&workloads[i]);
        serial[i] = read_output(&workloads[i], NULL);
    }
    for (int crowded = 0; crowded < 2; crowded++) {
        for (int i = 0; i < 2; i++) expect_ok(bsm_workload_poison(&workloads[i]));
        expect_ok(BSM_CU(StreamSynchronize, rig.stream));
        if (crowded) occupy_half_the_card(streams[2], &hog);
        run_on_threads(jobs, 2);
        for (int i = 0; i < 3; i++) expect_ok(BSM_CU(StreamSynchronize, streams[i]));
        for (int i = 0; i < 2; i++) expect_output(&workloads[i], serial[i]);
    }
    for (int i = 0; i < 3; i++) bsm_cu.StreamDestroy(streams[i]);
    for (int i = 0; i < 2; i++) {
        free(serial[i]);
        bsm_workload_destroy(&workloads[i]);
    }
    bsm_workload_destroy(&hog);
    bsm_release(gemm);
}

// These wait for each other's work, though half of them find no SM until the rest have ended.
TEST(blocks_that_share_work_need_not_run_together) {
    skip_if_emulated("kernels that overlap");
    static const char *const cases[][2] = {
        {"quantize fp8-tensor 4096x0x4096", "sm90_quantize tile=4x2048 run=8 grid=holding"},
        {"scaled_mm mxfp8 2048x2048x2048", "sm90_cooperative tile=128x128 expand=fp8"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s", cases[i][0]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, cases[i][1]);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){.tilt = 20}), hog; // too wide to fold
        expect_right(&workload, &kernel);
        CUstream other;
        expect_ok(BSM_CU(StreamCreate, &other, CU_STREAM_NON_BLOCKING));
        occupy_half_the_card(other, &hog);
        for (int repeat = 0; repeat < 20; repeat++) expect_right(&workload, &kernel);
        expect_ok(BSM_CU(StreamSynchronize, other));
        bsm_cu.StreamDestroy(other);
        bsm_workload_destroy(&hog);
        bsm_workload_destroy(&workload);
    }
}

// A kernel that started early and did not wait would read the NaN that its predecessor is about to replace.
TEST(a_dependent_launch_sees_its_predecessors_output) {
    skip_if_emulated("kernels that overlap");
    const bsm_problem first = problem_of("mm bf16 128x128x65536"), second = problem_of("mm bf16 128x128x128");
    const bsm_kernel slow = kernel_of(&first, &rig.device, "sm90_cooperative tile=128x128 pdl=early");
    const bsm_launcher writer = launcher_of(&slow);
    bsm_workload written = workload_of(&first, (bsm_workload_options){0});
    const bsm_operands writing = bsm_workload_operands(&written, 0);
    for (int i = 0; i < 2 * SCHEDULE_COUNT; i++) {
        bsm_line config = {0};
        bsm_line_add(&config, "%s prefetch=2", SCHEDULES[i / 2]);
        if (strstr(config.text, "expand=")) continue;
        const bsm_kernel kernel = kernel_of(&second, &rig.device, config.text);
        const bsm_launcher reader = launcher_of(&kernel);
        bsm_workload read = workload_of(&second, (bsm_workload_options){0});
        read.parts[i % 2 ? BSM_B : BSM_A].array.data = written.parts[BSM_D].array.data;
        const bsm_operands reading = bsm_workload_operands(&read, 0);
        expect_ok(bsm_workload_poison(&written));
        expect_ok(bsm_launcher_run(&writer, &writing, rig.stream));
        expect_ok(bsm_launcher_run(&reader, &reading, rig.stream));
        expect_verified(&read);
        bsm_workload_destroy(&read);
    }
    bsm_workload_destroy(&written);
}

// ---- Contexts

static void launch_and_verify(const bsm_gemm *gemm, bsm_workload *workload, bool from_a_new_thread) {
    expect_ok(BSM_CU(CtxSetCurrent, workload->harness->context));
    job j = {gemm, bsm_workload_operands(workload, 0), workload->harness->stream, 1, BSM_OK};
    expect_ok(bsm_workload_poison(workload));
    if (from_a_new_thread)
        run_on_threads(&j, 1);
    else
        expect_ok(bsm_launch(gemm, &j.operands, j.stream));
    expect_verified(workload);
}

TEST(one_cache_serves_two_contexts) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 128x128x128");
    const bsm_line path = scratch_file();
    store_winner(path.text, &problem, LARGE_M);
    bsm_cache *cache = NULL;
    expect_ok(bsm_open(path.text, NULL, &cache));

    bsm_harness other = {.device = rig.device}, *harnesses[] = {&rig, &other};
    expect_ok(bsm_own_cubins_open(other.device.arch, &other.own_cubins));
    expect_ok(BSM_CU(CtxCreate, &other.context, 0, 0));
    expect_ok(BSM_CU(StreamCreate, &other.stream, CU_STREAM_NON_BLOCKING));
    bsm_gemm *gemms[2] = {0};
    bsm_workload workloads[2];
    for (int i = 0; i < 2; i++) {
        expect_ok(BSM_CU(CtxSetCurrent, harnesses[i]->context));
        expect_ok(bsm_prepare(cache, &problem, NULL, &gemms[i]));
        expect_ok(bsm_workload_create(harnesses[i], &problem, &(bsm_workload_options){0}, &workloads[i]));
    }
    for (int turn = 0; turn < 6; turn++) launch_and_verify(gemms[turn % 2], &workloads[turn % 2], turn >= 3);

    const bsm_operands operands = bsm_workload_operands(&workloads[0], 0);
    expect_error(bsm_launch(gemms[0], &operands, NULL), BSM_ERROR_ARGUMENT, "another CUDA context");
    bsm_release(gemms[0]);
    bsm_release(gemms[1]);
    bsm_workload_destroy(&workloads[1]);
    CUcontext second = other.context;
    bsm_harness_close(&other);
    expect_ok(BSM_CU(CtxDestroy, second));

    expect_ok(BSM_CU(CtxSetCurrent, NULL));
    expect_error(bsm_prepare(cache, &problem, NULL, &gemms[0]), BSM_ERROR_ARGUMENT, "no current CUDA context");
    expect_ok(BSM_CU(CtxSetCurrent, rig.context));
    bsm_workload_destroy(&workloads[0]);
    bsm_close(cache);
}

// ---- Arguments

TEST(a_refused_launch_writes_nothing) {
    bsm_gemm *gemm = prepared_range(16);
    const bsm_problem problem = layer(8);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    void *poison = read_output(&workload, NULL);
    const bsm_operands good = bsm_workload_operands(&workload, 0);
    bsm_operands bad = good;
    bad.a.data = (const char *)good.a.data + 1;
    expect_error(bsm_launch(gemm, &bad, rig.stream), BSM_ERROR_ARGUMENT, "a.data is 1 bytes past a multiple of 16");
    bad = good;
    bad.d.stride = 0;
    expect_error(bsm_launch(gemm, &bad, rig.stream), BSM_ERROR_ARGUMENT, "d.stride is 0");
    bad = good;
    bad.a.data = good.d.data;
    expect_error(bsm_launch(gemm, &bad, rig.stream), BSM_ERROR_ARGUMENT, "d overlaps a;");
    bad = good;
    bad.size = 0;
    expect_error(bsm_launch(gemm, &bad, rig.stream), BSM_ERROR_ARGUMENT, "operands.size");
    bad = good;
    bad.m = -1;
    expect_error(bsm_launch(gemm, &bad, rig.stream), BSM_ERROR_ARGUMENT, "m is -1");
    expect_output(&workload, poison);
    free(poison);
    bsm_workload_destroy(&workload);
    bsm_release(gemm);
}

TEST(a_newer_programs_structs_work_while_their_new_fields_are_zero) {
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    const bsm_line path = scratch_file();
    struct {
        bsm_problem known;
        int64_t newer;
    } problem = {layer(1), 0};
    store_winner(path.text, &problem.known, SMALL_M);
    problem.known.size = sizeof problem;
    expect_ok(bsm_open(path.text, NULL, &cache));
    expect_ok(bsm_prepare(cache, &problem.known, NULL, &gemm));
    bsm_release(gemm);
    problem.newer = 1;
    expect_error(bsm_prepare(cache, &problem.known, NULL, &gemm), BSM_ERROR_UNSUPPORTED, "sets a field");
    assert_null(gemm);
    bsm_close(cache);
}

TEST(empty_problems_need_no_kernel) {
    static const char *const shapes[] = {"0x128x128", "5x0x128"};
    for (int i = 0; i < BSM_COUNT(shapes); i++) {
        const bsm_problem problem = problem_of("mm bf16 %s", shapes[i]);
        bsm_gemm *gemm = prepared(scratch_file().text, &problem, (bsm_prepare_options){.no_compile = 1});
        expect_ok(bsm_launch(gemm, &(bsm_operands){.size = sizeof(bsm_operands), .m = problem.m}, rig.stream));
        bsm_release(gemm);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(borrowed_winners_are_right_and_say_so),
        cmocka_unit_test(the_model_serves_an_empty_cache_and_its_cubin_is_kept),
        cmocka_unit_test(a_cubin_too_new_for_the_driver_is_compiled_again),
        cmocka_unit_test(the_models_next_choice_replaces_one_that_does_not_compile),
        cmocka_unit_test(if_no_choice_compiles_the_error_is_the_compilers),
        cmocka_unit_test(a_new_m_launches_under_capture),
        cmocka_unit_test(a_new_m_launches_under_capture_from_another_thread),
        cmocka_unit_test(every_repeat_gives_the_same_bits),
        cmocka_unit_test(streams_share_a_split_k_gemm),
        cmocka_unit_test(blocks_that_share_work_need_not_run_together),
        cmocka_unit_test(a_dependent_launch_sees_its_predecessors_output),
        cmocka_unit_test(one_cache_serves_two_contexts),
        cmocka_unit_test(a_refused_launch_writes_nothing),
        cmocka_unit_test(a_newer_programs_structs_work_while_their_new_fields_are_zero),
        cmocka_unit_test(empty_problems_need_no_kernel),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
