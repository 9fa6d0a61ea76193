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

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_that_share_weights_go_in_pairs),
        cmocka_unit_test(a_second_gemm_leaves_each_sm_room_for_only_its_share),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
