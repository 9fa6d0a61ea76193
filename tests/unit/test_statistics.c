// Noise must not pick the winner.
#include "../expect.h"

#include "harness/statistics.h"

#include <math.h>

static double uniform(uint64_t *seed) { return (double)((bsm_random(seed) >> 11) + 1) * 0x1p-53; }
static double normal(uint64_t *seed) { return sqrt(-2 * log(uniform(seed))) * cos(2 * M_PI * uniform(seed)); }

// Thirty candidates within 0.1% under 2% noise. The incumbent is number 0, and number 7 takes `seventh` of its time.
static int wins_of(int candidate, double seventh) {
    int wins = 0;
    for (uint64_t run = 0; run < 1000; run++) {
        uint64_t seed = run << 32;
        bsm_timing timings[30];
        for (int i = 0; i < BSM_COUNT(timings); i++) {
            const double truth = (i == 7 ? seventh : 1) * (10 + 0.01 * uniform(&seed));
            double samples[BSM_FULL_ROUNDS];
            for (int round = 0; round < BSM_FULL_ROUNDS; round++) samples[round] = truth * (1 + 0.02 * normal(&seed));
            timings[i] = bsm_timing_of(samples, BSM_FULL_ROUNDS);
        }
        wins += bsm_pick_winner(timings, BSM_COUNT(timings), 0) == candidate;
    }
    return wins;
}

TEST(the_incumbent_stays_among_equals) { assert_in_range(wins_of(0, 1), 950, 1000); }

TEST(a_tenth_faster_takes_over) { assert_in_range(wins_of(7, 0.9), 990, 1000); }

TEST(a_race_is_decided_once_no_rival_could_gain_much) {
    const bsm_timing steady = {100, 0.1, .rounds = 5}, noisy = {100, 2, .rounds = 5};
    assert_true(bsm_is_decided((bsm_timing[]){steady, steady}, 2));
    assert_false(bsm_is_decided((bsm_timing[]){steady, noisy}, 2));
    assert_false(bsm_is_decided((bsm_timing[]){{101, 2, .rounds = 5}, noisy}, 2));
    assert_true(bsm_is_decided((bsm_timing[]){{103, 2, .rounds = 5}, noisy}, 2));
    assert_true(bsm_is_decided(&noisy, 1));
    assert_false(bsm_is_decided(&(bsm_timing){0}, 1));
}

TEST(impossible_samples_are_discarded) {
    const double samples[] = {0, 4, -1, 2, NAN, 3, INFINITY, 1, 5};
    const bsm_timing timings[] = {bsm_timing_of(samples, 1), bsm_timing_of(samples, BSM_COUNT(samples))};
    assert_true(timings[1].time_us == 3 && timings[1].spread_us == 2 && timings[1].rounds == 5);
    assert_int_equal(bsm_pick_winner(timings, 2, 0), 1);
    assert_int_equal(bsm_pick_winner(timings, 1, -1), -1);
}

TEST(a_step_of_the_clock_in_the_middle_round_picks_no_winner) {
    double samples[][BSM_FULL_ROUNDS] = {{102, 102, 122.4}, {100, 120, 120}};
    assert_true(bsm_timing_of(samples[0], 3).time_us < bsm_timing_of(samples[1], 3).time_us);
    bsm_level_rounds(samples, 2, 3);
    assert_true(fabs(bsm_timing_of(samples[0], 3).time_us / bsm_timing_of(samples[1], 3).time_us - 1.02) < 1e-9);

    double broken[][BSM_FULL_ROUNDS] = {{1, 0, 3}, {4, 5, 6}};
    bsm_level_rounds(broken, 2, 3);
    assert_true(bsm_timing_of(broken[0], 3).time_us == 2 && bsm_timing_of(broken[1], 3).time_us == 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_incumbent_stays_among_equals),
        cmocka_unit_test(a_tenth_faster_takes_over),
        cmocka_unit_test(a_race_is_decided_once_no_rival_could_gain_much),
        cmocka_unit_test(impossible_samples_are_discarded),
        cmocka_unit_test(a_step_of_the_clock_in_the_middle_round_picks_no_winner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
