// How the blocks of Hopper's GEMMs are spread over the card.
#include "rig.h"

typedef struct {
    unsigned blocks, cluster_size, shared_bytes;
} launch_shape;

static launch_shape last_launch;
static __typeof__(bsm_cu.LaunchKernelEx) drivers_launch;

static CUresult note_launch(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    last_launch = (launch_shape){config->gridDimX, 1, config->sharedMemBytes};
    for (const CUlaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs; each++)
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) last_launch.cluster_size = each->value.clusterDim.x;
    return drivers_launch(config, function, parameters, extra);
}

// Runs a GEMM as a part of a layer, or alone if `place` is NULL, and checks its result.
static launch_shape launch_at(const bsm_place_in_layer *place, const char *config, int m, int n, int k) {
    const bsm_problem problem = problem_of("mm bf16 %dx%dx%d", m, n, k);
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, config);
    const bsm_launcher launcher = launcher_of(&kernel);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_workload_poison(&workload));
    bsm_encoded_call call;
    expect_ok(bsm_launcher_encode(&launcher, &operands, rig.stream, &call));
    if (place) kernel.config.family->fit_to_layer(place, &call.plan);
    drivers_launch = bsm_cu.LaunchKernelEx;
    bsm_cu.LaunchKernelEx = note_launch;
    const bsm_status status = bsm_launcher_enqueue(&launcher, &call);
    bsm_cu.LaunchKernelEx = drivers_launch;
    expect_ok(status);
    expect_verified(&workload);
    bsm_workload_destroy(&workload);
    return last_launch;
}

static const char SMALL_BLOCKS[] = "sm90_cooperative tile=64x16 stages=3";

TEST(blocks_that_share_weights_go_in_pairs) {
    const bsm_place_in_layer first = {.tokens = 8}, at_prefill = {.tokens = 1000};
    assert_int_equal(launch_at(NULL, SMALL_BLOCKS, 70, 32, 1024).cluster_size, 2);
    assert_int_equal(launch_at(NULL, SMALL_BLOCKS, 130, 16, 1024).cluster_size, 1); // three blocks
    assert_int_equal(launch_at(NULL, SMALL_BLOCKS, 70, 32, 128).cluster_size, 1);
    assert_int_equal(launch_at(NULL, SMALL_BLOCKS, 8, 32, 1024).cluster_size, 1);
    assert_int_equal(launch_at(&first, SMALL_BLOCKS, 8, 32, 1024).cluster_size, 2);
    assert_int_equal(launch_at(&at_prefill, SMALL_BLOCKS, 8, 32, 1024).cluster_size, 1);
}

TEST(a_second_gemm_leaves_each_sm_room_for_only_its_share) {
    const bsm_place_in_layer second = {.tokens = 8, .follows_gemm = true, .is_last = true};
    const int sm_bytes = rig.device.shared_bytes + BSM_RESERVED_SHARED_BYTES;
    for (int share = 1; share <= 3; share++) {
        const int n = 16 * (share * rig.device.sm_count - 1);
        const launch_shape alone = launch_at(NULL, SMALL_BLOCKS, 8, n, 64);
        const launch_shape placed = launch_at(&second, SMALL_BLOCKS, 8, n, 64);
        assert_int_equal(placed.blocks, alone.blocks);
        assert_true(sm_bytes / ((int)alone.shared_bytes + BSM_RESERVED_SHARED_BYTES) > share);
        assert_int_equal(sm_bytes / ((int)placed.shared_bytes + BSM_RESERVED_SHARED_BYTES), share);
    }
}

TEST(a_full_grid_has_a_block_for_each_tile) {
    const int tiles = 7 * rig.device.sm_count + 1; // more than fit at once
    const launch_shape full = launch_at(NULL, bsm_line_of("%s grid=full", SMALL_BLOCKS).text, 8, 16 * tiles, 64);
    assert_in_range(full.blocks, tiles, tiles + 1);
    assert_true(launch_at(NULL, SMALL_BLOCKS, 8, 16 * tiles, 64).blocks < full.blocks);
}

TEST(a_full_grid_serves_every_grouping) {
    static const char *const cases[][2] = {
        {"grouped_masked fp8-block 70x128x2048 groups=3 capacity=192 load=ramp", "sm90_cooperative tile=64x64"},
        {"grouped_masked bf16 70x128x64 groups=3 capacity=192 load=ramp", "sm90_cooperative tile=64x64 tiles=fixed"},
        {"grouped_offsets bf16 330x96x128 groups=5 load=random", "sm90_cooperative tile=64x32 cluster=1x2"},
        {"grouped_offsets bf16 320x64x1024 groups=5 load=skewed gather=4", "sm90_swap tile=32x64"},
        {"grouped_contiguous fp8-block 512x128x128 groups=3", "sm90_pingpong tile=64x64"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s", cases[i][0]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, bsm_line_of("%s grid=full", cases[i][1]).text);
        check_kernel(&kernel, (bsm_workload_options){.seed = (uint64_t)i});
    }
}

TEST(a_full_grid_is_refused_where_blocks_depend_on_the_grids_size) {
    static const char *const cases[][2] = {{"mm bf16 64x64x1024", "sm90_cooperative tile=64x64 split=2"},
                                           {"mm bf16 64x64x1024 sm_limit=2", "sm90_cooperative tile=64x64"},
                                           {"scaled_mm mxfp8 64x64x1024", "sm90_cooperative tile=64x64 expand=fp8"}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s", cases[i][0]);
        bsm_kernel kernel = kernel_of(&problem, &rig.device, bsm_line_of("%s grid=persistent", cases[i][1]).text);
        assert_null(strstr(bsm_config_text(&kernel.config).text, "grid"));
        assert_false(try_tested(&problem, bsm_line_of("%s grid=full", cases[i][1]).text, &kernel));
        expect_in(bsm_last_error(), "grid=full allows no");
    }
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_that_share_weights_go_in_pairs),
        cmocka_unit_test(a_second_gemm_leaves_each_sm_room_for_only_its_share),
        cmocka_unit_test(a_full_grid_has_a_block_for_each_tile),
        cmocka_unit_test(a_full_grid_serves_every_grouping),
        cmocka_unit_test(a_full_grid_is_refused_where_blocks_depend_on_the_grids_size),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
