// Each kind of fault gives its message and a sticky error. That ends a process's use of CUDA, so each has its own.
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    const char *name;
    int variant;
    CUresult error;
    const char *message;
} fault;

#define FAULT(variant, error, message)                                                                                 \
    { #variant, variant, CUDA_ERROR_##error, message }
static const fault FAULTS[] = {
    FAULT(WAIT_FOR_NOTHING, LAUNCH_FAILED,
          "deadlock\n  block 0, threads 0-31: waiting at mbarrier.try_wait on shared offset 32752, whose phase 0 lacks "
          "1 of 1 arrivals and 0 bytes\n  block 0, threads 32-255: waiting at __syncthreads"),
    FAULT(DIVERGE, LAUNCH_FAILED,
          "threads 0-4: waiting at __syncwarp\n  block 0, threads 5-5: waiting at __syncthreads"),
    FAULT(TAKE_TOO_MANY_REGISTERS, LAUNCH_FAILED, "waiting at setmaxnreg.inc"),
    FAULT(READ_PAST_SHARED, ILLEGAL_ADDRESS,
          "kernel misbehave, block 0, thread 0: ld.shared is out of bounds: 4 bytes at offset 32768"),
    FAULT(POINT_PAST_SHARED, ILLEGAL_ADDRESS, "offset 32771 of 32768 bytes of shared memory"),
    FAULT(READ_PAST_GLOBAL, ILLEGAL_ADDRESS, "offset 1024 of an allocation of 1000 bytes"),
    FAULT(WRITE_JUST_PAST_GLOBAL, ILLEGAL_ADDRESS, "offset 1000 of an allocation of 1000 bytes"),
    FAULT(LOAD_PAST_GLOBAL, ILLEGAL_ADDRESS, "offset 992 of an allocation of 1000 bytes"),
    FAULT(MISALIGN_SHARED, MISALIGNED_ADDRESS, "ld.shared at shared offset 8 is misaligned"),
    FAULT(MISALIGN_GLOBAL, MISALIGNED_ADDRESS, "a misaligned access through a pointer"),
    FAULT(MISALIGN_BOX, MISALIGNED_ADDRESS, "a TMA load at shared offset 64 is misaligned"),
    FAULT(ARRIVE_AT_EXITED_BLOCK, ILLEGAL_ADDRESS, "reaches block 1, which has exited"),
    FAULT(ARRIVE_AT_UNINITIALISED, LAUNCH_FAILED, "uninitialised or overwritten mbarrier at offset 0 of block 1"),
    FAULT(ARRIVE_TOO_OFTEN, LAUNCH_FAILED, "overflows: -1 arrivals and 16 bytes due"),
    FAULT(EXIT_WHILE_COPYING, LAUNCH_FAILED, "exits with 1 copies still inbound"),
    FAULT(EXIT_WHILE_STORING, LAUNCH_FAILED, "a TMA store of thread 0 is still reading"),
    FAULT(OVERWRITE_STORE, LAUNCH_FAILED, "shared offset 16 changed while a TMA store was reading it"),
    FAULT(STORE_UNFENCED, LAUNCH_FAILED,
          "a TMA store reads shared offset 32, written since the last fence.proxy.async"),
    FAULT(MULTIPLY_UNFENCED, LAUNCH_FAILED, "wgmma reads shared offset 0, written since the last fence.proxy.async"),
    FAULT(LOAD_TOO_EARLY, LAUNCH_FAILED, "a TMA load touches global memory before griddepcontrol.wait"),
    FAULT(RELEASE_TOO_EARLY, LAUNCH_FAILED, "launch_dependents comes before griddepcontrol.wait"),
    FAULT(WRITE_TOO_EARLY, LAUNCH_FAILED, "a load or store touches global memory before griddepcontrol.wait"),
};

static bool gives_sticky_error(const fault *expected) {
    start_device(NULL);
    test_args args = {.memory = allocate(1000), .variant = expected->variant};
    OK(encode_map(args.a, args.memory, 1, 64, 16, 64, 8, 16)); // The map claims 1,024 bytes.
    const bool dependent = expected->variant >= LOAD_TOO_EARLY;
    OK(launch((test_launch){"misbehave", 2, 256, 2, dependent, NULL}, &args));
    CUdeviceptr more;
    return cuStreamSynchronize(NULL) == expected->error && cuMemAlloc(&more, 1) == expected->error;
}

static void is_reported(void **state) {
    const fault *expected = *state;
    FILE *log = tmpfile();
    assert_non_null(log);
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        setenv("CMOCKA_TEST_ABORT", "1", 1); // Or a failed assertion would go on to the remaining tests.
        _exit(!gives_sticky_error(expected));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    char text[4096] = "";
    assert_true(pread(fileno(log), text, sizeof text - 1, 0) >= 0);
    fclose(log);
    if (status != 0 || !strstr(text, expected->message))
        fail_msg("wait status %d, and this message:\n%s", status, text);
}

int main(void) {
    struct CMUnitTest tests[COUNT(FAULTS)];
    for (size_t i = 0; i < COUNT(FAULTS); i++)
        tests[i] =
            (struct CMUnitTest){.name = FAULTS[i].name, .test_func = is_reported, .initial_state = (void *)&FAULTS[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
