#include "rig.h"

#include "compiler.h"
#include "helper.h"
#include "lookup.h"
#include "search/emit.h"
#include "search/isa.h"

#include <ftw.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

bsm_harness rig;
static bsm_compile_pool *pool;
static char scratch[] = "/tmp/blocksmith-kernels-XXXXXX";

const char *const SCHEDULES[] = {
    "sm90_cooperative tile=128x160 cluster=2x1",      "sm90_cooperative tile=256x128 cluster=1x2",
    "sm90_cooperative tile=128x128 split=2",          "sm90_pingpong tile=64x128 stages=3",
    "sm90_swap tile=8x64 split=3 stages=4 pdl=early", "sm90_swap tile=32x128 cluster=1x2",
    "sm90_swap tile=64x128 cluster=1x2 expand=a",     "sm90_cooperative tile=128x128 chain=4 expand=fp8",
};
const int SCHEDULE_COUNT = BSM_COUNT(SCHEDULES);

static const char *const PORTABLE_SCHEDULES[] = {"portable tile=64x128", "portable tile=8x32 slices=4 isa=sm80",
                                                 "sm100_block_scaled tile=32x128", "sm120_block_scaled tile=32x64"};

const char *usual_schedule(void) { return tests_portable() ? PORTABLE_SCHEDULES[0] : SCHEDULES[0]; }

// The compilers and the worker are this same program. glibc passes a constructor the arguments of main().
__attribute__((constructor)) static void serve_if_helper(int argc, char **argv) { bsm_serve_if_helper(argc, argv); }

int open_rig(void **state) {
    (void)state;
    if (mkdtemp(scratch) && bsm_harness_open(0, &rig) == BSM_OK && bsm_pool_open(NULL, 0, &pool) == BSM_OK) return 0;
    print_error("%s\n", bsm_last_error());
    return -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int close_rig(void **state) {
    (void)state;
    bsm_pool_close(pool);
    bsm_harness_close(&rig);
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

bool is_emulated(void) { return strstr(rig.device.card, "emulator") != NULL; }

void skip_if_emulated(const char *why) {
    if (!is_emulated()) return;
    print_message("skipped, as it needs a real GPU: %s\n", why);
    skip();
}

bool tests_portable(void) { return !bsm_has_own_families(&rig.device) || getenv("BSM_TEST_PORTABLE"); }

bool is_tested(const bsm_family *family) { return tests_portable() == !family->arch; }

bool try_tested(const bsm_problem *problem, const char *config, bsm_kernel *kernel) {
    return try_resolve(problem, &rig.device, config, kernel) == BSM_OK && is_tested(kernel->config.family);
}

bsm_line scratch_file(void) {
    static int count;
    bsm_line path = {0};
    bsm_line_add(&path, "%s/%d.db", scratch, count++);
    return path;
}

bsm_build *order_kernel(const bsm_kernel *kernel) {
    bsm_cubin_key key;
    bsm_build *build = NULL;
    expect_ok(bsm_kernel_key(kernel, &key));
    expect_ok(bsm_pool_order(pool, kernel, key, &build));
    return build;
}

const bsm_cubin *cubin_of(const bsm_kernel *kernel) {
    const bsm_cubin *cubin = NULL;
    expect_ok(bsm_pool_wait(pool, order_kernel(kernel), &cubin));
    return cubin;
}

bsm_status try_launcher(const bsm_kernel *kernel, bsm_launcher *launcher) {
    const bsm_cubin *cubin = NULL;
    BSM_TRY(bsm_pool_wait(pool, order_kernel(kernel), &cubin));
    return bsm_harness_load(&rig, kernel, cubin, launcher);
}

static void blame(const bsm_kernel *kernel, const char *reason) {
    give_up("%s with %s: %s", bsm_problem_text(&kernel->problem).text, bsm_config_text(&kernel->config).text, reason);
}

bsm_launcher launcher_of(const bsm_kernel *kernel) {
    bsm_launcher launcher;
    if (try_launcher(kernel, &launcher) != BSM_OK) blame(kernel, bsm_last_error());
    return launcher;
}

bsm_workload workload_of(const bsm_problem *problem, bsm_workload_options options) {
    bsm_workload workload;
    expect_ok(bsm_workload_create(&rig, problem, &options, &workload));
    return workload;
}

// A kernel that hangs would otherwise look like a slow test.
static bsm_line if_hung;

static void report_hang(int signal_number) {
    (void)signal_number;
    _exit(write(STDERR_FILENO, if_hung.text, strlen(if_hung.text)) < 0 ? 2 : 1);
}

static void watch(const bsm_kernel *kernel) {
    enum { CARD_SECONDS = 20, EMULATOR_SECONDS = 120 };
    if_hung = (bsm_line){0};
    bsm_line_add(&if_hung, "hung: %s with %s\n", bsm_problem_text(&kernel->problem).text,
                 bsm_config_text(&kernel->config).text);
    signal(SIGALRM, report_hang);
    alarm(is_emulated() ? EMULATOR_SECONDS : CARD_SECONDS);
}

double expect_right(bsm_workload *workload, const bsm_kernel *kernel) {
    const bsm_launcher launcher = launcher_of(kernel);
    bsm_check_result check;
    watch(kernel);
    const bsm_status status = bsm_workload_check(workload, &launcher, &check);
    alarm(0);
    if (status != BSM_OK) blame(kernel, bsm_last_error());
    if (!check.right) blame(kernel, check.why.text);
    return check.worst;
}

double expect_verified(bsm_workload *workload) {
    bsm_check_result check;
    expect_ok(bsm_workload_verify(workload, &check));
    if (!check.right) give_up("%s: %s", bsm_problem_text(&workload->problem).text, check.why.text);
    return check.worst;
}

void expect_fault_caught(const bsm_kernel *kernel, const char *honest, const char *planted, const char *verdict) {
    char *source = NULL;
    expect_ok(bsm_emit(kernel, &source));
    char *changed = with_replacement(source, honest, planted);
    bsm_cubin cubin;
    bsm_launcher launcher;
    bsm_check_result check;
    bsm_workload workload = workload_of(&kernel->problem, (bsm_workload_options){0});
    expect_ok(bsm_compile(changed, rig.device.arch, &cubin));
    expect_ok(bsm_harness_load(&rig, kernel, &cubin, &launcher));
    expect_ok(bsm_workload_check(&workload, &launcher, &check));
    assert_false(check.right);
    expect_in(check.why.text, verdict);
    bsm_workload_destroy(&workload);
    free(cubin.image);
    free(changed);
    free(source);
}

void *read_output(const bsm_workload *workload, size_t *bytes) {
    const bsm_workload_part *d = &workload->parts[BSM_D];
    const bsm_type type = (bsm_type)d->array.type;
    const size_t rows = (size_t)(d->array.groups * d->array.rows),
                 row_bytes = (size_t)bsm_bytes_of(type, d->array.columns);
    char *copy = malloc(d->set_bytes);
    if (!copy) give_up("out of memory");
    expect_ok(BSM_CU(MemcpyDtoHAsync, copy, d->memory, d->set_bytes, rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
    for (size_t row = 0; row < rows; row++)
        memmove(copy + row * row_bytes, copy + d->guard_bytes + row * (size_t)bsm_bytes_of(type, d->stride), row_bytes);
    if (bytes) *bytes = rows * row_bytes;
    return copy;
}

void expect_output(const bsm_workload *workload, const void *expected) {
    size_t bytes = 0;
    void *output = read_output(workload, &bytes);
    const bool same = memcmp(output, expected, bytes) == 0;
    free(output);
    if (!same) give_up("the bits of %s changed", bsm_problem_text(&workload->problem).text);
}

void store_winner(const char *path, const bsm_problem *problem, const char *config) {
    store_timed_winner(path, problem, config, 1);
}

void store_timed_winner(const char *path, const bsm_problem *problem, const char *config, double time_us) {
    const bsm_kernel kernel = kernel_of(problem, &rig.device, config);
    const bsm_cubin *cubin = cubin_of(&kernel);
    const bsm_line key = bsm_problem_key(problem), text = bsm_config_text(&kernel.config);
    const bsm_result winner = {key.text,  problem->m,      rig.device.arch,    rig.device.card,
                               text.text, cubin->key.text, .time_us = time_us, .rounds = 1};
    bsm_store *store = NULL;
    expect_ok(bsm_store_status(bsm_store_open(path, true, &store) && bsm_store_put_cubin(store, cubin) &&
                               bsm_store_put(store, BSM_WINNERS, &winner)));
    bsm_store_close(store);
}

bsm_space candidates_of(const bsm_problem *problem, const char *level) {
    const bool has_level = level && !is_emulated() && tests_portable() != bsm_has_own_families(&rig.device);
    bsm_space space = has_level ? space_of(problem, &rig.device, level) : (bsm_space){0};
    for (int i = 0; i < (tests_portable() ? BSM_COUNT(PORTABLE_SCHEDULES) : SCHEDULE_COUNT); i++) {
        bsm_kernel kernel;
        if (try_tested(problem, tests_portable() ? PORTABLE_SCHEDULES[i] : SCHEDULES[i], &kernel))
            expect_ok(bsm_space_add(&space, &kernel));
    }
    assert_true(space.count > 0);
    for (int i = 0; i < space.count; i++) order_kernel(&space.kernels[i]);
    return space;
}

void check_kernel(const bsm_kernel *kernel, bsm_workload_options options) {
    bsm_workload workload = workload_of(&kernel->problem, options);
    expect_right(&workload, kernel);
    bsm_workload_destroy(&workload);
}

void check_space(bsm_space space, bsm_workload_options options) {
    bsm_workload workload = workload_of(&space.kernels[0].problem, options);
    for (int i = 0; i < space.count; i++) expect_right(&workload, &space.kernels[i]);
    bsm_workload_destroy(&workload);
    bsm_space_free(&space);
}

void check_candidates(const bsm_problem *problem, const char *level, bsm_workload_options options) {
    check_space(candidates_of(problem, level), options);
}

void upload(const bsm_workload *workload, bsm_role role, const void *data, size_t bytes) {
    expect_ok(BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)workload->parts[role].array.data, data, bytes, rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
}

double value_of_code(bsm_type type, unsigned code) {
    if (type == BSM_E8M0) return code == 0xFF ? NAN : ldexp(1, (int)code - 127);
    const int bits = bsm_type_of(type)->bits, mantissa_bits = type == BSM_E4M3 ? 3 : type == BSM_E5M2 ? 2 : 1;
    const int bias = (1 << (bits - mantissa_bits - 2)) - 1, magnitude = (int)code & ((1 << (bits - 1)) - 1);
    const int exponent = magnitude >> mantissa_bits, mantissa = magnitude & ((1 << mantissa_bits) - 1);
    const double sign = code >> (bits - 1) ? -1 : 1;
    if (type == BSM_E5M2 && magnitude == 0x7C) return sign * INFINITY;
    if (magnitude > (type == BSM_E5M2 ? 0x7C : 0x7E)) return NAN;
    return sign * ldexp(mantissa + (exponent ? 1 << mantissa_bits : 0), BSM_MAX(exponent, 1) - bias - mantissa_bits);
}
