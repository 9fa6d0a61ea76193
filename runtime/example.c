// Launches a tuned FP8 GEMM from a cache and checks it:  cc example.c $(pkg-config --cflags --libs blocksmith) -lcuda
#include <blocksmith.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 16, N = 4096, K = 7168, BLOCKS = K / 128 };

// With no reason given, blocksmith has one.
static void check(int failed, const char *why) {
    if (!failed) return;
    fprintf(stderr, "example: %s\n", why ? why : bsm_last_error());
    exit(1);
}

static bsm_matrix filled(size_t rows, int64_t columns, size_t bytes_each, unsigned word) {
    CUdeviceptr data = 0;
    const size_t bytes = rows * (size_t)columns * bytes_each;
    check(cuMemAlloc(&data, bytes) || cuMemsetD32(data, word, bytes / 4), "cannot allocate on the GPU");
    return (bsm_matrix){.data = (void *)data, .stride = columns}; // NOLINT(performance-no-int-to-ptr)
}

int main(int argc, char **argv) {
    CUcontext context = NULL;
    check(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context), "no GPU");

    const bsm_problem problem = {sizeof problem, .op = BSM_OP_SCALED_MM, .a = BSM_FORMAT_FP8_BLOCK, .m = M, .n = N,
                                 .k = K};
    const bsm_prepare_options options = {sizeof options, .no_compile = 1};
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    check(bsm_open(argc > 1 ? argv[1] : NULL, NULL, &cache), NULL);
    check(bsm_prepare(cache, &problem, &options, &gemm), NULL);
    bsm_close(cache);

    const bsm_operands operands = {sizeof operands,
                                   .m = M,
                                   .a = filled(M, K, 1, 0x38383838),                   // 1 in e4m3
                                   .b = filled(N, K, 1, 0x40404040),                   // 2
                                   .a_scales = filled(M, BLOCKS, 4, 0x3F000000),       // 0.5 in fp32
                                   .b_scales = filled(N / 128, BLOCKS, 4, 0x3FC00000), // 1.5
                                   .d = filled(M, N, 2, 0xFFFFFFFF)};
    check(bsm_launch(gemm, &operands, NULL), NULL);

    static uint16_t d[M * N];
    check(cuMemcpyDtoH(d, (CUdeviceptr)operands.d.data, sizeof d), "the kernel failed");
    for (int i = 0; i < M * N; i++) check(d[i] != 0x4628, "a wrong result"); // 1.5 K = 10752 in bf16

    bsm_choice choice = {.size = sizeof choice};
    check(bsm_describe(gemm, M, &choice), NULL);
    printf("%dx%dx%d is right. It ran from the cache, with no compiling, as\n  %s\n", M, N, K, choice.config);
    bsm_release(gemm);
    return 0;
}
