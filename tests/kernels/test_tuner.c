// The tuner against candidates that are wrong, fault, hang or kill their worker. The tuner has no hook for this:
// a saboteur's cubin is planted in the cache, under the key of the honest source.
#include "rig.h"

#include "compiler.h"
#include "lookup.h"
#include "search/emit.h"
#include "tune.h"

#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int width; // of its tile, which gives it a cubin of its own
    const char *honest, *planted;
    const char *stage, *reason;
} saboteur;

static const char HONEST[] = "sm90_cooperative tile=128x160 cluster=2x1";
static const char ENTRY[] = "if (args.release_early)", STORE[] = "epilogue.store(tile, sum);";

static bsm_kernel kernel_of_width(const bsm_problem *problem, int width) {
    bsm_line config = {0};
    bsm_line_add(&config, "sm90_cooperative tile=64x%d store_slots=0", width);
    return kernel_of(problem, &rig.device, config.text);
}

static void plant(bsm_store *store, const bsm_kernel *kernel, const saboteur *s) {
    char *source = NULL;
    expect_ok(bsm_emit(kernel, &source));
    char *changed = with_replacement(source, s->honest, s->planted);
    bsm_cubin cubin;
    expect_ok(bsm_compile(changed, rig.device.arch, &cubin));
    cubin.key = bsm_source_key(source, rig.device.arch);
    assert_true(bsm_store_put_cubin(store, &cubin));
    free(cubin.image);
    free(changed);
    free(source);
}

static void add_honest(bsm_store *store, const bsm_problem *problem, int band, bsm_space *space) {
    bsm_line config = {0};
    bsm_line_add(&config, "%s band=%d", HONEST, band);
    const bsm_kernel kernel = kernel_of(problem, &rig.device, config.text);
    assert_true(bsm_store_put_cubin(store, cubin_of(&kernel)));
    expect_ok(bsm_space_add(space, &kernel));
}

static bsm_store *open_store(const char *path) {
    bsm_store *store = NULL;
    expect_ok(bsm_store_status(bsm_store_open(path, true, &store)));
    return store;
}

static bsm_status try_tune(bsm_tuner_options options, const bsm_space *space, bsm_outcome *outcome) {
    bsm_tuner *tuner = NULL;
    expect_ok(bsm_tuner_open(&options, &tuner));
    const bsm_status status = bsm_tuner_run(tuner, &(bsm_assignment){.space = space}, outcome);
    bsm_tuner_close(tuner);
    return status;
}

static bsm_outcome tune(bsm_store *store, const bsm_space *space) {
    bsm_outcome outcome;
    expect_ok(try_tune((bsm_tuner_options){.store = store, .deadline_s = 3}, space, &outcome));
    return outcome;
}

static void list_row(void *rows, const bsm_result *row) {
    bsm_buffer_add(rows, "%s: %s: %s\n", row->config, row->stage ? row->stage : "", row->reason ? row->reason : "");
}

// One line for each row. The caller frees it.
static char *rows_of(bsm_store *store, bsm_result_table table) {
    bsm_buffer rows = {0};
    bsm_buffer_append(&rows, "", 0);
    assert_true(bsm_store_visit(store, table, (bsm_result_filter){.m = -1}, list_row, &rows));
    return rows.text;
}

static void expect_failure_stored(const char *failures, const bsm_problem *problem, const saboteur *s) {
    const bsm_kernel kernel = kernel_of_width(problem, s->width);
    const char *row = strstr(failures, bsm_config_text(&kernel.config).text);
    if (!row) give_up("no failure is stored for \"%s\"", s->planted);
    bsm_line line = {0};
    bsm_line_add(&line, "%.*s", (int)strcspn(strchr(row, ':'), "\n"), strchr(row, ':'));
    expect_in(line.text, s->stage);
    expect_in(line.text, s->reason);
}

// Each saboteur runs straight after an honest candidate, on the same buffers.
static void expect_exactly_these_fail(const bsm_problem *problem, const saboteur *saboteurs, int count, int total) {
    bsm_store *store = open_store(scratch_file().text);
    bsm_space space = {0};
    for (int i = 0; space.count < total; i++) {
        add_honest(store, problem, i + 1, &space);
        if (i >= count) continue;
        const bsm_kernel kernel = kernel_of_width(problem, saboteurs[i].width);
        if (saboteurs[i].honest) plant(store, &kernel, &saboteurs[i]);
        expect_ok(bsm_space_add(&space, &kernel));
    }
    for (int run = 0; run < 2; run++) {
        const bsm_outcome outcome = tune(store, &space);
        assert_int_equal(outcome.failed, count);
        assert_int_equal(outcome.passed, total - count);
        assert_int_equal(outcome.resumed, run ? total : 0);
        assert_true(outcome.timing.time_us > 0);
        expect_in(bsm_config_text(&outcome.winner).text, "tile=128x160");
    }
    char *failures = rows_of(store, BSM_FAILURES);
    for (int i = 0; i < count; i++) expect_failure_stored(failures, problem, &saboteurs[i]);
    free(failures);
    bsm_space_free(&space);
    bsm_store_close(store);
}

TEST(a_wrong_candidate_never_wins) {
    static const saboteur saboteurs[] = {
        {16, STORE, "", "check", "outputs are wrong"},
        {24, "{ return args.steps; }", "{ return args.steps - 1; }", "check", "outputs are wrong"},
        {32, "columns[i] = four.x,", "columns[i] = 1.0f / 140,", "check", "outputs are wrong"},
        {40, "return below(i) < m_left", "return below(i) <= m_left", "check", "outside the output"},
        {48, STORE, "if (tile.first[0] < 192) epilogue.store(tile, sum);", "check", "at M=261"},
    };
    const bsm_problem problem = problem_of("scaled_mm fp8-block 129x256x384");
    expect_exactly_these_fail(&problem, saboteurs, BSM_COUNT(saboteurs), 2 * BSM_COUNT(saboteurs));
}

TEST(a_fault_hang_or_crash_costs_one_candidate) {
    const saboteur saboteurs[] = {
        {16, ENTRY, "barrier_arrive(shared_base() + 500000); if (args.release_early)", "fault", "CUDA_ERROR"},
        {24, ENTRY,
         is_emulated() ? "for (volatile int i = 0; !i;) {} if (args.release_early)"
                       : "for (i64 start = clock64(); clock64() - start < 9000000000;) {} if (args.release_early)",
         "hang", "no answer within 3 s"},
        // A real kernel cannot kill its process, and a real NVRTC cannot be told to fail.
        {32, ENTRY, "__builtin_abort(); if (args.release_early)", "crash", "the worker died"},
        {56, NULL, NULL, "compile", ""},
    };
    setenv("BSM_EMULATOR_REJECT", "MMA_N = 56;", 1);
    const bsm_problem problem = problem_of("scaled_mm fp8-block 128x128x128");
    expect_exactly_these_fail(&problem, saboteurs, is_emulated() ? BSM_COUNT(saboteurs) : 2, 20);
    unsetenv("BSM_EMULATOR_REJECT");
}

TEST(a_winner_that_turns_out_wrong_is_dropped) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 129x256x384");
    const bsm_line path = scratch_file();
    bsm_space space = {0};
    const bsm_kernel kernel = kernel_of_width(&problem, 16);
    expect_ok(bsm_space_add(&space, &kernel));
    store_winner(path.text, &problem, bsm_config_text(&kernel.config).text);
    bsm_store *store = open_store(path.text);
    plant(store, &kernel, &(saboteur){.honest = STORE, .planted = ""});
    bsm_outcome outcome;
    expect_error(try_tune((bsm_tuner_options){.store = store}, &space, &outcome), BSM_ERROR_UNSUPPORTED,
                 "no candidate");
    char *winners = rows_of(store, BSM_WINNERS);
    assert_string_equal(winners, "");
    free(winners);
    bsm_space_free(&space);
    bsm_store_close(store);
}

// ---- Bad moments

typedef struct {
    bsm_problem problem;
    bsm_kernel kernel;
    bsm_space space;
    bsm_store *store;
} lone_candidate;

static lone_candidate lone_candidate_in_new_cache(void) {
    lone_candidate lone = {.problem = problem_of("scaled_mm fp8-block 128x128x128")};
    lone.kernel = kernel_of_width(&lone.problem, 16);
    expect_ok(bsm_space_add(&lone.space, &lone.kernel));
    lone.store = open_store(scratch_file().text);
    return lone;
}

static void expect_one_winner_and_close(lone_candidate *lone, int failure_count) {
    bsm_store_summary summary;
    assert_true(bsm_store_summarize(lone->store, &summary));
    assert_int_equal(summary.winners, 1);
    assert_int_equal(summary.failures, failure_count);
    bsm_space_free(&lone->space);
    bsm_store_close(lone->store);
}

TEST(a_worker_that_is_killed_stopped_or_crashes_once_condemns_no_kernel) {
    if (!is_emulated()) skip(); // a real kernel cannot signal its process
    static const saboteur signals_once = {
        .honest = "const int warp = warp_uniform",
        .planted = "char *c_getenv(const char *) __asm__(\"getenv\"); int c_raise(int) __asm__(\"raise\");"
                   "int c_unlink(const char *) __asm__(\"unlink\");"
                   "if (c_unlink(c_getenv(\"TRIGGER\")) == 0) c_raise(*c_getenv(\"SIGNAL\"));"
                   "const int warp = warp_uniform"};
    static const char signals[] = {SIGKILL, SIGSTOP, SIGABRT};
    for (int i = 0; i < BSM_COUNT(signals); i++) {
        lone_candidate lone = lone_candidate_in_new_cache();
        plant(lone.store, &lone.kernel, &signals_once);
        const bsm_line trigger = scratch_file();
        bsm_store_close(open_store(trigger.text));
        setenv("TRIGGER", trigger.text, 1);
        setenv("SIGNAL", (char[]){signals[i], 0}, 1);
        assert_int_equal(tune(lone.store, &lone.space).failed, 0);
        assert_int_not_equal(access(trigger.text, F_OK), 0);
        expect_one_winner_and_close(&lone, 0);
    }
}

TEST(a_stored_failure_that_never_repeated_or_is_another_toolchains_is_tried_again) {
    static const char *const causes[][2] = {
        {"hang", ""}, {"crash", ""}, {"compile", ""}, {"compile", "nvrtc 12.0"}, {"load", "nvrtc 12.0, driver 12.0"}};
    for (int i = 0; i < BSM_COUNT(causes); i++) {
        lone_candidate lone = lone_candidate_in_new_cache();
        const bsm_line problem = bsm_problem_key(&lone.problem), config = bsm_config_text(&lone.kernel.config);
        const bsm_cubin *cubin = cubin_of(&lone.kernel);
        const bsm_result failure = {problem.text, lone.problem.m,  rig.device.arch,       rig.device.card,
                                    config.text,  cubin->key.text, .stage = causes[i][0], .toolchain = causes[i][1]};
        assert_true(bsm_store_put_cubin(lone.store, cubin) && bsm_store_put(lone.store, BSM_FAILURES, &failure));
        assert_int_equal(tune(lone.store, &lone.space).passed, 1);
        expect_one_winner_and_close(&lone, 0);
    }
}

TEST(a_winner_outlasts_a_driver_that_cannot_load_it) {
    if (!is_emulated()) skip();
    lone_candidate lone = lone_candidate_in_new_cache();
    if (!lone.space.kernels) give_up("the space is empty");
    lone.space.kernels[0] = kernel_of(&lone.problem, &rig.device, HONEST);
    tune(lone.store, &lone.space);
    setenv("BSM_EMULATOR_MAX_CLUSTER", "1", 1);
    bsm_outcome outcome;
    const bsm_status status = try_tune((bsm_tuner_options){.store = lone.store, .retune = true}, &lone.space, &outcome);
    unsetenv("BSM_EMULATOR_MAX_CLUSTER");
    expect_error(status, BSM_ERROR_UNSUPPORTED, "no candidate");
    expect_one_winner_and_close(&lone, 1);
}

TEST(a_time_of_one_method_is_not_resumed_under_the_other) {
    lone_candidate lone = lone_candidate_in_new_cache();
    static const bsm_method methods[] = {BSM_BACK_TO_BACK, BSM_SERVING, BSM_SERVING};
    bsm_tuner *tuner = NULL;
    expect_ok(bsm_tuner_open(&(bsm_tuner_options){.store = lone.store}, &tuner));
    for (int i = 0; i < BSM_COUNT(methods); i++) {
        bsm_outcome outcome;
        expect_ok(bsm_tuner_run(tuner, &(bsm_assignment){.space = &lone.space, .method = methods[i]}, &outcome));
        assert_int_equal(outcome.timing.method, methods[i]);
        assert_int_equal(outcome.resumed, i == 2);
    }
    bsm_tuner_close(tuner);
    expect_one_winner_and_close(&lone, 0);
}

TEST(a_pruned_search_leaves_its_space_only_if_it_may_and_only_once) {
    lone_candidate lone = lone_candidate_in_new_cache();
    bsm_assignment assignment = {.space = &lone.space, .effort = BSM_TIME_PROMISING};
    bsm_outcome confined, varied, repeated;
    bsm_tuner *tuner = NULL;
    expect_ok(bsm_tuner_open(&(bsm_tuner_options){.store = lone.store}, &tuner));
    expect_ok(bsm_tuner_run(tuner, &assignment, &confined));
    assignment.may_vary = true;
    assignment.method = BSM_SERVING;
    expect_ok(bsm_tuner_run(tuner, &assignment, &varied));
    expect_ok(bsm_tuner_run(tuner, &assignment, &repeated));
    bsm_tuner_close(tuner);
    assert_int_equal(confined.passed, 1);
    assert_true(varied.passed > 1);
    assert_int_equal(varied.compiled, 0);
    assert_true(repeated.kept_incumbent);
    assert_int_equal(repeated.resumed, repeated.passed);
    expect_one_winner_and_close(&lone, 0);
}

// ---- A killed tuner

enum { CANDIDATES = 20 };
static const char DIE_HALF_WAY[] = "--die-half-way";

static void die_half_way(void *context, int done, int total) {
    (void)context;
    if (2 * done == total) raise(SIGKILL);
}

static bsm_space honest_space(void) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 128x128x128");
    const bsm_device device = h100();
    bsm_space space = {0};
    for (int band = 1; band <= CANDIDATES; band++) {
        bsm_line config = {0};
        bsm_line_add(&config, "%s band=%d", HONEST, band);
        const bsm_kernel kernel = kernel_of(&problem, &device, config.text);
        expect_ok(bsm_space_add(&space, &kernel));
    }
    return space;
}

static int tune_until_killed(const char *path) {
    const bsm_space space = honest_space();
    bsm_outcome outcome;
    return (int)try_tune((bsm_tuner_options){.store = open_store(path), .progress = die_half_way}, &space, &outcome);
}

TEST(a_rerun_does_only_what_is_left) {
    bsm_line path = scratch_file();
    char *arguments[] = {"test_tuner", (char *)DIE_HALF_WAY, path.text, NULL};
    pid_t child = 0;
    int ending = 0;
    assert_int_equal(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
    assert_int_equal(waitpid(child, &ending, 0), child);
    assert_true(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL);

    bsm_store *store = open_store(path.text);
    bsm_space space = honest_space();
    const bsm_outcome outcome = tune(store, &space);
    assert_int_equal(outcome.resumed, CANDIDATES / 2);
    assert_int_equal(outcome.passed, CANDIDATES);
    assert_int_equal(outcome.compiled, 0);
    bsm_space_free(&space);
    bsm_store_close(store);
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], DIE_HALF_WAY) == 0) return tune_until_killed(argv[2]);
    setenv("BSM_EMULATOR_SKIP_REPLAYS", "1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_candidate_never_wins),
        cmocka_unit_test(a_winner_that_turns_out_wrong_is_dropped),
        cmocka_unit_test(a_worker_that_is_killed_stopped_or_crashes_once_condemns_no_kernel),
        cmocka_unit_test(a_stored_failure_that_never_repeated_or_is_another_toolchains_is_tried_again),
        cmocka_unit_test(a_winner_outlasts_a_driver_that_cannot_load_it),
        cmocka_unit_test(a_time_of_one_method_is_not_resumed_under_the_other),
        cmocka_unit_test(a_pruned_search_leaves_its_space_only_if_it_may_and_only_once),
        cmocka_unit_test(a_rerun_does_only_what_is_left),
        cmocka_unit_test(a_fault_hang_or_crash_costs_one_candidate),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
