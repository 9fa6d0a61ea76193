// Tensor parallelism that cuts a block of scales. The remedy that `--model` prints must need no new quantization.
#include "rig.h"

enum { M = 40, N = 256, K = 768, RANKS = 4, SHARE = K / RANKS, BLOCK = 128, PADDED = 256 };

static const char CONFIG[] = "sm90_cooperative tile=64x128";

static bsm_matrix from_column(bsm_matrix matrix, int column, size_t element_bytes) {
    matrix.data = (const char *)matrix.data + column * element_bytes;
    return matrix;
}

// The rank keeps the checkpoint's codes and scales, and zeros in place of its neighbours' codes.
static float *product_of_rank(const bsm_workload *workload, const uint8_t *weight, int rank) {
    static uint8_t padded[N][K];
    const int first = rank * SHARE, first_block = first / BLOCK;
    memset(padded, 0, sizeof padded);
    for (int row = 0; row < N; row++) memcpy(&padded[row][first], &weight[row * K + first], SHARE);

    bsm_operands x = bsm_workload_operands(workload, 0);
    expect_ok(BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)x.b.data, padded, sizeof padded, rig.stream));
    x.a = from_column(x.a, first_block * BLOCK, 1);
    x.b = from_column(x.b, first_block * BLOCK, 1);
    x.a_scales = from_column(x.a_scales, first_block, sizeof(float));
    x.b_scales = from_column(x.b_scales, first_block, sizeof(float));

    const bsm_problem problem = problem_of("scaled_mm fp8-block %dx%dx%d out=fp32", M, N, PADDED);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, CONFIG);
    const bsm_launcher launcher = launcher_of(&kernel);
    expect_ok(bsm_workload_poison(workload));
    expect_ok(bsm_launcher_run(&launcher, &x, rig.stream));
    return read_output(workload, NULL);
}

TEST(shares_padded_to_whole_blocks_add_up_to_the_whole) {
    static uint8_t weight[N * K];
    static float sum[M * N];
    const bsm_problem whole = problem_of("scaled_mm fp8-block %dx%dx%d out=fp32", M, N, K);
    bsm_workload workload = workload_of(&whole, (bsm_workload_options){0});
    const bsm_operands x = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_workload_compute_reference(&workload));
    expect_ok(BSM_CU(MemcpyDtoHAsync, weight, (CUdeviceptr)x.b.data, sizeof weight, rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));

    for (int rank = 0; rank < RANKS; rank++) {
        float *partial = product_of_rank(&workload, weight, rank);
        for (int i = 0; i < M * N; i++) sum[i] += partial[i];
        free(partial);
    }
    expect_ok(BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)x.d.data, sum, sizeof sum, rig.stream));
    expect_verified(&workload);
    bsm_workload_destroy(&workload);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(shares_padded_to_whole_blocks_add_up_to_the_whole)};
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
