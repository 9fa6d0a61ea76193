// What the kernel tests share. They run on whichever driver is found: a real card's, or the emulator's.
#ifndef BSM_TESTS_RIG_H
#define BSM_TESTS_RIG_H

#include "../expect.h"

#include "blocksmith.h"
#include "compile_pool.h"
#include "harness/statistics.h"
#include "harness/verify.h"

extern bsm_harness rig;

// The group's fixtures. They also make a scratch folder.
int open_rig(void **state);
int close_rig(void **state);

bool is_emulated(void);
void skip_if_emulated(const char *why);

// A run tests either Hopper's families or the portable ones: those on any other card, or if BSM_TEST_PORTABLE is set.
bool tests_portable(void);
bool is_tested(const bsm_family *family);

// False if the problem refuses the config, or its family is not this run's.
bool try_tested(const bsm_problem *problem, const char *config, bsm_kernel *kernel);

// A new path in the scratch folder.
bsm_line scratch_file(void);

// Starts compiling, so that many kernels can compile at once.
bsm_build *order_kernel(const bsm_kernel *kernel);
const bsm_cubin *cubin_of(const bsm_kernel *kernel);
bsm_status try_launcher(const bsm_kernel *kernel, bsm_launcher *launcher);
bsm_launcher launcher_of(const bsm_kernel *kernel);

bsm_workload workload_of(const bsm_problem *problem, bsm_workload_options options);

// Both return the largest error, as a share of what is allowed.
double expect_right(bsm_workload *workload, const bsm_kernel *kernel);
double expect_verified(bsm_workload *workload);

// Replaces a text in the kernel's source, and expects the check to fail with `verdict` in its reason.
void expect_fault_caught(const bsm_kernel *kernel, const char *honest, const char *planted, const char *verdict);

// Set 0's output without its padding. The caller frees it.
void *read_output(const bsm_workload *workload, size_t *bytes);
void expect_output(const bsm_workload *workload, const void *expected);

// Stores a config as the measured winner on this card, with its cubin.
void store_winner(const char *path, const bsm_problem *problem, const char *config);
void store_timed_winner(const char *path, const bsm_problem *problem, const char *config, double time_us);

// One config for each way in which a kernel can be put together. A problem may refuse some.
extern const char *const SCHEDULES[];
extern const int SCHEDULE_COUNT;

// The first of those, or of the portable families' own.
const char *usual_schedule(void);

// On a card, the schedules and every candidate of `level`; on the emulator, the schedules alone. All are ordered.
bsm_space candidates_of(const bsm_problem *problem, const char *level);
void check_candidates(const bsm_problem *problem, const char *level, bsm_workload_options options);
void check_space(bsm_space space, bsm_workload_options options); // and frees it
void check_kernel(const bsm_kernel *kernel, bsm_workload_options options);

// Overwrites the start of a matrix in set 0.
void upload(const bsm_workload *workload, bsm_role role, const void *data, size_t bytes);

// For the types of eight bits or fewer.
double value_of_code(bsm_type type, unsigned code);

#endif
