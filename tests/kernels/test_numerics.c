// Inputs written by hand on the host, with answers worked out on the host. These also vouch for the GPU's reference.
#include "rig.h"

#include <math.h>

static double e4m3_value(uint8_t code) { return value_of_code(BSM_E4M3, code); }

// A subnormal counts as the smallest normal number.
static double e4m3_magnitude(uint8_t code) { return code & 0x7F ? fmax(fabs(e4m3_value(code)), 0x1p-6) : 0; }

enum { M = 16, N = 256, K = 256, BLOCKS = K / 128 };

typedef struct {
    uint8_t a[M][K], b[N][K];
    float a_scales[M][BLOCKS], b_scales[N / 128][BLOCKS];
    float d[M][N];
} host_case;

static host_case host;
static const char *const CONFIGS[] = {"sm90_cooperative tile=64x160", "sm90_swap tile=16x64 split=2"};

static void set_scales(float a, float b) {
    for (int i = 0; i < M * BLOCKS; i++) host.a_scales[i / BLOCKS][i % BLOCKS] = a;
    for (int i = 0; i < N / 128 * BLOCKS; i++) host.b_scales[i / BLOCKS][i % BLOCKS] = b;
}

// Runs `host`, leaves the result in host.d, and returns whether the GPU's reference accepts it.
static bool run_host_case(const char *config) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block %dx%dx%d out=fp32", M, N, K);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    upload(&workload, BSM_A, host.a, sizeof host.a);
    upload(&workload, BSM_B, host.b, sizeof host.b);
    upload(&workload, BSM_A_SCALES, host.a_scales, sizeof host.a_scales);
    upload(&workload, BSM_B_SCALES, host.b_scales, sizeof host.b_scales);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, config);
    const bsm_launcher launcher = launcher_of(&kernel);
    bsm_check_result check;
    expect_ok(bsm_workload_check(&workload, &launcher, &check));
    void *output = read_output(&workload, NULL);
    memcpy(host.d, output, sizeof host.d);
    free(output);
    bsm_workload_destroy(&workload);
    return check.right;
}

// The bound of docs/formats.md. Returns the largest error as a share of the sum of the products' magnitudes.
static double expect_documented_bound(void) {
    double worst = 0;
    for (int i = 0; i < M * N; i++) {
        const int m = i / N, n = i % N;
        double sum = 0, magnitude = 0;
        for (int k = 0; k < K; k++) {
            const double scale = (double)host.a_scales[m][k / 128] * host.b_scales[n / 128][k / 128];
            sum += e4m3_value(host.a[m][k]) * e4m3_value(host.b[n][k]) * scale;
            magnitude += e4m3_magnitude(host.a[m][k]) * e4m3_magnitude(host.b[n][k]) * fabs(scale);
        }
        const double error = fabs(host.d[m][n] - sum);
        if (isnan(sum) ? !isnan(host.d[m][n]) : !(error <= 0.017 * magnitude))
            give_up("D[%d, %d] is %g, not %g", m, n, host.d[m][n], sum);
        if (error > 0) worst = fmax(worst, error / magnitude);
    }
    return worst;
}

TEST(scales_multiply) {
    memset(host.a, 0x38, sizeof host.a); // 1
    memset(host.b, 0x38, sizeof host.b);
    set_scales(1.5f, 1.5f);
    for (int c = 0; c < BSM_COUNT(CONFIGS); c++) {
        assert_true(run_host_case(CONFIGS[c]));
        for (int i = 0; i < M * N; i++) assert_true(host.d[i / N][i % N] == 2.25f * K);
    }
}

static void draw_every_finite_code(void) {
    uint64_t seed = 1;
    for (int i = 0; i < M * K; i++)
        host.a[i / K][i % K] = (uint8_t)(bsm_random(&seed) % 127 | (bsm_random(&seed) & 0x80));
    for (int i = 0; i < N * K; i++)
        host.b[i / K][i % K] = (uint8_t)(bsm_random(&seed) % 127 | (bsm_random(&seed) & 0x80));
    for (int i = 0; i < M * BLOCKS; i++) host.a_scales[i / BLOCKS][i % BLOCKS] = ldexpf(1.1f, i % 7 - 3);
    for (int i = 0; i < N / 128 * BLOCKS; i++) host.b_scales[i / BLOCKS][i % BLOCKS] = 0.3f * (float)(i - 1);
}

TEST(host_and_gpu_references_agree_on_every_code) {
    draw_every_finite_code();
    for (int c = 0; c < BSM_COUNT(CONFIGS); c++) {
        assert_true(run_host_case(CONFIGS[c]));
        assert_true(expect_documented_bound() < 0x1p-9);
    }
}

TEST(nan_reaches_its_own_row_and_column_only) {
    draw_every_finite_code();
    host.a[3][200] = 0x7F;
    host.b[130][5] = 0xFF;
    host.a_scales[9][0] = NAN;
    for (int c = 0; c < BSM_COUNT(CONFIGS); c++) {
        assert_false(run_host_case(CONFIGS[c])); // the check never accepts NaN
        expect_documented_bound();
        assert_true(isnan(host.d[3][0]) && isnan(host.d[0][130]) && isnan(host.d[9][255]));
    }
}

// One large product makes the tensor cores cut off all the small ones of its step. Each output tries another size.
// The large factor is paired with a large one, with a subnormal and with zero.
TEST(the_worst_input_stays_inside_the_documented_bound) {
    static const uint8_t partners[] = {0x78, 0x01, 0x00};
    set_scales(1, 1);
    for (int p = 0; p < BSM_COUNT(partners); p++) {
        for (int i = 0; i < M * K; i++)
            host.a[i / K][i % K] = (uint8_t)(i % 128 ? (p ? 1 : 0x30) + i / K : partners[p]);
        for (int i = 0; i < N * K; i++) host.b[i / K][i % K] = (uint8_t)(i % 128 ? i / K % 127 : 0x78);
        for (int c = 0; c < BSM_COUNT(CONFIGS); c++) {
            run_host_case(CONFIGS[c]);
            print_message("the worst error is %.4f of the magnitudes\n", expect_documented_bound());
        }
    }
}

TEST(an_infinite_output_is_right_only_where_the_result_overflows) {
    enum { FP16_INFINITY = 0x7C00 };
    const bsm_problem problem = problem_of("mm fp16 %dx%dx16384 activation=relu2", M, M * 4);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, usual_schedule());
    expect_right(&workload, &kernel);

    size_t bytes = 0, infinities = 0;
    uint16_t *output = read_output(&workload, &bytes);
    for (size_t i = 0; i < bytes / sizeof *output; i++) {
        infinities += output[i] == FP16_INFINITY;
        output[i] = FP16_INFINITY;
    }
    assert_true(infinities > 0);
    upload(&workload, BSM_D, output, bytes);
    bsm_check_result check;
    expect_ok(bsm_workload_verify(&workload, &check));
    assert_false(check.right);
    free(output);
    bsm_workload_destroy(&workload);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scales_multiply),
        cmocka_unit_test(host_and_gpu_references_agree_on_every_code),
        cmocka_unit_test(nan_reaches_its_own_row_and_column_only),
        cmocka_unit_test(the_worst_input_stays_inside_the_documented_bound),
        cmocka_unit_test(an_infinite_output_is_right_only_where_the_result_overflows),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
