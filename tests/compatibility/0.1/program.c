// A program for release 0.1, built against its headers. It launches a winner of the cache that it is given.
#include <blocksmith.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 12, N = 128, K = 256, BLOCKS = K / 128 };

#define REQUIRE(condition) require(condition, #condition)

static void require(int holds, const char *condition) {
    if (holds) return;
    fprintf(stderr, "not so: %s (%s)\n", condition, bsm_last_error());
    exit(1);
}

static bsm_matrix filled(size_t rows, int64_t columns, size_t bytes_each, unsigned word) {
    CUdeviceptr data = 0;
    const size_t bytes = rows * (size_t)columns * bytes_each;
    REQUIRE(!cuMemAlloc(&data, bytes) && !cuMemsetD32(data, word, bytes / 4));
    return (bsm_matrix){.data = (void *)data, .stride = columns}; // NOLINT(performance-no-int-to-ptr)
}

int main(int argc, char **argv) {
    CUcontext context = NULL;
    REQUIRE(argc == 2 && !cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));

    bsm_problem problem = {.size = sizeof problem};
    REQUIRE(!bsm_parse_problem("scaled_mm fp8-block 8x128x256", &problem) && problem.a == BSM_FORMAT_FP8_BLOCK);
    const bsm_open_options layers = {sizeof layers, .shipped = argv[1], .writable = 1};
    const bsm_prepare_options range = {sizeof range, .max_m = 16, .last_origin = BSM_ORIGIN_NEAREST_M};
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    REQUIRE(!bsm_open(NULL, &layers, &cache) && !bsm_prepare(cache, &problem, &range, &gemm));
    bsm_close(cache);

    bsm_choice choice = {.size = sizeof choice};
    REQUIRE(!bsm_describe(gemm, 16, &choice) && choice.origin == BSM_ORIGIN_EXACT && choice.tuned_m == 16);
    REQUIRE(strstr(choice.config, "sm90_swap tile=8x64") && bsm_workspace_bytes(gemm) == 0);

    bsm_operands operands = {sizeof operands,
                             .m = M,
                             .a = filled(M, K, 1, 0x38383838),             // 1 in e4m3
                             .b = filled(N, K, 1, 0x40404040),             // 2
                             .a_scales = filled(M, BLOCKS, 4, 0x3F000000), // 0.5 in fp32
                             .b_scales = filled(1, BLOCKS, 4, 0x3FC00000), // 1.5
                             .d = filled(M, N, 2, 0xFFFFFFFF)};
    uint16_t d[M * N];
    REQUIRE(!bsm_launch(gemm, &operands, NULL) && !cuMemcpyDtoH(d, (CUdeviceptr)operands.d.data, sizeof d));
    for (int i = 0; i < M * N; i++) REQUIRE(d[i] == 0x43C0); // 1.5 K in bf16
    operands.m = 17;
    REQUIRE(bsm_launch(gemm, &operands, NULL) == BSM_ERROR_ARGUMENT);
    bsm_release(gemm);
    return 0;
}
