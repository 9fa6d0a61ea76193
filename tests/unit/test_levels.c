// The promises of the instantiation levels.
#include "../expect.h"

#include "harness/statistics.h"
#include "problem/layer.h"

static const char *const PROBLEMS[] = {"scaled_mm fp8-block 1x2112x7168", "scaled_mm fp8-block 100x7168x2048",
                                       "scaled_mm fp8-block 4096x4096x7168",
                                       "addmm bf16 1000x1000x512 a_layout=column"};

static void expect_subset(const bsm_space *small, const bsm_space *large) {
    int at = 0; // both are ranked
    for (int i = 0; i < small->count; i++) {
        const bsm_config *wanted = &small->kernels[i].config;
        while (at < large->count &&
               (large->kernels[at].config.family != wanted->family ||
                memcmp(large->kernels[at].config.values, wanted->values, sizeof wanted->values) != 0))
            at++;
        if (at == large->count) give_up("a higher level lacks %s", bsm_config_text(wanted).text);
    }
}

TEST(raising_a_digit_only_adds_candidates) {
    static const char *const ladder[] = {"0",    "0001", "0011", "0111", "1111", "1112", "1212", "2212",
                                         "2222", "2232", "2332", "3332", "3333", "9333", "max"};
    const bsm_device device = h100();
    for (int p = 0; p < BSM_COUNT(PROBLEMS); p++) {
        const bsm_problem problem = problem_of("%s", PROBLEMS[p]);
        bsm_space lower = space_of(&problem, &device, "0");
        assert_int_equal(lower.count, 16);
        for (int i = 1; i < BSM_COUNT(ladder); i++) {
            bsm_space higher = space_of(&problem, &device, ladder[i]);
            expect_subset(&lower, &higher);
            bsm_space_free(&lower);
            lower = higher;
        }
        assert_true(lower.count > 200);
        bsm_space_free(&lower);
    }
}

static bool default_level_has(const char *dtype, const char *shape, const char *part) {
    const bsm_problem problem = problem_of("scaled_mm %s %s", dtype, shape);
    const bsm_device device = h100();
    bsm_space space = space_of(&problem, &device, "default");
    bool found = false;
    for (int i = 0; i < space.count; i++) found |= strstr(bsm_config_text(&space.kernels[i].config).text, part) != NULL;
    bsm_space_free(&space);
    return found;
}

static bool level_2222_has(const char *shape, const char *part) { return default_level_has("fp8-block", shape, part); }

// On an H100 this config takes 17.5 µs, and the next best 19.6.
TEST(a_wide_tile_that_decodes_in_order_is_not_priced_out) {
    assert_true(default_level_has("bf16:mxfp4", "251x5760x2880",
                                  "tile=256x64 warpgroups=1 mma_n=256 chain=1 cluster=1x1 split=1 store_slots=2 "
                                  "expand=none decoders=0"));
}

static int count_slow_compiles(const char *problem_text, const char *level) {
    const bsm_problem problem = problem_of("%s", problem_text);
    const bsm_device device = h100();
    bsm_space space = space_of(&problem, &device, level);
    int count = 0;
    for (int i = 0; i < space.count; i++) count += space.kernels[i].compiles_slowly;
    bsm_space_free(&space);
    return count;
}

TEST(level_0_waits_for_a_large_split_tile_only_if_it_is_promising) {
    assert_int_equal(count_slow_compiles("scaled_mm fp8-block 4096x4096x7168", "0"), 0);
    assert_true(count_slow_compiles("scaled_mm fp8-block 4096x4096x7168", "default") > 0);
    assert_true(count_slow_compiles("scaled_mm fp8-block 512x2048x32768", "0") > 0);
}

TEST(level_2222_has_odd_widths_stage_counts_swap_and_split) {
    assert_true(level_2222_has("128x7168x2048", "x112 "));
    assert_true(level_2222_has("4096x7168x2048", "x160 "));
    assert_true(level_2222_has("4096x2112x7168", "x192 "));
    assert_true(level_2222_has("1x2112x7168", "sm90_swap"));
    assert_true(level_2222_has("1x2112x7168", "split=7"));
    assert_true(level_2222_has("1x2112x7168", "stages=16"));
    assert_true(level_2222_has("1x2112x7168", "stages=5"));
    assert_true(level_2222_has("1x2112x7168", "pdl=early"));
}

TEST(every_problem_has_a_choice) {
    static const char *const problems[] = {
        "mm bf16 1x1x1 unaligned_ab=1 unaligned_d=1",
        "mm bf16 3x5x0",
        "mm fp16 0x8x8",
        "scaled_mm fp8-1x128 1000000x8x128 sm_limit=1",
        "bmm bf16 7x9x11 groups=100000 a_layout=column b_layout=column",
        "mm bf16 1073741824x128x1",
        "scaled_mm nvfp4 4096x4096x4096",
        "grouped_contiguous fp16:mxfp8 4096x32x32 groups=3 alignment=24 batch_invariant=1",
        "quantize fp8-row 7x0x100001",
    };
    static const char *const archs[] = {"sm_90a", "sm_80", "sm_86", "sm_89", "sm_100a", "sm_120a"};
    for (int i = 0; i < BSM_COUNT(problems) * BSM_COUNT(archs); i++) {
        const bsm_problem problem = problem_of("%s", problems[i / BSM_COUNT(archs)]);
        bsm_device device;
        bsm_kernel kernel;
        expect_ok(bsm_device_of_arch(archs[i % BSM_COUNT(archs)], &device));
        expect_ok(bsm_model_choice(&problem, &device, &kernel));
        assert_in_range(kernel.shared_bytes, 1, device.shared_bytes);
        expect_in(kernel.config.family->name, i % BSM_COUNT(archs) ? "portable" : "sm90_");
    }
}

TEST(a_card_of_any_size_has_a_choice) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 16x512x7168");
    bsm_device device = h100();
    for (device.sm_count = 1; device.sm_count < 256; device.sm_count *= 2) {
        bsm_kernel kernel;
        expect_ok(bsm_model_choice(&problem, &device, &kernel));
        assert_true(kernel.estimate_us > 0 && kernel.estimate_us < 1e4);
    }
}

static bsm_line filled_in(const char *problem_text, const char *config) {
    const bsm_problem problem = problem_of("%s", problem_text);
    const bsm_device device = h100();
    const bsm_kernel kernel = kernel_of(&problem, &device, config);
    return bsm_config_text(&kernel.config);
}

TEST(only_whole_lines_that_are_read_once_are_evicted_first) {
    expect_in(filled_in("scaled_mm fp8-block 16x4096x7168", "sm90_swap tile=16x128").text, "evict=b");
    expect_in(filled_in("scaled_mm fp8-block 32x4096x7168", "sm90_swap tile=16x128").text, "evict=none");
    expect_in(filled_in("scaled_mm nvfp4 16x4096x7168", "sm90_swap tile=16x128").text, "evict=none");
}

TEST(microscales_in_rows_need_a_ring_as_long_as_their_span) {
    const bsm_problem in_rows = problem_of("scaled_mm nvfp4 16x512x512");
    const bsm_problem tiled = problem_of("scaled_mm nvfp4 16x512x512 b_scales=128x4");
    const char *config = "sm90_swap tile=16x128 expand=a stages=2";
    const bsm_device device = h100();
    bsm_kernel kernel;
    expect_error(try_resolve(&in_rows, &device, config, &kernel), BSM_ERROR_UNSUPPORTED, "need 3 stages");
    expect_ok(try_resolve(&tiled, &device, config, &kernel));
}

static bool level_holds(const char *problem_text, const char *first, const char *second) {
    const bsm_problem problem = problem_of("%s", problem_text);
    const bsm_device device = h100();
    bsm_space space = {0};
    expect_ok(bsm_whole_level(&problem, &device, (bsm_level){2, 2, 2, 2}, &space));
    bool holds = false;
    for (int i = 0; i < space.count; i++) {
        const bsm_line config = bsm_config_text(&space.kernels[i].config);
        holds |= strstr(config.text, first) && strstr(config.text, second);
    }
    bsm_space_free(&space);
    return holds;
}

TEST(only_a_constant_b_beside_few_rows_is_fetched_far_ahead) {
    expect_in(filled_in("scaled_mm fp8-block 128x4096x7168 constant_b=1", "sm90_swap tile=128x128").text, "prefetch=3");
    expect_in(filled_in("scaled_mm fp8-block 256x4096x7168 constant_b=1", "sm90_swap tile=128x128").text, "prefetch=1");
    expect_in(filled_in("scaled_mm fp8-block 128x4096x7168", "sm90_swap tile=128x128").text, "prefetch=1");
}

TEST(a_few_hundred_rows_are_offered_tall_tiles) {
    assert_true(level_holds("mm bf16 300x21504x5376", "sm90_swap tile=104x256", ""));
    assert_true(level_holds("mm bf16 380x21504x5376", "sm90_swap tile=128x256", ""));
    assert_true(level_holds("grouped_masked fp8-block 128x4096x7168 groups=64 capacity=256 load=ramp",
                            "sm90_cooperative tile=256x128", ""));
}

TEST(a_few_gated_rows_are_offered_tiles_that_share_a_block_of_d) {
    const bsm_problem problem =
        problem_of("scaled_mm fp8-block 16x7168x8192 activation=silu gate=halves d_format=fp8-1x128");
    const bsm_device device = h100();
    bsm_space space = space_of(&problem, &device, "0");
    int sharing = 0;
    for (const bsm_kernel *kernel = space.kernels; kernel < space.kernels + space.count; kernel++)
        sharing += kernel->sm90.swap && kernel->sm90.amax_sharers > 1 && !kernel->multicasts;
    assert_true(sharing > 0);
    bsm_space_free(&space);

    bsm_kernel kernel;
    expect_error(try_resolve(&problem, &device, "sm90_swap tile=16x64 cluster=1x2", &kernel), BSM_ERROR_UNSUPPORTED,
                 "spans 4");
    expect_error(try_resolve(&problem, &device, "sm90_swap tile=8x128 cluster=2x2", &kernel), BSM_ERROR_UNSUPPORTED,
                 "cannot multicast");
}

TEST(decoding_is_offered_shallow_rings_and_a_small_masked_op_fixed_tiles) {
    assert_true(level_holds("scaled_mm nvfp4 16x4608x7168 b_scales=128x4", "tile=16x128", "decoders=4 stages=8"));
    assert_true(level_holds("grouped_masked fp8-block 32x128x512 groups=8 capacity=256", "tile=64x64", "tiles=fixed"));
    assert_false(level_holds("grouped_masked fp8-block 32x4096x512 groups=64 capacity=256", "tile=", "tiles=fixed"));
}

TEST(only_long_tiles_that_share_an_experts_weights_are_offered_a_full_grid) {
    assert_true(level_holds("grouped_offsets fp8-block 16384x1024x7168 groups=64 load=random", "tile=", "grid=full"));
    assert_false(level_holds("grouped_offsets fp8-block 16384x7168x512 groups=64 load=random", "tile=", "grid=full"));
    assert_false(level_holds("grouped_offsets fp8-block 256x1024x7168 groups=64", "tile=", "grid=full"));
    assert_false(level_holds("scaled_mm fp8-block 16384x1024x7168", "tile=", "grid=full"));
}

// TMA is slow over rows that do not exist.
TEST(no_box_reaches_far_past_the_last_row) {
    const bsm_device device = h100();
    for (int m = 1; m <= 300; m++) {
        const bsm_problem problem = problem_of("mm bf16 %dx256x256", m);
        const bsm_kernel kernel = kernel_of(&problem, &device, "sm90_cooperative tile=128x128 cluster=1x2");
        const bsm_matrix matrix = {(const void *)256, 256, 0};
        const bsm_operands operands = {.m = m, .a = matrix, .b = matrix, .d = matrix};
        bsm_checked_operands checked;
        expect_ok(bsm_check_operands(&problem, bsm_roles_of(&problem), &operands, &checked));
        bsm_plan plan;
        kernel.config.family->plan(&kernel, &checked, 66, &plan);
        const bsm_launch_plan *launch = &plan.main;
        const int rows = launch->args.gemm.loaded_rows[BSM_SIDE_A];
        assert_in_range(rows, m, m < 64 ? m : m + 7);
        assert_int_equal(launch->map_count, 2 + (rows >= 64) + (rows % 64 > 0));
        if (rows % 64) assert_int_equal(launch->maps[rows >= 64].box[1], rows % 64);
    }
}

TEST(hoppers_levels_hold_only_its_own_families) {
    static const char *const problems[] = {"scaled_mm nvfp4 64x512x512", "quantize mxfp8 64x0x512"};
    const bsm_device device = h100();
    for (int p = 0; p < BSM_COUNT(problems); p++) {
        const bsm_problem problem = problem_of("%s", problems[p]);
        bsm_space space = {0};
        expect_ok(bsm_whole_level(&problem, &device, (bsm_level){9, 9, 9, 9}, &space));
        for (int i = 0; i < space.count; i++) expect_in(space.kernels[i].config.family->name, "sm90_");
        bsm_space_free(&space);
    }
}

TEST(a_wrong_level_or_card_is_named) {
    static const char *const wrong[] = {"", "1", "222", "22222", "22a2", "-111", "MAX"};
    bsm_level level;
    for (int i = 0; i < BSM_COUNT(wrong); i++)
        expect_error(bsm_level_parse(wrong[i], &level), BSM_ERROR_ARGUMENT, "level '");
    const bsm_problem problem = problem_of("%s", PROBLEMS[0]);
    bsm_device device = h100();
    snprintf(device.arch, sizeof device.arch, "sm_75");
    bsm_kernel kernel;
    expect_error(bsm_model_choice(&problem, &device, &kernel), BSM_ERROR_UNSUPPORTED, "on sm_75");
}

TEST(every_level_holds_each_main_loop_that_can_serve) {
    static const char *const levels[] = {"0", "1111", "default"};
    static const char *const cases[][2] = {
        {"scaled_mm mxfp8 1x4096x4096", "decode direct fold"},
        {"scaled_mm mxfp4 8192x8192x8192", "decode direct fold"},
        {"scaled_mm bf16:nvfp4 16x4096x4096", "decode direct"},
        {"scaled_mm fp8-row:mxfp4 4096x4096x4096 b_layout=packed", "packed expanded"},
        {"scaled_mm fp8-row 16x4096x4096", "promote"}};
    const bsm_device device = h100();
    for (int i = 0; i < BSM_COUNT(cases) * BSM_COUNT(levels); i++) {
        const bsm_problem problem = problem_of("%s", cases[i / BSM_COUNT(levels)][0]);
        const char *loops = cases[i / BSM_COUNT(levels)][1];
        bsm_level level;
        bsm_space space = {0};
        expect_ok(bsm_level_parse(levels[i % BSM_COUNT(levels)], &level));
        expect_ok(bsm_space_of_level(&problem, &device, level, &space));
        size_t letters = 0;
        for (int k = 0; k < space.count; k++) {
            expect_in(loops, space.kernels[k].mainloop);
            if (bsm_has_new_mainloop(&space.kernels[k], space.kernels, k))
                letters += strlen(space.kernels[k].mainloop) + 1;
        }
        assert_int_equal(letters, strlen(loops) + 1);
        bsm_space_free(&space);
    }
}

// A layer's parts are the same on every card, so none may be one that only some cards compute.
TEST(every_card_has_kernels_for_every_layer_at_any_width) {
    static const char *const archs[] = {"sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"};
    static const char *const dtypes[] = {"bf16", "fp8-block", "fp8-row", "fp8-tensor", "mxfp8", "nvfp4"};
    static const char *const packed[] = {"bf16:int4-g32", "bf16:nvfp4", "fp8-row:mxfp4", "fp8-block:int4-g32"};
    static const int widths[] = {64, 96, 192, 256, 2880}, tokens[] = {1, 100, 5000};
    uint64_t seed = 1;
    for (int i = 0; i < 200; i++) {
        const bool is_packed = i % 2, has_experts = i % 8 > 1;
        const char *dtype = is_packed ? packed[bsm_random(&seed) % 4] : dtypes[bsm_random(&seed) % 6];
        const int m = tokens[bsm_random(&seed) % 3], n = widths[bsm_random(&seed) % 5];
        const bsm_problem layer =
            problem_of("%s %s %dx%dx256 activation=silu gate=%s%s%s", has_experts ? "moe" : "mlp", dtype, m, n,
                       bsm_random(&seed) % 4 && n % 64 == 0 ? "halves" : "interleaved",
                       is_packed ? " b_layout=packed" : "", has_experts ? " groups=8 top_k=2" : "");
        bsm_device device;
        bsm_layer_parts parts;
        bsm_kernel kernel;
        expect_ok(bsm_device_of_arch(archs[i % 5], &device));
        expect_ok(bsm_parts_of_layer(&layer, &parts));
        for (int part = 0; part < parts.count; part++)
            expect_ok(bsm_model_choice(&parts.parts[part].problem, &device, &kernel));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_card_has_kernels_for_every_layer_at_any_width),
        cmocka_unit_test(every_level_holds_each_main_loop_that_can_serve),
        cmocka_unit_test(raising_a_digit_only_adds_candidates),
        cmocka_unit_test(level_0_waits_for_a_large_split_tile_only_if_it_is_promising),
        cmocka_unit_test(level_2222_has_odd_widths_stage_counts_swap_and_split),
        cmocka_unit_test(a_wide_tile_that_decodes_in_order_is_not_priced_out),
        cmocka_unit_test(every_problem_has_a_choice),
        cmocka_unit_test(a_card_of_any_size_has_a_choice),
        cmocka_unit_test(only_a_constant_b_beside_few_rows_is_fetched_far_ahead),
        cmocka_unit_test(a_few_gated_rows_are_offered_tiles_that_share_a_block_of_d),
        cmocka_unit_test(a_few_hundred_rows_are_offered_tall_tiles),
        cmocka_unit_test(only_whole_lines_that_are_read_once_are_evicted_first),
        cmocka_unit_test(microscales_in_rows_need_a_ring_as_long_as_their_span),
        cmocka_unit_test(decoding_is_offered_shallow_rings_and_a_small_masked_op_fixed_tiles),
        cmocka_unit_test(only_long_tiles_that_share_an_experts_weights_are_offered_a_full_grid),
        cmocka_unit_test(no_box_reaches_far_past_the_last_row),
        cmocka_unit_test(hoppers_levels_hold_only_its_own_families),
        cmocka_unit_test(a_wrong_level_or_card_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
