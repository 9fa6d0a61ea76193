// Shapes, strides and sizes on which GEMMs are known to go wrong.
#include "rig.h"

#include "search/emit.h"
#include "search/isa.h"

#include <math.h>

TEST(last_partial_tile_gets_its_own_scale) {
    static const int ms[] = {1, 3, 63, 65, 127, 129, 1088}, ns[] = {576, 2112}, ks[] = {128, 576, 1152};
    for (int i = 0; i < BSM_COUNT(ms) * BSM_COUNT(ns) * BSM_COUNT(ks); i++) {
        const bsm_problem problem = problem_of("scaled_mm fp8-block %dx%dx%d a_scales=%s", ms[i / 6], ns[i / 3 % 2],
                                               ks[i % 3], i % 4 < 2 ? "row" : "column");
        if (is_emulated() && bsm_problem_flops(&problem) > 2e8) continue;
        check_candidates(&problem, "2222", (bsm_workload_options){.bare_inputs = true});
    }
}

// Aligned columns of scales come by TMA, and their last rows one by one.
TEST(columns_of_scales_may_be_aligned_and_end_anywhere) {
    static const char *const dtypes[] = {"fp8-block", "fp8-1x128"};
    for (int i = 0; i < 8; i++) {
        const int m = 128 + i % 4, n = 203 - i % 4;
        const bsm_problem problem =
            problem_of("scaled_mm %s %dx%dx384 a_scales=column b_scales=column", dtypes[i / 4], m, n);
        check_candidates(
            &problem, NULL,
            (bsm_workload_options){.bare_inputs = true, .padding = {[BSM_A_SCALES] = -m & 3, [BSM_B_SCALES] = -n & 3}});
    }
}

// Only the largest tiles take this loop, and only with a long K.
TEST(the_rotated_loop_is_right_for_every_kind_of_fp8) {
    if (tests_portable()) skip();
    static const char *const cases[][2] = {
        {"scaled_mm fp8-block 70x300x3104 sm_limit=1", "sm90_cooperative tile=128x256 stages=2"},
        {"scaled_mm fp8-row 9x136x3072 bias=vector", "sm90_cooperative tile=256x128 cluster=1x2"},
        {"scaled_mm fp8-tensor 9x72x3200", "sm90_swap tile=128x256 split=3"},
        {"scaled_mm fp8-block 9x256x3072 activation=silu gate=halves d_format=fp8-1x128",
         "sm90_cooperative tile=128x256 stagger=1"},
        {"scaled_mm mxfp8 9x72x3072", "sm90_cooperative tile=128x256 expand=fp8"},
        {"scaled_mm fp8-row:int4-g128 9x72x3072 b_layout=packed", "sm90_swap tile=128x256 expand=b"},
        {"grouped_offsets fp8-block 20x128x3072 groups=2", "sm90_cooperative tile=128x256"},
        {"grouped_offsets fp8-block 20x128x3072 groups=2 gather=8", "sm90_cooperative tile=128x256"}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s", cases[i][0]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, cases[i][1]);
        char *source = NULL;
        expect_ok(bsm_emit(&kernel, &source));
        assert_non_null(strstr(source, "ROTATES = true"));
        free(source);
        check_kernel(&kernel, (bsm_workload_options){.seed = (uint64_t)i, .bare_inputs = true});
    }
}

// The levels pick small tiles for small problems, so this asks them about real layers and runs the answer on others.
TEST(real_layers_candidates_pass_on_ragged_shapes) {
    skip_if_emulated("hundreds of kernels");
    static const char *const layers[] = {"16x4096x7168", "128x7168x2048", "4096x4096x7168"};
    static const char *const ragged[] = {"1x584x100", "333x2120x1157", "2700x3000x700"};
    for (int i = 0; i < BSM_COUNT(layers); i++) {
        const bsm_problem layer = problem_of("scaled_mm fp8-block %s", layers[i]);
        bsm_space space = candidates_of(&layer, "2222");
        for (int j = 0; j < BSM_COUNT(ragged); j++) {
            const bsm_problem problem = problem_of("scaled_mm fp8-block %s", ragged[j]);
            bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
            for (int c = 0; c < space.count; c++) {
                bsm_kernel kernel;
                expect_ok(bsm_resolve(&problem, &rig.device, &space.kernels[c].config, &kernel));
                expect_right(&workload, &kernel);
            }
            bsm_workload_destroy(&workload);
        }
        bsm_space_free(&space);
    }
}

static void expect_padding_changes_nothing(const bsm_kernel *kernel) {
    static const bsm_workload_options paddings[] = {
        {.padding = {[BSM_A] = 128}},
        {.padding = {[BSM_B] = 128}},
        {.padding = {[BSM_D] = 128}},
        {.padding = {128, 128, 3, 5, [BSM_C] = 7, 128}},
    };
    bsm_workload packed = workload_of(&kernel->problem, (bsm_workload_options){0});
    expect_right(&packed, kernel);
    void *expected = read_output(&packed, NULL);
    for (int i = 0; i < BSM_COUNT(paddings); i++) {
        bsm_workload padded = workload_of(&kernel->problem, paddings[i]);
        expect_right(&padded, kernel);
        expect_output(&padded, expected);
        bsm_workload_destroy(&padded);
    }
    free(expected);
    bsm_workload_destroy(&packed);
}

TEST(row_strides_change_no_bit) {
    static const char *const dtypes[] = {"fp8-block", "fp8-row"};
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s 8x384x256", dtypes[i]);
        bsm_space space = candidates_of(&problem, "0");
        for (int c = 0; c < space.count; c++) expect_padding_changes_nothing(&space.kernels[c]);
        bsm_space_free(&space);
    }
}

TEST(empty_k_gives_zeros_or_the_bias) {
    static const char *const problems[] = {"scaled_mm fp8-block 70x200x0", "addmm bf16 70x200x0"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s", problems[i]);
        check_candidates(&problem, "0", (bsm_workload_options){0});
    }
}

TEST(what_tma_cannot_address_is_still_right) {
    const bsm_problem problem = problem_of("mm bf16 67x131x333 unaligned_ab=1 unaligned_d=1");
    check_candidates(&problem, "0", (bsm_workload_options){0});
}

static void expect_right_with(bsm_workload *workload, const bsm_kernel *kernel, const bsm_operands *operands) {
    const bsm_launcher launcher = launcher_of(kernel);
    expect_ok(bsm_launcher_run(&launcher, operands, rig.stream));
    expect_verified(workload);
}

TEST(c_may_be_d_and_is_not_read_when_beta_is_0) {
    const bsm_problem problem = problem_of("addmm fp16 70x200x100 bias=matrix");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, usual_schedule());
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    expect_right(&workload, &kernel);
    void *expected = read_output(&workload, NULL);

    // With alpha at 0 and beta at 1, D becomes C.
    bsm_operands operands = bsm_workload_operands(&workload, 0), copying = operands;
    copying.alpha = 0;
    copying.beta = 1;
    const bsm_launcher launcher = launcher_of(&kernel);
    expect_ok(bsm_launcher_run(&launcher, &copying, rig.stream));
    operands.c = operands.d;
    expect_right_with(&workload, &kernel, &operands);
    expect_output(&workload, expected);
    free(expected);
    bsm_workload_destroy(&workload);

    workload = workload_of(&problem, (bsm_workload_options){0});
    workload.parts[BSM_C].array.data = NULL; // the reference leaves it out
    operands = bsm_workload_operands(&workload, 0);
    operands.c = operands.d; // all NaN
    operands.beta = 0;
    expect_right_with(&workload, &kernel, &operands);
    bsm_workload_destroy(&workload);
}

TEST(a_batch_may_repeat_an_operand) {
    const bsm_problem problem = problem_of("bmm bf16 70x200x100 groups=3");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, usual_schedule());
    for (bsm_role role = BSM_A; role <= BSM_B; role++) {
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        workload.parts[role].array.group_stride = 0;
        expect_right(&workload, &kernel);
        bsm_workload_destroy(&workload);
    }
}

TEST(a_cube_of_24576_needs_no_workspace) {
    skip_if_emulated("30 TFLOP");
    static const char *const problems[] = {"mm bf16", "scaled_mm fp8-row"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s 24576x24576x24576", problems[i]);
        bsm_kernel kernel;
        expect_ok(bsm_model_choice(&problem, &rig.device, &kernel));
        assert_int_equal(bsm_workspace_of(&kernel, problem.m), 0);
        check_kernel(&kernel, (bsm_workload_options){.first_checked_row = problem.m - 512});
    }
}

TEST(offsets_past_2_to_the_31_work) {
    skip_if_emulated("tensors of 4 GB");
    static const char *const problems[] = {"scaled_mm fp8-block 32769x65536x128", "mm bf16 32769x65536x128",
                                           "scaled_mm fp8-block 524416x128x4096", "scaled_mm fp8-row 64x524416x4224"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s", problems[i]);
        check_candidates(&problem, NULL, (bsm_workload_options){.first_checked_row = problem.m - 2});
    }
}

// Unpromoted, these sums would be 20% too small.
TEST(sums_of_one_sign_stay_accurate_at_every_tile_size) {
    skip_if_emulated("the tensor cores' rounding");
    const bsm_problem problem = problem_of("scaled_mm fp8-tensor 256x256x16384 out=fp32");
    bsm_space space = {0};
    for (int i = 0; i < bsm_family_count * 32 * 32; i++) {
        bsm_line config = {0};
        bsm_line_add(&config, "%s tile=%dx%d", bsm_families[i / 1024]->name, 8 + i / 32 % 32 * 8, 8 + i % 32 * 8);
        bsm_kernel kernel;
        if (!try_tested(&problem, config.text, &kernel)) continue;
        if (!tests_portable() && kernel.sm90.columns > 8 && kernel.sm90.columns % 16) continue;
        expect_ok(bsm_space_add(&space, &kernel));
        order_kernel(&kernel);
    }
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){.positive = true});
    double worst = 0;
    for (int i = 0; i < space.count; i++) worst = fmax(worst, expect_right(&workload, &space.kernels[i]));
    print_message("%d tiles; the worst error is %.2f of what is allowed\n", space.count, worst);
    assert_true(space.count > (tests_portable() ? 20 : 100));
    bsm_workload_destroy(&workload);
    bsm_space_free(&space);
}

TEST(a_constant_b_may_be_read_early) {
    setenv("BSM_EMULATOR_EARLY_READS", "1", 1);
    const bsm_problem problem = problem_of("scaled_mm fp8-block 130x1000x1400 constant_b=1");
    check_candidates(&problem, "0", (bsm_workload_options){0});
    unsetenv("BSM_EMULATOR_EARLY_READS");
}

// Launches on `m` rows of the workload, among which its middle row has this place. Returns that row's output.
static void *middle_row_among(const bsm_workload *workload, const bsm_kernel *kernel, int64_t m, int64_t place) {
    const int64_t middle = workload->problem.m / 2;
    bsm_operands operands = bsm_workload_operands(workload, 0);
    bsm_matrix *const matrices[] = {[BSM_A] = &operands.a, [BSM_A_SCALES] = &operands.a_scales, [BSM_D] = &operands.d};
    for (bsm_role role = BSM_A; role <= BSM_D; role++) {
        if (!matrices[role] || !matrices[role]->data) continue;
        const int64_t skipped = (middle - place) * matrices[role]->stride;
        matrices[role]->data =
            (const char *)matrices[role]->data + bsm_bytes_of((bsm_type)workload->parts[role].array.type, skipped);
    }
    operands.m = m;
    const bsm_launcher launcher = launcher_of(kernel);
    expect_ok(bsm_workload_poison(workload));
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    float *output = read_output(workload, NULL);
    return memmove(output, output + middle * workload->problem.n, (size_t)workload->problem.n * sizeof *output);
}

TEST(a_batch_invariant_rows_bits_depend_on_no_m_and_no_config) {
    static const char *const dtypes[] = {"fp8-block", "nvfp4", "bf16"};
    static const int ms[] = {1, 2, 17, 33, 128, 257, 1024};
    if (tests_portable() && bsm_has_own_families(&rig.device)) {
        print_message("skipped, as Hopper keeps batch_invariant to its own families\n");
        skip();
    }
    const int size = is_emulated() ? 256 : 2048, count = is_emulated() ? 4 : BSM_COUNT(ms);
    for (int i = 0; i < (is_emulated() ? 1 : BSM_COUNT(dtypes)); i++) {
        bsm_problem problem = problem_of("%s %s %dx%dx%d out=fp32 batch_invariant=1", i < 2 ? "scaled_mm" : "mm",
                                         dtypes[i], 2 * ms[count - 1], size, size);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        void *first = NULL;
        for (int j = 0; j < count; j++) {
            problem.m = ms[j];
            bsm_space space = candidates_of(&problem, j % 3 ? NULL : "0");
            for (int c = 0; c < space.count; c++) {
                void *row = middle_row_among(&workload, &space.kernels[c], ms[j], (ms[j] - 1) * ((c + j) % 3) / 2);
                if (first && memcmp(row, first, (size_t)size * sizeof(float)) != 0)
                    give_up("%s with %s: the bits changed", bsm_problem_text(&problem).text,
                            bsm_config_text(&space.kernels[c].config).text);
                free(first);
                first = row;
            }
            bsm_space_free(&space);
        }
        free(first);
        bsm_workload_destroy(&workload);
    }
}

// Small enough for compute-sanitizer, and with several tiles for each block.
TEST(each_schedule_loops_over_tiles) {
    const bsm_problem by_rows = problem_of("scaled_mm fp8-block 515x840x700 sm_limit=6");
    const bsm_problem by_columns = problem_of("scaled_mm fp8-block 267x520x300 a_scales=column sm_limit=6");
    check_candidates(&by_rows, NULL, (bsm_workload_options){.bare_inputs = true});
    check_candidates(&by_columns, NULL, (bsm_workload_options){.bare_inputs = true, .padding[BSM_A_SCALES] = 1});
}

TEST(each_activation_lies_between_the_bias_and_a_matrix_c) {
    static const char *const problems[] = {"scaled_mm fp8-row 70x72x256 bias=vector out=fp32",
                                           "addmm bf16 70x72x128 bias=matrix"};
    for (int i = 1; i < BSM_ACTIVATION_END; i++) {
        const bsm_problem problem =
            problem_of("%s activation=%s", problems[i % 2], bsm_activation_name((bsm_activation)i));
        const bsm_kernel kernel =
            kernel_of(&problem, &rig.device, tests_portable() ? "portable tile=32x64" : "sm90_swap tile=32x64");
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        expect_right(&workload, &kernel);

        bsm_problem linear = problem; // the check must notice an activation that is left out
        linear.activation = BSM_ACTIVATION_NONE;
        const bsm_kernel without = kernel_of(&linear, &rig.device, bsm_config_text(&kernel.config).text);
        const bsm_launcher launcher = launcher_of(&without);
        bsm_check_result check;
        expect_ok(bsm_workload_check(&workload, &launcher, &check));
        assert_false(check.right);
        bsm_workload_destroy(&workload);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_activation_lies_between_the_bias_and_a_matrix_c),
        cmocka_unit_test(each_schedule_loops_over_tiles),
        cmocka_unit_test(last_partial_tile_gets_its_own_scale),
        cmocka_unit_test(columns_of_scales_may_be_aligned_and_end_anywhere),
        cmocka_unit_test(the_rotated_loop_is_right_for_every_kind_of_fp8),
        cmocka_unit_test(real_layers_candidates_pass_on_ragged_shapes),
        cmocka_unit_test(row_strides_change_no_bit),
        cmocka_unit_test(empty_k_gives_zeros_or_the_bias),
        cmocka_unit_test(what_tma_cannot_address_is_still_right),
        cmocka_unit_test(a_constant_b_may_be_read_early),
        cmocka_unit_test(c_may_be_d_and_is_not_read_when_beta_is_0),
        cmocka_unit_test(a_batch_may_repeat_an_operand),
        cmocka_unit_test(a_batch_invariant_rows_bits_depend_on_no_m_and_no_config),
        cmocka_unit_test(a_cube_of_24576_needs_no_workspace),
        cmocka_unit_test(offsets_past_2_to_the_31_work),
        cmocka_unit_test(sums_of_one_sign_stay_accurate_at_every_tile_size),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
