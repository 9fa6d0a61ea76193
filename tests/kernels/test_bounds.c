// Every error bound of docs/formats.md, on the input that comes nearest to it: one large product makes the tensor cores
// cut off all the small ones beside it. Each output tries small products of another size.
#include "rig.h"

#include <math.h>

enum { M = 14, N = 32, K = 1024, DEPTHS = 14 };

// A large element leads each period of K. The small ones lie `depth` binades under it, and depth follows the row.
static bool is_large(int k, int period) { return k % period == 0; }

static unsigned code_at(bsm_type type, int row, int k, int period) {
    const unsigned depth = (unsigned)row % DEPTHS;
    if (type == BSM_E2M1) return k % period < 32 && !is_large(k, period) ? 0 : 7; // its scale makes it small
    const unsigned large = type == BSM_BF16 ? 0x3F80 : type == BSM_FP16 ? 0x3C00 : 0x78;
    const int mantissa_bits = type == BSM_BF16 ? 7 : type == BSM_FP16 ? 10 : 3;
    return is_large(k, period) ? large : large - 1 - (depth << mantissa_bits);
}

static double value_of(bsm_type type, unsigned code) {
    if (type == BSM_BF16) return ldexp(1 + (code & 0x7F) / 128.0, (int)(code >> 7) - 127);
    if (type == BSM_FP16) return ldexp(1 + (code & 0x3FF) / 1024.0, (int)(code >> 10) - 15);
    return value_of_code(type, code);
}

// Fills one operand and its scales, and gives the values that they stand for.
static void fill(const bsm_workload *workload, bsm_side side, int period, double values[N][K]) {
    const bsm_operand_info x = bsm_operand_of(&workload->problem, side);
    const int rows = side == BSM_SIDE_A ? M : N, bits = bsm_type_of(x.element)->bits;
    static uint8_t codes[2 * N * K], microscales[N * K];
    memset(codes, 0, sizeof codes);
    for (int i = 0; i < rows * K; i++) {
        const int row = i / K, k = i % K;
        const unsigned code = code_at(x.element, row, k, period);
        codes[i * bits / 8] |= (uint8_t)(code << i * bits % 8);
        if (bits == 16) codes[2 * i + 1] = (uint8_t)(code >> 8);
        values[row][k] = value_of(x.element, code);
        if (!x.microscaled) continue;
        const int depth = x.element == BSM_E2M1 && k % period >= 32 ? row % DEPTHS : 0;
        microscales[i / x.block_k] = (uint8_t)(x.scale == BSM_E8M0 ? 127 - depth : 0x77 - (depth << 3));
        values[row][k] *= value_of_code(x.scale, microscales[i / x.block_k]);
    }
    upload(workload, side == BSM_SIDE_A ? BSM_A : BSM_B, codes, (size_t)(rows * K * bits / 8));

    float ones[N * K / 128];
    for (int i = 0; i < BSM_COUNT(ones); i++) ones[i] = 1;
    const bsm_role role = side == BSM_SIDE_A ? BSM_A_SCALES : BSM_B_SCALES;
    const bsm_matrix_shape scales = bsm_shape_of(&workload->problem, M, role);
    const size_t bytes = (size_t)bsm_bytes_of(scales.type, scales.rows * scales.columns);
    if (x.scaled) upload(workload, role, x.microscaled ? (void *)microscales : (void *)ones, bytes);
    if (side == BSM_SIDE_B && bsm_format_of(workload->problem.b)->has_global_scale)
        upload(workload, BSM_GLOBAL_SCALE, ones, sizeof *ones);
}

// The largest error, as a share of the sum of the products' magnitudes. All products are positive, so that is the sum.
static double worst_error(const bsm_kernel *kernel, int period) {
    static double a[N][K], b[N][K];
    bsm_workload workload = workload_of(&kernel->problem, (bsm_workload_options){0});
    fill(&workload, BSM_SIDE_A, period, a);
    fill(&workload, BSM_SIDE_B, period, b);
    const bsm_launcher launcher = launcher_of(kernel);
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    float *d = read_output(&workload, NULL);
    double worst = 0;
    for (int i = 0; i < M * N; i++) {
        double sum = 0;
        for (int k = 0; k < K; k++) sum += a[i / N][k] * b[i % N][k];
        assert_true(isfinite(d[i]));
        worst = fmax(worst, fabs(d[i] - sum) / sum);
    }
    free(d);
    bsm_workload_destroy(&workload);
    return worst;
}

// fp8-tensor stands for fast accumulation.
static void expect_within(double bound, const char *dtype, const char *config) {
    const bool is_fast = strstr(dtype, "fp8-tensor");
    const bsm_problem problem = problem_of("%s %dx%dx%d out=fp32 fast_accum=%d", dtype, M, N, K, is_fast);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, config);
    const double worst = fmax(worst_error(&kernel, 128), worst_error(&kernel, K));
    print_message("%s with %s: %.3f of the bound\n", dtype, config, worst / bound);
    assert_true(worst > 0 && worst <= bound);
}

static const char PLAIN[] = "sm90_cooperative tile=64x32", DECODED[] = "sm90_swap tile=16x64 expand=none";
static const double FP32_BOUND = (K + 32) * 0x1p-24, FP8_BOUND = 0.017 + K * 0x1p-30;

TEST(sums_in_fp32) {
    expect_within(FP32_BOUND, "mm bf16", PLAIN);
    expect_within(FP32_BOUND, "mm fp16", "portable tile=16x32");
    expect_within(FP32_BOUND, "scaled_mm nvfp4", DECODED);
    expect_within(FP32_BOUND, "scaled_mm bf16:mxfp4", DECODED);
    expect_within(FP32_BOUND, "scaled_mm fp16:mxfp8", DECODED);
}

TEST(fp8_sums_that_are_promoted) {
    expect_within(FP8_BOUND, "scaled_mm fp8-block", PLAIN);
    expect_within(FP8_BOUND, "scaled_mm fp8-row", "sm90_swap tile=16x64 chain=4");
}

TEST(mx_on_both_sides) {
    expect_within(FP8_BOUND, "scaled_mm mxfp8", "sm90_cooperative tile=64x32 expand=fp8");
    expect_within(FP8_BOUND, "scaled_mm mxfp4", "sm90_cooperative tile=64x32 expand=fp8");
    expect_within(FP8_BOUND, "scaled_mm mxfp4", DECODED);
}

TEST(fast_accumulation) { expect_within(0.017 * K / 128, "scaled_mm fp8-tensor", PLAIN); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_in_fp32),
        cmocka_unit_test(fp8_sums_that_are_promoted),
        cmocka_unit_test(mx_on_both_sides),
        cmocka_unit_test(fast_accumulation),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
