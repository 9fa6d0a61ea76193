// A winner must hold up when serving is unlike tuning. These time kernels, so they need a card to themselves.
#include "rig.h"

#include "harness/race.h"
#include "tune.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SPINNERS_MAX = 256 };

static bsm_config winner_of(bsm_tuner *tuner, const bsm_problem *problem) {
    bsm_space space = space_of(problem, &rig.device, "0");
    bsm_outcome outcome;
    expect_ok(bsm_tuner_run(tuner, &(bsm_assignment){.space = &space}, &outcome));
    bsm_space_free(&space);
    return outcome.winner;
}

static bsm_tuner *open_tuner(void) {
    bsm_tuner *tuner = NULL;
    expect_ok(bsm_tuner_open(&(bsm_tuner_options){0}, &tuner));
    return tuner;
}

// The second config's time over the first's, in graphs whose weights overflow L2.
static double race(const bsm_problem *problem, const bsm_config *first, const bsm_config *second) {
    bsm_workload workload = workload_of(problem, (bsm_workload_options){.sets = bsm_timing_sets(problem, &rig.device)});
    bsm_race both = {.workload = &workload};
    for (int i = 0; i < 2; i++) {
        bsm_kernel kernel;
        expect_ok(bsm_resolve(problem, &rig.device, i ? second : first, &kernel));
        expect_right(&workload, &kernel);
        const bsm_launcher launcher = launcher_of(&kernel);
        expect_ok(bsm_race_enter_launcher(&both, &launcher));
    }
    bsm_timing timings[2];
    expect_ok(bsm_race_run(&both, BSM_FULL_ROUNDS, timings));
    bsm_race_clear(&both);
    bsm_workload_destroy(&workload);
    return timings[1].time_us / timings[0].time_us;
}

static atomic_bool is_busy;

static void *spin(void *unused) {
    while (is_busy) continue;
    return unused;
}

TEST(busy_cpus_change_the_winners_time_by_under_3_percent) {
    skip_if_emulated("real times");
    const bsm_problem problem = problem_of("scaled_mm fp8-block 8x4096x4096");
    bsm_tuner *tuner = open_tuner();
    const bsm_config idle = winner_of(tuner, &problem);

    pthread_t spinners[SPINNERS_MAX];
    const int count = BSM_MIN(bsm_core_count(), SPINNERS_MAX);
    is_busy = true;
    for (int i = 0; i < count; i++) assert_int_equal(pthread_create(&spinners[i], NULL, spin, NULL), 0);
    const bsm_config busy = winner_of(tuner, &problem);
    is_busy = false;
    for (int i = 0; i < count; i++) pthread_join(spinners[i], NULL);
    bsm_tuner_close(tuner);

    const double ratio = race(&problem, &idle, &busy);
    print_message("the winner under load takes %.3f of the time of the one found at rest\n", ratio);
    assert_true(ratio < 1.03 && ratio > 1 / 1.03);
}

TEST(each_load_is_served_best_by_its_own_winner) {
    skip_if_emulated("real times");
    static const char *const loads[] = {"even", "skewed"};
    bsm_problem problems[2];
    bsm_config winners[2];
    bsm_tuner *tuner = open_tuner();
    for (int i = 0; i < 2; i++) {
        problems[i] = problem_of("grouped_offsets fp8-block 256x512x2048 groups=32 load=%s", loads[i]);
        winners[i] = winner_of(tuner, &problems[i]);
    }
    bsm_tuner_close(tuner);
    for (int i = 0; i < 2; i++) {
        const double ratio = race(&problems[i], &winners[i], &winners[!i]);
        print_message("on the %s load, the %s load's winner loses %.1f%%\n", loads[i], loads[!i], 100 * (ratio - 1));
        assert_true(ratio > 1 / 1.03);
    }
}

// As in a trial: the first config stays in a brief race, and each other one joins it for a single round.
static double pace_beside(bsm_race *paced, const char *config) {
    const bsm_kernel kernel = kernel_of(&paced->workload->problem, &rig.device, config);
    const bsm_launcher launcher = launcher_of(&kernel);
    bsm_timing timings[2];
    expect_ok(bsm_race_enter_launcher(paced, &launcher));
    expect_ok(bsm_race_run(paced, 1, timings));
    if (paced->count > 1) bsm_race_drop_last(paced);
    return timings[0].time_us;
}

TEST(a_trial_does_not_feel_what_its_neighbour_leaves_in_l2) {
    skip_if_emulated("real times");
    static const char SPARES_L2[] = "sm90_swap tile=8x64 evict=b", FILLS_L2[] = "sm90_swap tile=8x64 evict=none";
    const bsm_problem problem = problem_of("scaled_mm fp8-block 8x7168x256 constant_b=1");
    bsm_workload workload =
        workload_of(&problem, (bsm_workload_options){.sets = bsm_timing_sets(&problem, &rig.device)});
    bsm_race paced = {.workload = &workload, .method = BSM_SERVING, .calls_max = 1};
    double ratios[BSM_FULL_ROUNDS];
    pace_beside(&paced, SPARES_L2);
    for (int i = 0; i < BSM_FULL_ROUNDS; i++) {
        const double undisturbed_us = pace_beside(&paced, SPARES_L2);
        ratios[i] = pace_beside(&paced, FILLS_L2) / undisturbed_us;
    }
    bsm_race_clear(&paced);
    bsm_workload_destroy(&workload);
    const double ratio = bsm_timing_of(ratios, BSM_FULL_ROUNDS).time_us;
    print_message("beside a kernel that fills L2, the pacer takes %.3f of its time\n", ratio);
    assert_true(ratio < 1.02 && ratio > 1 / 1.02);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(busy_cpus_change_the_winners_time_by_under_3_percent),
        cmocka_unit_test(each_load_is_served_best_by_its_own_winner),
        cmocka_unit_test(a_trial_does_not_feel_what_its_neighbour_leaves_in_l2),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
