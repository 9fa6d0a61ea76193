// What a Hopper GEMM fetches of B before its blocks are set up.
#include "rig.h"

// Also runs the kernel. B has no guard bands, so the emulator faults on a fetch past its last row.
static bsm_head_start head_start_of(const bsm_problem *problem, const char *config) {
    const bsm_kernel kernel = kernel_of(problem, &rig.device, config);
    const bsm_launcher launcher = launcher_of(&kernel);
    bsm_workload workload = workload_of(problem, (bsm_workload_options){.bare_inputs = true});
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    bsm_encoded_call call;
    expect_ok(bsm_launcher_encode(&launcher, &operands, rig.stream, &call));
    expect_right(&workload, &kernel);
    bsm_workload_destroy(&workload);
    return call.plan.main.args.gemm.head_start;
}

static int run_bytes(const char *text, const char *config) {
    const bsm_problem problem = problem_of("%s", text);
    const bsm_head_start head = head_start_of(&problem, config);
    return head.rows ? BSM_HEAD_START_PIECE << head.log2_pieces : 0;
}

TEST(a_run_is_as_long_as_the_threads_and_the_rows_of_a_allow) {
    assert_int_equal(run_bytes("mm bf16 8x32x2048", "sm90_cooperative tile=64x16"), 1024);
    assert_int_equal(run_bytes("mm bf16 8x128x2048", "sm90_swap tile=8x64"), 512);
    assert_int_equal(run_bytes("mm bf16 300x32x512", "sm90_cooperative tile=64x16"), 256);
    assert_int_equal(run_bytes("mm bf16 8x32x120", "sm90_cooperative tile=64x16"), 0);
}

TEST(nothing_is_fetched_without_prefetch_or_of_a_b_that_has_no_rows_to_follow) {
    assert_int_equal(run_bytes("mm bf16 8x32x512", "sm90_cooperative tile=64x16 prefetch=0"), 0);
    assert_int_equal(run_bytes("mm bf16 8x64x512 b_layout=column", "sm90_cooperative tile=64x64"), 0);
    assert_int_equal(run_bytes("grouped_offsets bf16 8x32x512 groups=2", "sm90_cooperative tile=64x16"), 0);
}

TEST(every_piece_lies_within_its_row) {
    static const struct {
        const char *op, *options, *config;
        int k_unit;
    } kinds[] = {
        {"mm bf16", "", "sm90_swap tile=8x64 split=3", 8},
        {"scaled_mm fp8-block", "", "sm90_cooperative tile=64x16 split=2", 16},
        {"scaled_mm bf16:nvfp4", "", "sm90_swap tile=8x64 split=2", 64},
        {"scaled_mm bf16:int4-g64", "b_layout=packed", "sm90_swap tile=16x64 split=3", 64},
    };
    enum { DRAWS = 8 };
    uint64_t seed = 1;
    for (int i = 0; i < BSM_COUNT(kinds); i++) {
        int fetching = 0;
        for (int draw = 0; draw < DRAWS; draw++) {
            const int n = 8 * (1 + (int)(bsm_random(&seed) % 12));
            const int k = kinds[i].k_unit * (1 + (int)(bsm_random(&seed) % (uint64_t)(6000 / kinds[i].k_unit)));
            const bsm_problem problem = problem_of("%s 3x%dx%d %s", kinds[i].op, n, k, kinds[i].options);
            fetching += head_start_of(&problem, kinds[i].config).rows > 0;
        }
        assert_true(fetching >= DRAWS / 2);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_is_as_long_as_the_threads_and_the_rows_of_a_allow),
        cmocka_unit_test(nothing_is_fetched_without_prefetch_or_of_a_b_that_has_no_rows_to_follow),
        cmocka_unit_test(every_piece_lies_within_its_row),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
