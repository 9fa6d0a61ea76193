// The grouped ops under routing that changes, is extreme, or is wrong.
#include "rig.h"

#include <math.h>

enum { EXPERTS = 8 };

static const char *const LAYERS[] = {
    "grouped_contiguous fp8-block 512x512x256 groups=8",
    "grouped_masked fp8-block 32x512x256 groups=8 capacity=160 a_scales=column",
    "grouped_offsets fp8-block 160x512x256 groups=8",
};

// On the emulator, where each kernel costs a second, one that swaps the operands, one that does not and one with fixed
// tiles; or a portable one.
static bsm_space kernels_of(const bsm_problem *problem) {
    static const char *const configs[] = {"sm90_swap tile=16x128 split=2", "sm90_cooperative tile=128x64",
                                          "sm90_cooperative tile=64x64 cluster=2x1 tiles=fixed", "portable tile=32x64",
                                          "sm100_block_scaled tile=16x128"};
    bsm_space space = is_emulated() ? (bsm_space){0} : candidates_of(problem, "0");
    for (int i = 0; i < BSM_COUNT(configs); i++) {
        bsm_kernel kernel;
        if (!try_tested(problem, configs[i], &kernel)) continue;
        expect_ok(bsm_space_add(&space, &kernel));
        order_kernel(&kernel);
    }
    assert_true(space.count > 0);
    return space;
}

static void expect_all_right(bsm_workload *workload) {
    bsm_space space = kernels_of(&workload->problem);
    for (int c = 0; c < space.count; c++) expect_right(workload, &space.kernels[c]);
    bsm_space_free(&space);
    bsm_workload_destroy(workload);
}

static bsm_workload routed(const char *problem_text, const int64_t *counts) {
    const bsm_problem problem = problem_of("%s", problem_text);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){.bare_inputs = true});
    expect_ok(bsm_workload_route(&workload, counts));
    return workload;
}

static CUgraphExec capture(const bsm_workload *workload, const bsm_kernel *kernel) {
    const bsm_launcher launcher = launcher_of(kernel);
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    CUgraph graph = NULL;
    CUgraphExec replayable = NULL;
    expect_ok(BSM_CU(StreamBeginCapture, rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    expect_ok(BSM_CU(StreamEndCapture, rig.stream, &graph));
    expect_ok(BSM_CU(GraphInstantiateWithFlags, &replayable, graph, 0));
    bsm_cu.GraphDestroy(graph);
    return replayable;
}

TEST(one_graph_follows_counts_that_change) {
    static const int64_t counts[][EXPERTS] = {{0, 0, 5, 0, 129, 0, 1, 0}, {0}, {[7] = 160}};
    for (int i = 0; i < BSM_COUNT(LAYERS); i++) {
        bsm_workload workload = routed(LAYERS[i], counts[1]);
        bsm_space space = kernels_of(&workload.problem);
        for (int c = 0; c < space.count; c++) {
            CUgraphExec graph = capture(&workload, &space.kernels[c]);
            for (int replay = 0; replay < BSM_COUNT(counts); replay++) {
                expect_ok(bsm_workload_route(&workload, counts[replay]));
                expect_ok(bsm_workload_poison(&workload));
                expect_ok(BSM_CU(GraphLaunch, graph, rig.stream));
                expect_verified(&workload);
            }
            bsm_cu.GraphExecDestroy(graph);
        }
        bsm_space_free(&space);
        bsm_workload_destroy(&workload);
    }
}

TEST(a_count_out_of_range_is_clamped) {
    static const int32_t counts[] = {-1, 3, INT32_MIN, 161, INT32_MAX, 0, 160, -160};
    bsm_workload workload = routed(LAYERS[1], (int64_t[]){0, 3, 0, 160, 160, 0, 160, 0});
    upload(&workload, BSM_ROUTING, counts, sizeof counts);
    expect_all_right(&workload);
}

TEST(an_offset_out_of_order_makes_an_empty_group) {
    static const int32_t ends[] = {-7, 20, 11, INT32_MIN, 45, INT32_MAX, 100, 161};
    bsm_workload workload = routed(LAYERS[2], (int64_t[]){0, 20, 0, 0, 25, 115, 0, 0});
    upload(&workload, BSM_ROUTING, ends, sizeof ends);
    expect_all_right(&workload);
}

TEST(an_index_out_of_range_is_padding) {
    int32_t indices[384];
    for (int row = 0; row < BSM_COUNT(indices); row++)
        indices[row] = row < 128 ? 2 : row % 3 == 0 ? EXPERTS : row % 3 == 1 ? INT32_MIN : INT32_MAX;
    bsm_workload workload = routed(LAYERS[0], (int64_t[EXPERTS]){[2] = 128});
    upload(&workload, BSM_ROUTING, indices, sizeof indices);
    expect_all_right(&workload);
}

// The emulator reports any read past the end of a buffer, so there the last expert's weights are moved past it. On a
// card another operand may lie in that place.
TEST(an_empty_experts_weights_are_never_read) {
    for (int i = 0; i < BSM_COUNT(LAYERS); i++) {
        bsm_workload workload = routed(LAYERS[i], (int64_t[]){9, 0, 0, 0, 0, 0, 30, 0});
        bsm_array *b = &workload.parts[BSM_B].array;
        if (is_emulated()) b->data = (char *)b->data + b->group_stride;
        expect_all_right(&workload);
    }
}

TEST(hundreds_of_experts_may_have_a_row_or_none) {
    static const char *const layers[] = {"grouped_masked bf16:mxfp4 1x64x160 groups=300 capacity=4",
                                         "grouped_offsets nvfp4 310x64x160 groups=300 b_scales=128x4"};
    int64_t counts[300];
    for (int group = 0; group < BSM_COUNT(counts); group++) counts[group] = group * group % 7 % 3;
    for (int i = 0; i < BSM_COUNT(layers); i++) {
        bsm_workload workload = routed(layers[i], counts);
        expect_all_right(&workload);
    }
}

TEST(offsets_may_cut_n_or_k_anywhere) {
    static const char *const layers[] = {
        "grouped_offsets bf16 70x300x100 groups=5 cut=n", "grouped_offsets fp8-row 70x300x112 groups=5 cut=n",
        "grouped_offsets bf16 70x136x300 groups=5 cut=k a_layout=column b_layout=column",
        "grouped_offsets fp8-row 70x136x300 groups=5 cut=k"};
    for (int i = 0; i < BSM_COUNT(layers); i++) {
        bsm_workload workload = routed(layers[i], (int64_t[]){3, 0, 141, 16, 133});
        expect_all_right(&workload);
    }
}

TEST(an_empty_cut_of_k_gives_zeros_whatever_its_scales) {
    static const float nan = NAN;
    bsm_workload workload = routed("grouped_offsets fp8-row 70x136x300 groups=2 cut=k", (int64_t[]){0, 300});
    expect_ok(bsm_workload_compute_reference(&workload));
    upload(&workload, BSM_A_SCALES, &nan, sizeof nan);
    expect_all_right(&workload);
}

TEST(an_expert_past_2_to_the_31_works) {
    skip_if_emulated("weights of 4 GB");
    static const char *const layers[] = {"grouped_contiguous fp8-block 128x14336x4096 groups=64",
                                         "grouped_masked fp8-block 1x14336x4096 groups=64 capacity=16",
                                         "grouped_offsets mxfp8 16x14336x4096 groups=64"};
    for (int i = 0; i < BSM_COUNT(layers); i++) {
        bsm_workload workload = routed(layers[i], (int64_t[64]){[63] = 16});
        expect_all_right(&workload);
    }
}

// Small enough for compute-sanitizer, and with several tiles for each block.
TEST(each_schedule_loops_over_tiles) {
    const bsm_problem problem = problem_of("grouped_offsets fp8-block 515x328x400 groups=5 load=ramp sm_limit=6");
    check_candidates(&problem, NULL, (bsm_workload_options){.bare_inputs = true});
    bsm_workload masked = routed(LAYERS[1], (int64_t[]){160, 0, 5, 64, 129, 0, 1, 77});
    expect_all_right(&masked);
}

// On a GPU, the shortlist too.
static void check_configs(const char *text, const char *const configs[4], int number) {
    const bsm_problem problem = problem_of("%s", text);
    bsm_space space = is_emulated() || tests_portable() ? (bsm_space){0} : candidates_of(&problem, "0");
    for (int i = 0; i < 4 && configs[i]; i++) {
        bsm_kernel kernel;
        if (try_tested(&problem, configs[i], &kernel))
            expect_ok(bsm_space_add(&space, &kernel));
        else if (!tests_portable() && strstr(configs[i], "sm90") && strcmp(rig.device.arch, "sm_90a") == 0)
            give_up("%s: %s", configs[i], bsm_last_error());
    }
    const bsm_workload_options options = {
        .seed = (uint64_t)number, .bare_inputs = true, .padding = {[BSM_A] = 16, [BSM_A_SCALES] = number % 2}};
    if (space.count > 0) check_space(space, options);
}

// Some of the harness's row_tokens are out of range.
TEST(rows_are_gathered_as_they_load) {
    static const char *const cases[][5] = {
        {"grouped_offsets bf16 301x128x200 groups=3 gather=4 load=ramp sm_limit=2 activation=silu gate=halves",
         "sm90_cooperative tile=128x64 cluster=2x1", "sm90_swap tile=40x128 split=2", "portable tile=32x64"},
        {"grouped_offsets fp8-block 290x256x400 groups=3 gather=17 sm_limit=2", "sm90_pingpong tile=64x128",
         "sm90_swap tile=72x128", "portable tile=32x64"},
        {"grouped_offsets fp8-row 150x64x272 groups=4 gather=1 bias=vector", "sm90_cooperative tile=128x64",
         "portable tile=64x64"},
        {"grouped_offsets bf16:int4-g64 170x128x320 groups=2 gather=2 b_layout=packed sm_limit=1",
         "sm90_swap tile=24x128", "sm90_swap tile=160x64", "streaming tile=48x32 warps=2"},
        {"grouped_offsets fp8-1x128:mxfp4 70x384x256 groups=2 gather=8 b_layout=packed a_scales=column activation=silu "
         "gate=halves d_format=fp8-1x128",
         "sm90_swap tile=32x256", "streaming tile=8x256 warps=4"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) check_configs(cases[i][0], cases[i] + 1, i);
}

TEST(staggered_warpgroups_keep_their_turns_from_tile_to_tile) {
    static const char *const cases[][5] = {
        {"grouped_offsets fp8-block 330x128x640 groups=3 load=ramp sm_limit=1",
         "sm90_cooperative tile=128x64 stages=4 stagger=4", "sm90_cooperative tile=192x64 stages=3 stagger=1"},
        {"mm bf16 300x64x256 sm_limit=2", "sm90_cooperative tile=128x32 cluster=1x2 stages=3 stagger=2"},
        {"scaled_mm bf16:int4-g64 300x128x320 b_layout=packed sm_limit=1", "sm90_swap tile=136x128 stages=3 stagger=2"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) check_configs(cases[i][0], cases[i] + 1, i);
}

// Each block takes more tiles than the queue has entries, among them padding, split tiles and tiles of no steps.
TEST(tiles_go_round_the_queue) {
    static const char *const cases[][5] = {
        {"grouped_offsets bf16 300x200x136 groups=5 load=ramp sm_limit=2", "sm90_swap tile=32x64 split=2",
         "sm90_pingpong tile=64x32"},
        {"grouped_masked fp8-block 70x256x128 groups=6 capacity=384 load=ramp sm_limit=2",
         "sm90_cooperative tile=64x64 cluster=1x2 tiles=fixed"},
        {"grouped_contiguous bf16 384x168x136 groups=3 sm_limit=2", "sm90_cooperative tile=128x16 split=2"},
        {"grouped_offsets bf16 70x136x3 groups=12 cut=k a_layout=column b_layout=column sm_limit=1",
         "sm90_cooperative tile=64x64"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) check_configs(cases[i][0], cases[i] + 1, i);
}

TEST(a_kernel_without_room_for_the_queue_finds_its_own_tiles) {
    static const char *const text = "grouped_offsets fp8-block 9x264x128 groups=90 sm_limit=2";
    static const char *const configs[4] = {"sm90_cooperative tile=128x256 store_slots=2 stages=4"};
    const bsm_problem problem = problem_of("%s", text);
    bsm_kernel kernel;
    if (try_tested(&problem, configs[0], &kernel)) assert_int_equal(kernel.sm90.tile_queue_bytes, 0);
    check_configs(text, configs, 0);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_graph_follows_counts_that_change),
        cmocka_unit_test(a_count_out_of_range_is_clamped),
        cmocka_unit_test(an_offset_out_of_order_makes_an_empty_group),
        cmocka_unit_test(an_index_out_of_range_is_padding),
        cmocka_unit_test(an_empty_experts_weights_are_never_read),
        cmocka_unit_test(hundreds_of_experts_may_have_a_row_or_none),
        cmocka_unit_test(offsets_may_cut_n_or_k_anywhere),
        cmocka_unit_test(an_empty_cut_of_k_gives_zeros_whatever_its_scales),
        cmocka_unit_test(each_schedule_loops_over_tiles),
        cmocka_unit_test(rows_are_gathered_as_they_load),
        cmocka_unit_test(staggered_warpgroups_keep_their_turns_from_tile_to_tile),
        cmocka_unit_test(tiles_go_round_the_queue),
        cmocka_unit_test(a_kernel_without_room_for_the_queue_finds_its_own_tiles),
        cmocka_unit_test(an_expert_past_2_to_the_31_works),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
