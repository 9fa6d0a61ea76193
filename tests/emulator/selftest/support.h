// What the emulator's own tests share. They run in this folder, and call the stand-ins directly.
#ifndef BSM_SELFTEST_SUPPORT_H
#define BSM_SELFTEST_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <cuda.h>
#include <nvrtc.h>

#include "args.h"

#define OK(call) assert_int_equal((call), 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    const char *kernel;
    unsigned blocks, threads, cluster;
    bool dependent;
    CUstream stream;
} test_launch;

// Makes the primary context current, and loads kernels.cu into it. It serves as a cmocka group set-up.
int start_device(void **state);

CUfunction find_kernel(const char *name);
CUresult launch(test_launch how, const test_args *args);

// A device pointer is a host pointer here, so the tests fill and read memory in place.
void *allocate(size_t bytes);

// A map of a dense matrix of 1-byte or 2-byte elements. A `swizzle_bytes` of 16 is none.
CUresult encode_map(void *map, void *base, int element_bytes, int columns, int rows, int box_columns, int box_rows,
                    int swizzle_bytes);

#endif
