// NVFP4 and the MX formats, by every route to the tensor cores.
#include "rig.h"

#include <math.h>

// One config for each way of decoding an operand.
static const char *const ROUTES[] = {"sm90_swap tile=32x128 expand=none",
                                     "sm90_swap tile=72x128 expand=none decoders=1",
                                     "sm90_swap tile=128x256 expand=a",
                                     "sm90_swap tile=256x64 cluster=1x2 expand=a",
                                     "sm90_swap tile=64x128 expand=a",
                                     "sm90_cooperative tile=128x64 expand=b",
                                     "sm90_cooperative tile=128x64 expand=both",
                                     "sm90_cooperative tile=128x64 expand=fp8",
                                     "portable tile=64x64 isa=sm80",
                                     "sm100_block_scaled tile=256x128",
                                     "sm120_block_scaled tile=64x64"};

static bsm_space routes_of(const bsm_problem *problem) {
    bsm_space space = {0};
    for (int i = 0; i < BSM_COUNT(ROUTES); i++) {
        bsm_kernel kernel;
        if (!try_tested(problem, ROUTES[i], &kernel)) continue;
        expect_ok(bsm_space_add(&space, &kernel));
        order_kernel(&kernel);
    }
    assert_true(space.count >= (tests_portable() ? 1 : 4));
    return space;
}

// ---- Operands written on the host

enum { SIZE = 256 };
static const char *const DTYPES[] = {"nvfp4", "mxfp4", "mxfp8", "mxfp8-e5m2"};

typedef struct {
    uint8_t codes[SIZE][SIZE], scales[SIZE]; // a row has one scale code throughout
} host_operand;

static bsm_problem host_problem(const char *dtype) {
    return problem_of("scaled_mm %s %dx%dx%d out=fp32", dtype, SIZE, SIZE, SIZE);
}

static uint8_t code_of_one(bsm_type type) {
    uint8_t code = 0;
    while (value_of_code(type, code) != 1) code++;
    return code;
}

static void set_identity(const bsm_format_info *format, host_operand *x) {
    memset(x->codes, 0, sizeof x->codes);
    memset(x->scales, code_of_one(format->scale), sizeof x->scales);
    for (int i = 0; i < SIZE; i++) x->codes[i][i] = code_of_one(format->element);
}

static void upload_operand(const bsm_workload *workload, bsm_side side, const host_operand *x) {
    static uint8_t bytes[SIZE * SIZE];
    const bsm_format_info *format = bsm_format_of(workload->problem.b);
    const int count = (int)bsm_bytes_of(format->element, (int64_t)SIZE * SIZE), blocks = SIZE / format->block_k;
    const uint8_t *codes = &x->codes[0][0];
    for (size_t i = 0; i < (size_t)count; i++)
        bytes[i] = format->element == BSM_E2M1 ? (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4) : codes[i];
    upload(workload, side ? BSM_B : BSM_A, bytes, (size_t)count);
    for (int i = 0; i < SIZE * blocks; i++) bytes[i] = x->scales[i / blocks];
    upload(workload, side ? BSM_B_SCALES : BSM_A_SCALES, bytes, (size_t)SIZE * (size_t)blocks);
}

static void upload_identity(const bsm_workload *workload, bsm_side side) {
    static host_operand identity;
    static uint16_t wide[SIZE][SIZE];
    const bsm_format name = side ? workload->problem.b : workload->problem.a;
    if (bsm_is_microscaled(name)) {
        set_identity(bsm_format_of(name), &identity);
        upload_operand(workload, side, &identity);
        return;
    }
    for (int i = 0; i < SIZE; i++) wide[i][i] = name == BSM_FORMAT_BF16 ? 0x3F80 : 0x3C00;
    upload(workload, BSM_A, wide, sizeof wide);
}

// Multiplies `x` by the identity, and expects its own values back, times each row of B's global scale.
static void expect_values_of(const host_operand *x, bsm_side side, const bsm_kernel *kernel, const float *global) {
    const bsm_format_info *format = bsm_format_of(kernel->problem.b);
    bsm_workload workload = workload_of(&kernel->problem, (bsm_workload_options){.many_global_scales = true});
    upload_operand(&workload, side, x);
    upload_identity(&workload, !side);
    bsm_operands operands = bsm_workload_operands(&workload, 0);
    if (global)
        upload(&workload, BSM_GLOBAL_SCALE, global, SIZE * sizeof *global);
    else
        operands.global_scale.data = NULL;
    const bsm_launcher launcher = launcher_of(kernel);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    float(*d)[SIZE] = read_output(&workload, NULL);

    for (int row = 0; row < SIZE; row++) {
        int not_finite = 0;
        for (int k = 0; k < SIZE; k++) not_finite += !isfinite(value_of_code(format->element, x->codes[row][k]));
        for (int k = 0; k < SIZE; k++) {
            const double code = value_of_code(format->element, x->codes[row][k]), got = side ? d[k][row] : d[row][k];
            const double product =
                code * value_of_code(format->scale, x->scales[row]) * (global ? global[side ? row : k] : 1);
            const double value = not_finite > !isfinite(code) ? NAN : product; // for 0 times those is NaN
            if (isnan(value) ? isnan(got) : got == value) continue;
            give_up("%s with %s: element code %#x under scale code %#x of %s gives %a, not %a",
                    bsm_problem_dtype(&kernel->problem).text, bsm_config_text(&kernel->config).text, x->codes[row][k],
                    x->scales[row], side ? "B" : "A", got, value);
        }
    }
    free(d);
    bsm_workload_destroy(&workload);
}

// Every pair of codes whose product is a normal fp32 number. Folding scales twice, and so needs a margin.
static void set_every_code(const bsm_kernel *kernel, host_operand *x) {
    const bsm_format_info *format = bsm_format_of(kernel->problem.b);
    const bool folds = strcmp(kernel->mainloop, "fold") == 0;
    const bool is_unsigned = kernel->config.family->is_unproven && format->scale == BSM_E4M3;
    for (unsigned row = 0; row < SIZE; row++) {
        x->scales[row] = (uint8_t)(is_unsigned ? row % 128 : row);
        for (unsigned k = 0; k < SIZE; k++) {
            const unsigned code = (k + row) % (1u << bsm_type_of(format->element)->bits);
            const double size = fabs(value_of_code(format->element, code) * value_of_code(format->scale, row));
            x->codes[row][k] = size >= 0x1p-126 && size < (folds ? 0x1p122 : 0x1p128) ? (uint8_t)code : 0;
        }
    }
}

TEST(every_element_code_under_every_scale_code_is_exact) {
    static host_operand x;
    for (int i = 0; i < BSM_COUNT(DTYPES); i++) {
        const bsm_problem problem = host_problem(DTYPES[i]);
        bsm_space space = routes_of(&problem);
        for (int c = 0; c < space.count; c++) {
            set_every_code(&space.kernels[c], &x);
            expect_values_of(&x, BSM_SIDE_A, &space.kernels[c], NULL);
            expect_values_of(&x, BSM_SIDE_B, &space.kernels[c], NULL);
        }
        bsm_space_free(&space);
    }
}

TEST(every_code_is_exact_when_decoded_in_order) {
    static const char *const dtypes[] = {"bf16:mxfp4", "bf16:nvfp4", "fp16:nvfp4"};
    static host_operand x;
    if (tests_portable()) skip();
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = host_problem(dtypes[i]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, "sm90_swap tile=256x64 expand=none decoders=0");
        set_every_code(&kernel, &x);
        expect_values_of(&x, BSM_SIDE_B, &kernel, NULL);
    }
}

TEST(nan_and_infinity_reach_their_own_row_only) {
    static const struct {
        const char *dtype;
        uint8_t code;
    } cases[] = {{"mxfp8", 0x7F}, {"mxfp8", 0xFF}, {"mxfp8-e5m2", 0x7C}, {"mxfp8-e5m2", 0xFC}, {"mxfp8-e5m2", 0x7E}};
    static host_operand x;
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = host_problem(cases[i].dtype);
        bsm_space space = routes_of(&problem);
        set_identity(bsm_format_of(problem.b), &x);
        x.codes[77][130] = cases[i].code;
        for (int c = 0; c < space.count; c++) expect_values_of(&x, (bsm_side)(i % 2), &space.kernels[c], NULL);
        bsm_space_free(&space);
    }
}

// As in two layers whose weights were fused after they were quantized.
TEST(each_row_of_b_may_have_its_own_global_scale) {
    static host_operand x;
    float global[SIZE];
    for (int n = 0; n < SIZE; n++) global[n] = n < SIZE / 2 ? 1 : 2;
    const bsm_problem problem = host_problem("nvfp4");
    bsm_space space = routes_of(&problem);
    for (int c = 0; c < space.count; c++) {
        set_every_code(&space.kernels[c], &x);
        expect_values_of(&x, BSM_SIDE_B, &space.kernels[c], global);
    }
    bsm_space_free(&space);
}

// ---- The harness's data

// The tilts lie inside folding's reach, round its edge, and far past it.
TEST(scales_may_span_80_binades_within_a_row) {
    static const int tilts[] = {2, 3, 4, 6, 7, 8, 40};
    for (int i = 1; i < BSM_COUNT(DTYPES); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s 70x136x672 out=fp32", DTYPES[i]);
        bsm_space space = routes_of(&problem);
        for (int t = 0; t < BSM_COUNT(tilts); t++) {
            bsm_workload workload = workload_of(&problem, (bsm_workload_options){.tilt = tilts[t]});
            for (int c = 0; c < space.count; c++) expect_right(&workload, &space.kernels[c]);
            bsm_workload_destroy(&workload);
        }
        bsm_space_free(&space);
    }
}

static bool falls_back(const bsm_workload *workload, const bsm_kernel *kernel) {
    const bsm_launcher launcher = launcher_of(kernel);
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    bsm_encoded_call call;
    expect_ok(bsm_launcher_encode(&launcher, &operands, rig.stream, &call));
    expect_ok(bsm_launcher_enqueue(&launcher, &call));
    unsigned tasks_taken = 0;
    const CUdeviceptr guard = (CUdeviceptr)call.plan.prepass.args.prepass.fallback;
    expect_ok(BSM_CU(MemcpyDtoHAsync, &tasks_taken, guard + offsetof(bsm_fallback, tasks_taken), sizeof tasks_taken,
                     rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
    return tasks_taken > 0;
}

// The fold takes a row in batches, and looks ahead through its scales in larger ones.
TEST(one_scale_anywhere_in_a_long_row_decides_on_folding) {
    if (tests_portable()) skip(); // only Hopper's families fold
    enum { K = 8352, BLOCKS = K / 32, USUAL = 120 };
    static const int places[] = {0, 63, 64, 255, 256, BLOCKS - 1};
    static const struct {
        const char *dtype;
        int reach;
    } formats[] = {{"mxfp8", 8}, {"mxfp4", 14}};
    for (int i = 0; i < BSM_COUNT(formats) * BSM_COUNT(places) * 2; i++) {
        const int too_far = i % 2, place = places[i / 2 % BSM_COUNT(places)], f = i / 2 / BSM_COUNT(places);
        const bsm_problem problem = problem_of("scaled_mm %s 1x8x%d out=fp32", formats[f].dtype, K);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, "sm90_cooperative tile=128x64 expand=fp8");
        uint8_t scales[BLOCKS];
        memset(scales, USUAL, sizeof scales);
        scales[place] = (uint8_t)(USUAL + formats[f].reach + too_far);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        upload(&workload, BSM_A_SCALES, scales, sizeof scales);
        expect_right(&workload, &kernel);
        assert_int_equal(falls_back(&workload, &kernel), too_far);
        bsm_workload_destroy(&workload);
    }
}

// The fold's blocks each report in one bit, and the last of them takes the rows of B.
TEST(one_row_of_many_decides_on_folding) {
    if (tests_portable()) skip(); // only Hopper's families fold
    enum { M_MAX = 9000, N = 8, BLOCKS = 4, USUAL = 120, TOO_FAR = USUAL + 9 };
    const int m = is_emulated() ? 400 : M_MAX, rows[] = {0, 255, 256, m - 1, m + N - 1, -1}; // B's follow A's
    const bsm_problem problem = problem_of("scaled_mm mxfp8 %dx%dx%d out=fp32", m, N, 32 * BLOCKS);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, "sm90_cooperative tile=128x64 expand=fp8");
    for (int i = 0; i < BSM_COUNT(rows); i++) {
        uint8_t scales[M_MAX + N][BLOCKS];
        memset(scales, USUAL, sizeof scales);
        if (rows[i] >= 0) scales[rows[i]][1] = TOO_FAR;
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        upload(&workload, BSM_A_SCALES, scales, (size_t)m * sizeof *scales);
        upload(&workload, BSM_B_SCALES, scales + m, N * sizeof *scales);
        expect_right(&workload, &kernel);
        assert_int_equal(falls_back(&workload, &kernel), rows[i] >= 0);
        bsm_workload_destroy(&workload);
    }
}

static void expect_filler_changes_nothing(const bsm_kernel *kernel) {
    void *expected = NULL;
    for (bsm_filler filler = BSM_PAD_FF; filler <= BSM_PAD_RANDOM; filler++) {
        bsm_workload workload =
            workload_of(&kernel->problem, (bsm_workload_options){.padding = {32, 64}, .filler = filler});
        expect_right(&workload, kernel);
        if (!expected) expected = read_output(&workload, NULL);
        expect_output(&workload, expected);
        bsm_workload_destroy(&workload);
    }
    free(expected);
}

TEST(padding_never_reaches_a_real_row) {
    static const char *const formats[] = {"nvfp4 %s a_scales=8x4 b_scales=128x4 b_layout=shuffled",
                                          "mxfp8 %s a_scales=128x4 b_scales=128x4"};
    static const int ms[] = {1, 5, 32, 33};
    for (int i = 0; i < BSM_COUNT(formats) * BSM_COUNT(ms); i++) {
        bsm_line shape = {0}, text = {0};
        bsm_line_add(&shape, "%dx%s", ms[i % 4], is_emulated() ? "160x320" : "2880x2880");
        bsm_line_add(&text, formats[i / 4], shape.text);
        const bsm_problem problem = problem_of("scaled_mm %s", text.text);
        bsm_space space = routes_of(&problem);
        for (int c = 0; c < space.count; c++) expect_filler_changes_nothing(&space.kernels[c]);
        bsm_space_free(&space);
    }
}

TEST(weights_alone_may_be_quantized) {
    static const char *const dtypes[] = {"bf16:nvfp4", "fp16:nvfp4", "bf16:mxfp4", "fp16:mxfp4"};
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s 21x200x416 out=fp32", dtypes[i]);
        if (!is_emulated()) check_candidates(&problem, "0", (bsm_workload_options){.bare_inputs = true});
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, tests_portable() ? usual_schedule() : ROUTES[0]);
        expect_filler_changes_nothing(&kernel);
    }
}

TEST(a_16_bit_a_may_come_as_it_is) {
    static const char *const problems[] = {"bf16:mxfp4 131x200x480", "bf16:nvfp4 21x200x416 b_scales=128x4",
                                           "fp16:nvfp4 37x224x352 b_layout=shuffled b_scales=128x4"};
    static const char *const configs[] = {"sm90_swap tile=16x64 split=2 decoders=0",
                                          "sm90_swap tile=128x128 cluster=1x2 expand=none decoders=0",
                                          "sm90_swap tile=208x64 split=2 expand=none decoders=0"};
    for (int i = 0; i < BSM_COUNT(problems) * BSM_COUNT(configs); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s out=fp32", problems[i / BSM_COUNT(configs)]);
        if (tests_portable()) skip();
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, configs[i % BSM_COUNT(configs)]);
        assert_int_equal(bsm_workspace_of(&kernel, problem.m), 0);
        expect_filler_changes_nothing(&kernel);
        check_kernel(&kernel, (bsm_workload_options){.bare_inputs = true, .tilt = i < BSM_COUNT(configs) ? 20 : 0});
    }
}

static void expect_only_first_row_nan(const bsm_workload *workload, const bsm_kernel *kernel) {
    const bsm_launcher launcher = launcher_of(kernel);
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    float *d = read_output(workload, NULL);
    for (int64_t i = 0; i < kernel->problem.m * kernel->problem.n; i++)
        assert_int_equal(isnan(d[i]) != 0, i < kernel->problem.n);
    free(d);
}

// The hardware has only e8m0. A scale that breaks the promise must show, and not be rounded.
TEST(block_scales_may_be_promised_as_powers_of_two) {
    static const char *const problems[] = {"scaled_mm fp8-block 150x300x700",
                                           "grouped_offsets fp8-1x128 150x140x300 groups=3 a_scales=column"};
    static const float broken[] = {1.5f, -1, 0, 0x1p-128f};
    if (strcmp(rig.device.arch, "sm_100a") != 0) {
        print_message("skipped, as it needs sm_100a\n");
        skip();
    }
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s out=fp32 pow2_scales=1", problems[i]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, "sm100_block_scaled tile=128x128");
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){.bare_inputs = true, .tilt = 20});
        expect_right(&workload, &kernel);
        for (int b = 0; i == 0 && b < BSM_COUNT(broken); b++) {
            upload(&workload, BSM_A_SCALES, &broken[b], sizeof *broken);
            expect_only_first_row_nan(&workload, &kernel);
        }
        bsm_workload_destroy(&workload);
    }
    const bsm_problem unpromised = problem_of("%s", problems[0]);
    bsm_kernel kernel;
    expect_error(try_resolve(&unpromised, &rig.device, "sm100_block_scaled tile=128x128", &kernel),
                 BSM_ERROR_UNSUPPORTED, "pow2_scales");
}

TEST(empty_k_gives_zeros) {
    const bsm_problem problem = problem_of("scaled_mm mxfp4 70x136x0 out=fp32");
    bsm_space space = routes_of(&problem);
    for (int c = 0; c < space.count; c++) expect_filler_changes_nothing(&space.kernels[c]);
    bsm_space_free(&space);
}

TEST(offsets_past_2_to_the_31_work) {
    skip_if_emulated("tensors of 4 GB");
    static const char *const problems[] = {"nvfp4 524416x128x4096 a_scales=128x4", "mxfp8 64x524416x4224"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s", problems[i]);
        check_candidates(&problem, NULL, (bsm_workload_options){.first_checked_row = problem.m - 2});
    }
}

static void expect_every_route_right(const char *problem_text, int tilt) {
    const bsm_problem problem = problem_of("%s", problem_text);
    const bsm_workload_options options = {.bare_inputs = true, .tilt = tilt};
    check_candidates(&problem, NULL, options);
    check_space(routes_of(&problem), options);
}

// With rows of one byte, several share that word.
TEST(a_buffer_of_scales_may_end_inside_a_word) {
    expect_every_route_right("scaled_mm mxfp4 131x67x160 out=fp32", 0);
    expect_every_route_right("scaled_mm mxfp4 131x67x32 out=fp32", 0);
    expect_every_route_right("scaled_mm nvfp4 131x67x224 out=fp32", 0);
}

// Small enough for compute-sanitizer, and with several tiles for each block.
TEST(each_schedule_loops_over_tiles) {
    for (int tilt = 0; tilt <= 20; tilt += 20)
        expect_every_route_right("scaled_mm mxfp4 131x520x672 out=fp32 sm_limit=6", tilt);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_code_under_every_scale_code_is_exact),
        cmocka_unit_test(every_code_is_exact_when_decoded_in_order),
        cmocka_unit_test(nan_and_infinity_reach_their_own_row_only),
        cmocka_unit_test(each_row_of_b_may_have_its_own_global_scale),
        cmocka_unit_test(scales_may_span_80_binades_within_a_row),
        cmocka_unit_test(one_scale_anywhere_in_a_long_row_decides_on_folding),
        cmocka_unit_test(one_row_of_many_decides_on_folding),
        cmocka_unit_test(padding_never_reaches_a_real_row),
        cmocka_unit_test(weights_alone_may_be_quantized),
        cmocka_unit_test(a_16_bit_a_may_come_as_it_is),
        cmocka_unit_test(block_scales_may_be_promised_as_powers_of_two),
        cmocka_unit_test(empty_k_gives_zeros),
        cmocka_unit_test(a_buffer_of_scales_may_end_inside_a_word),
        cmocka_unit_test(each_schedule_loops_over_tiles),
        cmocka_unit_test(offsets_past_2_to_the_31_work),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
