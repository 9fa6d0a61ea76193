// The epilogue's gate, residual and quantized output.
#include "samples.h"

#include "problem/epilogue.h"
#include "search/isa.h"

#include <math.h>

// ---- Each way in which a kernel brings gates and ups together

#define SWIGLU "activation=silu gate=halves"
#define GPT_OSS "activation=silu gate=interleaved clamp=1 bias=vector"

static const struct {
    const char *problem, *configs[4];
} cases[] = {
    {"scaled_mm fp8-block 70x576x384 " SWIGLU " d_format=fp8-1x128 d_scales=column a_scales=column",
     {"sm90_cooperative tile=128x256", "sm90_cooperative tile=64x256 split=2", "sm90_swap tile=24x256 split=3",
      "portable tile=32x256"}},
    {"scaled_mm fp8-block 600x832x256 " SWIGLU " d_format=fp8-1x128 sm_limit=4",
     {"sm90_cooperative tile=192x128", "sm90_cooperative tile=256x64", "sm90_pingpong tile=64x128 cluster=2x2",
      "portable tile=32x256"}},
    {"grouped_offsets bf16 200x288x384 groups=3 load=ramp d_format=fp8-1x128",
     {"sm90_cooperative tile=128x64 split=2", "sm90_cooperative tile=64x32", "portable tile=16x128"}},
    {"scaled_mm fp8-block 21x576x512 " SWIGLU " d_format=fp8-1x128 d_scales=column residual=1",
     {"sm90_swap tile=8x64", "sm90_swap tile=24x64 split=2", "sm90_swap tile=16x128 split=3", "portable tile=8x256"}},
    {"grouped_offsets fp8-block 150x640x256 groups=3 " SWIGLU " a_scales=column d_format=fp8-1x128 sm_limit=8",
     {"sm90_swap tile=48x64", "sm90_swap tile=80x128 split=2", "portable tile=16x256"}},
    {"grouped_offsets bf16 38x160x128 groups=3 activation=relu2 gather=2 d_format=fp8-1x128",
     {"sm90_swap tile=16x64", "portable tile=16x128"}},
    {"scaled_mm mxfp4 13x640x288 " SWIGLU " d_format=fp8-1x128", {"sm90_swap tile=16x128", "portable tile=16x256"}},
    {"addmm bf16 11x320x70 " GPT_OSS " unaligned_ab=1 d_format=fp8-1x128",
     {"sm90_swap tile=16x64", "portable tile=16x256"}},
    {"scaled_mm fp8-block:int4-g128 12x640x384 b_layout=packed " SWIGLU " d_format=fp8-1x128",
     {"sm90_swap tile=16x128", "sm90_swap tile=8x128 split=2", "streaming tile=8x256 warps=8"}},
    {"scaled_mm fp8-block 150x272x256 " SWIGLU " residual=1 bias=vector",
     {"sm90_cooperative tile=64x160 cluster=2x1", "sm90_swap tile=80x64 split=2", "portable tile=64x64"}},
    {"scaled_mm fp8-1x128 132x400x256 " SWIGLU " a_scales=column b_scales=column",
     {"sm90_cooperative tile=128x128", "sm90_swap tile=16x192", "portable tile=16x128"}},
    {"scaled_mm fp8-row 70x448x200 " GPT_OSS " d_format=mxfp8 d_scales=128x4",
     {"sm90_pingpong tile=64x192", "sm90_swap tile=40x192 split=2", "portable tile=32x64"}},
    {"scaled_mm fp8-tensor 70x160x128 activation=relu2 d_format=fp8-tensor",
     {"sm90_cooperative tile=64x96", "sm90_swap tile=8x64", "portable tile=32x32"}},
    {"mm bf16 70x320x100 activation=gelu gate=halves b_layout=column d_format=nvfp4",
     {"sm90_cooperative tile=64x128", "sm90_swap tile=16x128", "portable tile=32x64"}},
    {"bmm fp16 20x80x70 groups=2 activation=gelu_tanh gate=halves unaligned_ab=1 unaligned_d=1 out=fp32 residual=1",
     {"sm90_cooperative tile=64x48", "sm90_swap tile=8x64", "portable tile=16x32"}},
    {"scaled_mm mxfp4 70x256x288 " SWIGLU " d_format=mxfp4",
     {"sm90_cooperative tile=64x128 expand=fp8", "sm90_swap tile=16x128", "portable tile=32x128"}},
    {"scaled_mm nvfp4 20x512x160 " SWIGLU " b_scales=128x4 b_layout=shuffled d_format=nvfp4 d_scales=8x4",
     {"sm90_cooperative tile=64x256", "sm90_swap tile=24x256 split=2", "portable tile=16x64"}},
    {"scaled_mm bf16:int4-row 20x384x448 b_layout=packed " SWIGLU,
     {"sm90_swap tile=24x128 split=2", "streaming tile=8x32 warps=4", "streaming tile=16x128 warps=2 isa=sm80"}},
    {"scaled_mm fp8-block:int4-g128 12x512x384 b_layout=packed " SWIGLU " d_format=fp8-1x128",
     {"sm90_swap tile=16x256", "streaming tile=8x256 warps=8", "streaming tile=8x256 warps=4 split=2"}},
    {"grouped_masked bf16:mxfp4 10x176x192 groups=3 capacity=24 b_layout=packed " GPT_OSS " residual=1",
     {"sm90_swap tile=16x64", "streaming tile=8x128 warps=2", "streaming tile=8x16"}},
    {"grouped_offsets fp8-block 90x320x256 groups=3 " SWIGLU " d_format=fp8-1x128 pow2_scales=1",
     {"sm90_cooperative tile=64x256", "sm90_swap tile=16x256", "portable tile=16x256"}},
    {"grouped_contiguous bf16 128x128x64 groups=2 alignment=64 " GPT_OSS " d_format=mxfp4",
     {"sm90_cooperative tile=64x64", "sm90_swap tile=32x64", "portable tile=32x128"}},
    {"grouped_masked fp8-row 30x128x128 groups=2 capacity=40 d_format=fp8-1x128 d_scales=column",
     {"sm90_cooperative tile=64x128", "sm90_swap tile=16x128 split=2", "portable tile=16x128"}},
};

static bsm_space kernels_of(int number) {
    const bsm_problem problem = problem_of("%s", cases[number].problem);
    const bool has_level = !is_emulated() && !tests_portable();
    bsm_space space = has_level ? space_of(&problem, &rig.device, "0") : (bsm_space){0};
    for (int i = 0; i < BSM_COUNT(cases->configs) && cases[number].configs[i]; i++) {
        const char *config = cases[number].configs[i];
        const bool needs_hopper = strstr(config, "sm90") || strstr(config, "split");
        if (needs_hopper && !bsm_has_own_families(&rig.device)) continue;
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, config);
        if (needs_hopper != tests_portable()) expect_ok(bsm_space_add(&space, &kernel));
    }
    assert_true(space.count > 0);
    for (int i = 0; i < space.count; i++) order_kernel(&space.kernels[i]);
    return space;
}

TEST(each_main_loop_pairs_gates_with_their_ups) {
    bsm_space spaces[BSM_COUNT(cases)];
    for (int i = 0; i < BSM_COUNT(cases); i++) spaces[i] = kernels_of(i);
    for (int i = 0; i < BSM_COUNT(cases); i++)
        check_space(spaces[i], (bsm_workload_options){.padding = {[BSM_D] = 32, [BSM_D_SCALES] = 4, [BSM_RESIDUAL] = 3},
                                                      .many_global_scales = true,
                                                      .bare_inputs = true});
}

// ---- Small whole numbers, whose sums are exact in any order. These also vouch for the GPU's reference.

enum { M = 8, N = 512, K = 64, ZERO_ROW = 2, NAN_ROW = 5 };

static struct {
    uint16_t a[M][K], b[N][K];
    double sums[M][N];
} host;

static uint16_t bf16_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static void make_up_operands(void) {
    uint64_t seed = 7;
    float a[M][K], b[N][K];
    for (int i = 0; i < M * K; i++) a[i / K][i % K] = i / K == ZERO_ROW ? 0 : (float)(bsm_random(&seed) % 5) - 2;
    for (int i = 0; i < N * K; i++) b[i / K][i % K] = ((float)(bsm_random(&seed) % 7) - 3) / 4;
    a[NAN_ROW][9] = NAN;
    for (int i = 0; i < M * K; i++) host.a[i / K][i % K] = bf16_of(a[i / K][i % K]);
    for (int i = 0; i < N * K; i++) host.b[i / K][i % K] = bf16_of(b[i / K][i % K]);
    memset(host.sums, 0, sizeof host.sums);
    for (int i = 0; i < M * N * K; i++) host.sums[i / K / N][i / K % N] += a[i / K / N][i % K] * b[i / K % N][i % K];
}

static const char *const HOPPER_CONFIGS[] = {"sm90_cooperative tile=64x256", "sm90_swap tile=8x256"};

static int config_count(void) { return tests_portable() ? 1 : BSM_COUNT(HOPPER_CONFIGS); }
static const char *config_of(int i) { return tests_portable() ? "portable tile=8x256" : HOPPER_CONFIGS[i]; }

static void launch(const bsm_workload *workload, const char *config) {
    const bsm_kernel kernel = kernel_of(&workload->problem, &rig.device, config);
    const bsm_launcher launcher = launcher_of(&kernel);
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
}

static bsm_workload host_product(const char *options, const char *config) {
    const bsm_problem problem = problem_of("mm bf16 %dx%dx%d out=fp32 %s", M, N, K, options);
    const bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    make_up_operands();
    upload(&workload, BSM_A, host.a, sizeof host.a);
    upload(&workload, BSM_B, host.b, sizeof host.b);
    launch(&workload, config);
    return workload;
}

static double gate_on_host(const bsm_workload *workload, int m, int n) {
    const bsm_reference_clamp clamp = bsm_workload_clamp(workload);
    const bool in_halves = workload->problem.gate == BSM_GATE_HALVES;
    double gate = host.sums[m][in_halves ? n : 2 * n], up = host.sums[m][in_halves ? N / 2 + n : 2 * n + 1];
    if (!clamp.limit || isnan(gate)) return gate / (1 + exp(-gate)) * up;
    gate = fmin(gate, clamp.limit);
    up = fmax(-clamp.limit, fmin(up, clamp.limit));
    return gate / (1 + exp(-clamp.alpha * gate)) * (up + clamp.beta);
}

TEST(a_gate_follows_its_formula_and_keeps_a_nan_in_its_row) {
    static const char *const forms[] = {SWIGLU " residual=1", "activation=silu gate=interleaved clamp=1 residual=1"};
    static float d[M][N / 2], residual[M][N / 2];
    for (int i = 0; i < BSM_COUNT(forms) * config_count(); i++) {
        bsm_workload workload = host_product(forms[i % 2], config_of(i / 2));
        download(&workload, BSM_D, d, sizeof d);
        download(&workload, BSM_RESIDUAL, residual, sizeof residual);
        for (int at = 0; at < M * N / 2; at++) {
            const int m = at / (N / 2), n = at % (N / 2);
            const double gated = gate_on_host(&workload, m, n), expected = gated + residual[m][n];
            const double allowed = 0x1p-20 * (fabs(gated) + fabs(expected) + 1);
            if (m == NAN_ROW ? !isnan(d[m][n]) : !(fabs(d[m][n] - expected) <= allowed))
                give_up("with %s, D[%d, %d] is %g, not %g", forms[i % 2], m, n, d[m][n], expected);
        }
        bsm_workload_destroy(&workload);
    }
}

static size_t bytes_of(const bsm_workload *workload, bsm_role role) {
    const bsm_array *array = &workload->parts[role].array;
    return (size_t)bsm_bytes_of((bsm_type)array->type, array->rows * array->columns);
}

static void expect_same(const bsm_workload *a, const bsm_workload *b, bsm_role role) {
    static uint8_t bytes[2][M * N];
    download(a, role, bytes[0], bytes_of(a, role));
    download(b, role, bytes[1], bytes_of(b, role));
    if (memcmp(bytes[0], bytes[1], bytes_of(a, role)) != 0)
        give_up("%s differs from quantize", bsm_problem_text(&a->problem).text);
}

static void copy_scale(const bsm_workload *from, bsm_role role, const bsm_workload *to, bsm_role as) {
    float scale = 0;
    if (!from->parts[role].memory || bsm_workload_writes(from, role)) return;
    download(from, role, &scale, sizeof scale);
    upload(to, as, &scale, sizeof scale);
}

TEST(a_quantized_output_has_the_bytes_that_quantize_makes_of_the_fp32_result) {
    static const char *const formats[] = {"fp8-1x128", "fp8-1x128 rounding=vllm", "fp8-tensor",
                                          "mxfp8",     "mxfp4 rounding=rceil",    "nvfp4 inverse_global=1"};
    static float result[M][N / 2];
    static const uint8_t zeros[N / 2];
    for (int i = 0; i < BSM_COUNT(formats) * config_count(); i++) {
        const char *config = config_of(i / BSM_COUNT(formats));
        bsm_line options = {0};
        bsm_line_add(&options, SWIGLU " d_format=%s", formats[i % BSM_COUNT(formats)]);
        bsm_workload plain = host_product(SWIGLU, config), fused = host_product(options.text, config);
        bsm_problem conversion = bsm_output_quantizer(&fused.problem);
        expect_ok(bsm_problem_finish(&conversion));
        bsm_workload apart = workload_of(&conversion, (bsm_workload_options){0});
        download(&plain, BSM_D, result, sizeof result);
        upload(&apart, BSM_A, result, sizeof result);
        copy_scale(&fused, BSM_D_SCALES, &apart, BSM_D_SCALES);
        copy_scale(&fused, BSM_D_GLOBAL_SCALE, &apart, BSM_GLOBAL_SCALE);
        launch(&apart, tests_portable() ? "portable_quantize tile=32x128" : "sm90_quantize tile=32x128");
        expect_same(&fused, &apart, BSM_D);
        expect_same(&fused, &apart, BSM_D_SCALES);

        uint8_t *codes = read_output(&fused, NULL);
        const size_t row_bytes = bytes_of(&fused, BSM_D) / M;
        assert_memory_equal(codes + ZERO_ROW * row_bytes, zeros, row_bytes);
        free(codes);
        bsm_workload_destroy(&plain), bsm_workload_destroy(&fused), bsm_workload_destroy(&apart);
    }
}

// ---- Promises

TEST(a_batch_invariant_gate_has_the_same_bits_in_every_family) {
    static const char *const configs[] = {"sm90_cooperative tile=64x256", "sm90_swap tile=16x256"};
    if (tests_portable()) skip();
    const bsm_problem problem =
        problem_of("scaled_mm fp8-block 40x512x384 " SWIGLU " bias=vector d_format=fp8-1x128 batch_invariant=1");
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    launch(&workload, configs[0]);
    void *first = read_output(&workload, NULL);
    expect_ok(bsm_workload_poison(&workload));
    launch(&workload, configs[1]);
    expect_output(&workload, first);
    free(first);
    bsm_workload_destroy(&workload);
}

TEST(the_residual_may_be_d) {
    const bsm_problem problem = problem_of("mm bf16 20x512x64 " SWIGLU " residual=1");
    for (int i = 0; i < config_count(); i++) {
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, config_of(i));
        const bsm_launcher launcher = launcher_of(&kernel);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        bsm_operands operands = bsm_workload_operands(&workload, 0);
        static uint16_t residual[20][256];
        download(&workload, BSM_RESIDUAL, residual, sizeof residual);
        upload(&workload, BSM_D, residual, sizeof residual);
        operands.residual = operands.d;
        expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
        expect_verified(&workload);
        bsm_workload_destroy(&workload);
    }
}

TEST(a_wrong_epilogue_fails_the_check) {
    const bsm_problem problem = problem_of("mm bf16 9x512x64 " SWIGLU " clamp=1 d_format=fp8-1x128");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, config_of(config_count() - 1));
    expect_fault_caught(&kernel, "__fadd_rn(up, clamp.beta)", "up", "d is wrong");
    expect_fault_caught(&kernel, "= scale.stored;", "= scale.stored + 0x10000;", "d_scales is wrong");
    expect_fault_caught(&kernel, "largest_among<SHARERS>", "largest_among<SHARERS / 2>", "is wrong");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_main_loop_pairs_gates_with_their_ups),
        cmocka_unit_test(a_gate_follows_its_formula_and_keeps_a_nan_in_its_row),
        cmocka_unit_test(a_quantized_output_has_the_bytes_that_quantize_makes_of_the_fp32_result),
        cmocka_unit_test(a_batch_invariant_gate_has_the_same_bits_in_every_family),
        cmocka_unit_test(the_residual_may_be_d),
        cmocka_unit_test(a_wrong_epilogue_fails_the_check),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
