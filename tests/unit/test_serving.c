// Many servers on one cache, on the stand-in driver. Each is a forked process, so this one never starts the driver.
#include "../expect.h"
#include "store_fixture.h"

#include "compiler.h"
#include "driver.h"
#include "file.h"
#include "lookup.h"
#include "shapes_file.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define CONFIG "sm90_swap tile=8x64 stages=2"
#define CARD "blocksmith emulator (6 SMs)"
#define LOG "misses.csv"

// A cmocka assertion would jump back into the parent's list of tests.
#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) return fprintf(stderr, "not %s: %s\n", #condition, bsm_last_error()), false;                 \
    } while (0)

static bsm_problem layer(int m) { return problem_of("scaled_mm fp8-block %dx128x256", m); }

static bsm_kernel the_kernel(void) {
    const bsm_problem problem = layer(8);
    const bsm_device device = h100();
    return kernel_of(&problem, &device, CONFIG);
}

// The winner for M = 8, without its cubin.
static void make_cold_cache(const char *path) {
    const bsm_kernel kernel = the_kernel();
    const bsm_line key = bsm_problem_key(&kernel.problem), config = bsm_config_text(&kernel.config);
    bsm_cubin_key cubin_key;
    expect_ok(bsm_kernel_key(&kernel, &cubin_key));
    bsm_store *store = open_store(path, true);
    put(store, BSM_WINNERS, (bsm_result){key.text, 8, "sm_90a", CARD, config.text, cubin_key.text, .time_us = 5});
    bsm_store_close(store);
}

static bsm_cubin stored_cubin(const char *path) {
    const bsm_kernel kernel = the_kernel();
    bsm_cubin cubin;
    expect_ok(bsm_kernel_key(&kernel, &cubin.key));
    bsm_store *store = open_store(path, false);
    assert_ok(bsm_store_get_cubin(store, cubin.key.text, &cubin));
    bsm_store_close(store);
    return cubin;
}

static bool has_the_cubin(const char *path) {
    const bsm_cubin cubin = stored_cubin(path);
    free(cubin.image);
    return cubin.bytes > 0;
}

static bsm_status start_driver(void) {
    CUcontext context = NULL;
    BSM_TRY(bsm_driver_load());
    BSM_TRY(BSM_CU(DevicePrimaryCtxRetain, &context, 0));
    return BSM_CU(CtxSetCurrent, context);
}

static bsm_status prepare_in(bsm_cache *cache, int m, bsm_prepare_options options, bsm_choice *choice) {
    const bsm_problem problem = layer(m);
    bsm_gemm *gemm = NULL;
    options.size = sizeof options;
    *choice = (bsm_choice){.size = sizeof *choice};
    BSM_TRY(start_driver());
    BSM_TRY(bsm_prepare(cache, &problem, &options, &gemm));
    const bsm_status status = bsm_describe(gemm, m, choice);
    bsm_release(gemm);
    return status;
}

static bsm_status serve(const char *path, bsm_open_options options, bsm_choice *choice) {
    bsm_cache *cache = NULL;
    options.size = sizeof options;
    BSM_TRY(bsm_open(path, &options, &cache));
    const bsm_status status = prepare_in(cache, 8, (bsm_prepare_options){0}, choice);
    bsm_close(cache);
    return status;
}

static bool compile_and_keep(int rank) {
    (void)rank;
    bsm_choice choice;
    REQUIRE(serve(CACHE, (bsm_open_options){.writable = 1}, &choice) == BSM_OK && choice.compiled);
    return true;
}

static void make_warm_cache(void) {
    make_cold_cache(CACHE);
    assert_int_equal(race(1, compile_and_keep), 1);
}

// ---- A read-only image

static bool serve_as_nobody_without_nvrtc(int rank) {
    (void)rank;
    bsm_choice choice;
    unsetenv("HOME");
    setenv("BLOCKSMITH_NVRTC", "absent.so", 1);
    REQUIRE(bsm_compiler_load(NULL) == BSM_ERROR_NO_COMPILER);
    REQUIRE(give_up_root() && serve(CACHE, (bsm_open_options){0}, &choice) == BSM_OK);
    REQUIRE(choice.origin == BSM_ORIGIN_EXACT && !choice.compiled);
    return true;
}

// The build folder may be closed to that user, and the stand-in's cubin is only the path of a library in it.
static void preload_the_emulators_libraries(void) {
    const bsm_cubin cubin = stored_cubin(CACHE);
    assert_non_null(dlopen("libcuda.so.1", RTLD_NOW));
    assert_non_null(dlopen(strchr(cubin.image, '/'), RTLD_NOW));
    free(cubin.image);
}

TEST(a_read_only_cache_serves_64_strangers_even_while_a_writer_holds_its_lock) {
    make_warm_cache();
    preload_the_emulators_libraries();
    bsm_store *writer = open_store(CACHE, true);
    assert_int_equal(chmod(CACHE, 0444) || chmod(".", 0555), 0);
    assert_int_equal(race(64, serve_as_nobody_without_nvrtc), 64);
    assert_int_equal(count_files(), 1);

    assert_ok(bsm_store_begin(writer));
    assert_int_equal(race(4, serve_as_nobody_without_nvrtc), 4);
    bsm_store_close(writer);
}

static void add_warning(void *warnings, const char *message) { bsm_line_add(warnings, "[%.30s]", message); }

static bool fall_back_with_one_warning(int rank) {
    (void)rank;
    bsm_choice choice;
    bsm_line warnings = {0};
    bsm_open_options options = {.shipped = CACHE, .writable = 1};
    REQUIRE(serve("cut.db", options, &choice) == BSM_ERROR_CACHE);
    options.on_unusable_file = add_warning;
    options.user_data = &warnings;
    REQUIRE(serve("cut.db", options, &choice) == BSM_OK && choice.origin == BSM_ORIGIN_EXACT);
    REQUIRE(strcmp(warnings.text, "[cache 'cut.db' is damaged; res]") == 0);
    options.shipped = NULL;
    REQUIRE(serve("cut.db", options, &choice) == BSM_OK && choice.origin == BSM_ORIGIN_COST_MODEL);
    return true;
}

TEST(a_truncated_cache_can_be_passed_over) {
    make_cold_cache(CACHE);
    make_cold_cache("cut.db");
    assert_int_equal(truncate("cut.db", 5000), 0);
    assert_int_equal(race(1, fall_back_with_one_warning), 1);
    struct stat cut;
    assert_true(stat("cut.db", &cut) == 0 && cut.st_size == 5000);
}

// ---- A server that opens its cache, and then forks

static bsm_cache *inherited_cache;
static bsm_store *inherited_store;

static bool serve_from_the_inherited_cache(int rank) {
    (void)rank;
    bsm_choice choice;
    REQUIRE(chdir("/") == 0);
    REQUIRE(prepare_in(inherited_cache, 8, (bsm_prepare_options){.no_compile = 1}, &choice) == BSM_OK);
    bsm_close(inherited_cache);
    return choice.origin == BSM_ORIGIN_EXACT;
}

// The parent's connection has the file that was replaced, so only one of the child's own finds the cubin.
TEST(a_forked_child_makes_its_own_connection) {
    make_warm_cache();
    make_cold_cache("served.db");
    expect_ok(bsm_open("served.db", NULL, &inherited_cache));
    assert_int_equal(rename(CACHE, "served.db"), 0);
    assert_int_equal(race(4, serve_from_the_inherited_cache), 4);
    bsm_close(inherited_cache);
}

static bool close_the_inherited_store(int rank) { return (void)rank, bsm_store_close(inherited_store), true; }

TEST(a_forked_child_leaves_its_parents_transaction_alone) {
    inherited_store = open_store(CACHE, true);
    assert_ok(bsm_store_begin(inherited_store));
    put(inherited_store, BSM_WINNERS, measured(1, "config", 5));
    assert_int_equal(race(1, close_the_inherited_store), 1);
    assert_int_equal(access(CACHE "-journal", F_OK), 0);
    assert_ok(bsm_store_commit(inherited_store));
    bsm_store_close(inherited_store);
}

// ---- Ranks that race on a cold cache

enum { RANKS = 16, ROUNDS = 50 };
static pthread_barrier_t *barrier;

static bsm_line cache_of_round(int round) {
    bsm_line path = {0};
    bsm_line_add(&path, "%d.db", round);
    return path;
}

// A rank that fails goes on all the same, or the others would wait for it.
static bool serve_every_round(int rank) {
    (void)rank;
    int served = 0;
    for (int round = 0; round < ROUNDS; round++) {
        bsm_choice choice;
        pthread_barrier_wait(barrier);
        served += serve(cache_of_round(round).text, (bsm_open_options){.writable = 1}, &choice) == BSM_OK;
    }
    REQUIRE(served == ROUNDS);
    return true;
}

TEST(sixteen_ranks_all_get_a_kernel_from_a_cold_cache) {
    make_warm_cache(); // so that the stand-in compiler has the kernel at hand
    for (int round = 0; round < ROUNDS; round++) make_cold_cache(cache_of_round(round).text);
    barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    assert_int_equal(pthread_barrier_init(barrier, &shared, RANKS), 0);
    assert_int_equal(race(RANKS, serve_every_round), RANKS);
    for (int round = 0; round < ROUNDS; round++) assert_true(has_the_cubin(cache_of_round(round).text));
    munmap(barrier, sizeof *barrier);
}

// With SIGXFSZ ignored, a write past the limit fails. Otherwise it kills the process in mid-write.
static bool serve_on_a_full_disk(void (*on_signal)(int)) {
    bsm_choice choice;
    signal(SIGXFSZ, on_signal);
    REQUIRE(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){15000, 15000}) == 0); // room for the journal alone
    return serve("cold.db", (bsm_open_options){.writable = 1}, &choice) == BSM_OK && choice.compiled;
}

static bool fail_to_publish(int rank) { return (void)rank, serve_on_a_full_disk(SIG_IGN); }
static bool die_while_publishing(int rank) { return (void)rank, serve_on_a_full_disk(SIG_DFL); }

static bool publish(int rank) {
    (void)rank;
    bsm_choice choice;
    REQUIRE(serve("cold.db", (bsm_open_options){.writable = 1}, &choice) == BSM_OK);
    return true;
}

TEST(a_failed_or_killed_publisher_stops_nobody) {
    make_warm_cache();
    make_cold_cache("cold.db");
    assert_int_equal(race(1, fail_to_publish), 1);
    assert_false(has_the_cubin("cold.db"));
    assert_int_equal(race(1, die_while_publishing), 0);
    assert_int_equal(access("cold.db-journal", F_OK), 0);
    assert_int_equal(race(RANKS, publish), RANKS);
    assert_true(has_the_cubin("cold.db"));
}

// ---- The miss log

static bool hit_and_miss(int rank) {
    (void)rank;
    bsm_cache *cache = NULL;
    bsm_choice choice;
    setenv("BLOCKSMITH_MISS_LOG", LOG, 1);
    REQUIRE(bsm_open(CACHE, NULL, &cache) == BSM_OK && chdir("/") == 0);
    REQUIRE(prepare_in(cache, 8, (bsm_prepare_options){0}, &choice) == BSM_OK);
    REQUIRE(prepare_in(cache, 9, (bsm_prepare_options){0}, &choice) == BSM_OK);
    REQUIRE(prepare_in(cache, 5, (bsm_prepare_options){.max_m = 40}, &choice) == BSM_OK);
    REQUIRE(prepare_in(cache, 3, (bsm_prepare_options){.last_origin = BSM_ORIGIN_EXACT}, &choice) ==
            BSM_ERROR_NOT_FOUND);
    REQUIRE(strstr(bsm_last_error(), "no kernel for"));
    return true;
}

TEST(servers_log_each_miss_once_in_a_form_that_the_tuner_reads) {
    make_warm_cache();
    assert_int_equal(race(8, hit_and_miss), 8);
    static const int missed[] = {9, 16, 32, 40, 3};
    bsm_buffer expected = {0};
    bsm_buffer_add(&expected, "problem\n");
    for (int i = 0; i < BSM_COUNT(missed); i++)
        bsm_buffer_add(&expected, "scaled_mm fp8-block %dx128x256 out=bf16\n", missed[i]);
    char *text;
    size_t length;
    expect_ok(bsm_read_file(LOG, &text, &length));
    assert_string_equal(text, expected.text);
    free(text);
    free(expected.text);

    const bsm_draft defaults = {0};
    bsm_problem_list list = {0};
    expect_ok(bsm_read_shapes_file(LOG, &defaults, &list, &(bsm_line){0}));
    assert_int_equal(list.count, BSM_COUNT(missed));
    for (int i = 0; i < list.count; i++) assert_int_equal(list.problems[i].m, missed[i]);
    bsm_problem_list_free(&list);
}

static bool miss_with_room_for_half_a_line(int rank) {
    (void)rank;
    bsm_cache *cache = NULL;
    bsm_choice choice;
    const bsm_open_options options = {sizeof options, .miss_log = LOG};
    REQUIRE(bsm_open(CACHE, &options, &cache) == BSM_OK && setrlimit(RLIMIT_FSIZE, &(struct rlimit){30, 30}) == 0);
    return prepare_in(cache, 9, (bsm_prepare_options){0}, &choice) == BSM_OK;
}

TEST(a_full_disk_fails_no_server_and_leaves_no_half_line) {
    make_warm_cache();
    assert_int_equal(race(1, miss_with_room_for_half_a_line), 1);
    struct stat log;
    assert_true(stat(LOG, &log) == 0 && log.st_size == sizeof "problem\n" - 1);
}

TEST(a_log_that_cannot_be_kept_is_refused_at_once) {
    make_cold_cache(CACHE);
    static const char *const cases[][2] = {
        {CACHE, "holds something else"}, {"absent/" LOG, "No such file"}, {"/dev/null", "not a regular file"}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        bsm_cache *cache = NULL;
        const bsm_open_options options = {sizeof options, .miss_log = cases[i][0]};
        expect_error(bsm_open(CACHE, &options, &cache), BSM_ERROR_CACHE, cases[i][1]);
    }
    assert_false(has_the_cubin(CACHE)); // which shows that it still opens
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_read_only_cache_serves_64_strangers_even_while_a_writer_holds_its_lock),
        STORE_TEST(a_truncated_cache_can_be_passed_over),
        STORE_TEST(a_forked_child_makes_its_own_connection),
        STORE_TEST(a_forked_child_leaves_its_parents_transaction_alone),
        STORE_TEST(sixteen_ranks_all_get_a_kernel_from_a_cold_cache),
        STORE_TEST(a_failed_or_killed_publisher_stops_nobody),
        STORE_TEST(servers_log_each_miss_once_in_a_form_that_the_tuner_reads),
        STORE_TEST(a_full_disk_fails_no_server_and_leaves_no_half_line),
        STORE_TEST(a_log_that_cannot_be_kept_is_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
