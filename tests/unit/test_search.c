// The pruned search, on a made-up card whose times stray from the cost model's as real ones do.
#include "../expect.h"
#include "store_fixture.h"

#include "cli/order.h"
#include "heats.h"
#include "lookup.h"
#include "waves.h"

#include <math.h>

static double uniform(uint64_t seed) { return (double)(bsm_random(&seed) >> 11) * 0x1p-53; }

// Up to 15% for each kind of kernel, and 3% more for each config.
static double true_time(const bsm_entries *entries, const bsm_entry *entry, uint64_t seed) {
    int kind = 0;
    while (!bsm_are_alike(&entries->all[kind].kernel, &entry->kernel)) kind++;
    return entry->kernel.estimate_us * (1 + 0.15 * uniform(seed << 32 | kind)) *
           (1 + 0.03 * uniform(seed << 32 | 1 << 16 | (entry - entries->all)));
}

static bsm_space space;

static bsm_entries entries_of(bsm_store *store, const char *problem_text) {
    static bsm_device card;
    card = h100();
    strcpy(card.card, "ours");
    const bsm_problem problem = problem_of("%s", problem_text);
    bsm_space_free(&space);
    space = space_of(&problem, &card, "default");
    bsm_entries entries;
    expect_ok(bsm_entries_create(store, &card, &space, &entries));
    return entries;
}

// Returns how many were tried. Each wave stops after `wave_max`, as a killed tuner's does.
static int search(const bsm_entries *entries, uint64_t seed, int wave_max) {
    int tried = 0;
    for (int i = 0; i < entries->count; i++) entries->all[i].state = BSM_UNTRIED, entries->all[i].is_built = false;
    for (bsm_wave wave; (wave = bsm_next_wave(entries, &space)).count > 0;) {
        for (int i = 0; i < BSM_MIN(wave.count, wave_max); i++, tried++) {
            assert_int_equal(wave.members[i]->state, BSM_UNTRIED);
            wave.members[i]->state = BSM_PASSED;
            wave.members[i]->rank_us = true_time(entries, wave.members[i], seed);
            for (bsm_entry *twin = entries->all; twin < entries->all + entries->count; twin++)
                twin->is_built |= strcmp(twin->key.text, wave.members[i]->key.text) == 0;
        }
    }
    return tried;
}

static double loss_of(const bsm_entries *entries, uint64_t seed) {
    double best = INFINITY, found = INFINITY;
    for (const bsm_entry *entry = entries->all; entry < entries->all + entries->count; entry++) {
        best = fmin(best, true_time(entries, entry, seed));
        if (entry->state == BSM_PASSED) found = fmin(found, entry->rank_us);
    }
    return found / best;
}

TEST(a_third_of_the_candidates_come_within_half_a_percent) {
    const bsm_entries entries = entries_of(NULL, "scaled_mm fp8-block 32x4608x7168");
    assert_true(entries.count > 2 * BSM_SEARCH_QUOTA);
    double losses = 0;
    for (int seed = 0; seed < 40; seed++) {
        assert_in_range(search(&entries, seed, seed % 4 ? BSM_WAVE_MAX : 5), BSM_SCOUTS, BSM_SEARCH_QUOTA);
        losses += loss_of(&entries, seed) / 40;
    }
    if (losses > 1.005) give_up("the winners are %.2f%% behind the best", 100 * (losses - 1));
    free(entries.all);
}

TEST(the_search_goes_on_while_nothing_has_passed) {
    const bsm_entries entries = entries_of(NULL, "scaled_mm fp8-block 32x4608x7168");
    int tried = 0;
    for (bsm_wave wave; (wave = bsm_next_wave(&entries, &space)).count > 0;)
        for (int i = 0; i < wave.count; i++, tried++) wave.members[i]->state = BSM_FAILED;
    assert_int_equal(tried, entries.count);
    free(entries.all);
}

static bool is_scouted(const char *problem, const char *config) {
    const bsm_entries entries = entries_of(NULL, problem);
    const bsm_wave wave = bsm_next_wave(&entries, &space);
    bool found = false;
    for (int i = 0; i < wave.count; i++) found |= strstr(wave.members[i]->config.text, config) != NULL;
    free(entries.all);
    return found;
}

// Back to back, their twins with more stages take about 40% longer.
TEST(a_split_is_scouted_with_room_for_the_next_launch) {
    assert_true(is_scouted("scaled_mm fp8-block 23x4608x3584", "split=2 store_slots=0 stages=6"));
    assert_true(is_scouted("scaled_mm fp8-block 5x2112x7168",
                           "tile=8x128 warpgroups=2 mma_n=8 chain=1 cluster=1x1 split=4 store_slots=0 stages=6"));
}

// At the power limit they are 2% to 5% faster than a plain cooperative tile.
TEST(a_large_gemm_scouts_the_schedules_that_hide_its_epilogues) {
    const char *problem = "scaled_mm fp8-row 8192x8192x8192 fast_accum=1";
    assert_true(is_scouted(problem, "sm90_pingpong tile=128x"));
    assert_true(is_scouted(problem, "stagger="));
    assert_false(is_scouted("scaled_mm fp8-row 8192x8192x8192", "stagger="));
}

TEST(a_split_is_of_another_kind_than_a_multicast) {
    const bsm_problem problem = problem_of("scaled_mm fp8-row 32x4608x3584");
    const bsm_device device = h100();
    const bsm_kernel split = kernel_of(&problem, &device, "sm90_swap tile=16x64 split=2"),
                     shares_a = kernel_of(&problem, &device, "sm90_swap tile=16x64 cluster=1x2"),
                     shares_b = kernel_of(&problem, &device, "sm90_swap tile=16x64 cluster=2x1");
    assert_false(bsm_are_alike(&split, &shares_a));
    assert_true(bsm_are_alike(&shares_a, &shares_b));
}

// Drifting blocks make a persistent tile slow, which says nothing about its full grid.
TEST(a_full_grid_is_timed_though_its_persistent_twin_is_slow) {
    const bsm_entries entries =
        entries_of(NULL, "grouped_masked fp8-block 128x4096x7168 groups=64 capacity=256 load=ramp");
    const bsm_entry *const first = &entries.all[0];
    assert_false(first->kernel.has_full_grid);
    bool is_timed = false;
    for (bsm_wave wave; (wave = bsm_next_wave(&entries, &space)).count > 0;) {
        for (int i = 0; i < wave.count; i++) {
            bsm_entry *entry = wave.members[i];
            const bool drifts = bsm_have_one_height(&entry->kernel, &first->kernel) && !entry->kernel.has_full_grid;
            entry->state = BSM_PASSED;
            entry->rank_us = drifts ? 900 : 780;
            is_timed |= entry->kernel.has_full_grid && strcmp(entry->key.text, first->key.text) == 0;
        }
    }
    assert_true(is_timed);
    free(entries.all);
}

// Returns the entrants of the last heat. Every heat confirms the times of the trials.
static bsm_field finalists_of(const bsm_entries *entries) {
    bsm_field field;
    expect_ok(bsm_first_field(entries, &field));
    const bsm_finals *finals = bsm_finals_for(&entries->problem, true);
    for (int i = 0; i < finals->count; i++) bsm_narrow(&field, &finals->in_order[i], entries->incumbent);
    return field;
}

static int heights_in(const bsm_field *field) {
    int heights = 0;
    for (int i = 0; i < field->count; i++) {
        int first = 0;
        while (!bsm_have_one_height(&field->members[first]->kernel, &field->members[i]->kernel)) first++;
        heights += first == i;
    }
    return heights;
}

// The first entry's height takes 100 us, and all the others take `others_us`.
static int heights_in_final(const char *problem_text, double others_us) {
    const bsm_entries entries = entries_of(NULL, problem_text);
    for (bsm_entry *entry = entries.all; entry < entries.all + entries.count; entry++) {
        entry->state = BSM_PASSED;
        entry->rank_us = bsm_have_one_height(&entry->kernel, &entries.all[0].kernel) ? 100 : others_us;
    }
    const bsm_field field = finalists_of(&entries);
    const int heights = heights_in(&field);
    free(field.members);
    free(entries.all);
    return heights;
}

TEST(only_a_long_problems_final_takes_other_heights_that_are_a_little_slower) {
    assert_int_equal(heights_in_final("mm bf16 8192x4096x7168", 103), 4);
    assert_int_equal(heights_in_final("mm bf16 8192x4096x7168", 105), 1);
    assert_int_equal(heights_in_final("mm bf16 512x4096x7168", 103), 1);
}

TEST(a_short_problems_first_heat_has_the_runner_up_however_far_behind) {
    const bsm_entries entries = entries_of(NULL, "scaled_mm fp8-block 1x4096x7168");
    for (int i = 0; i < entries.count; i++) {
        entries.all[i].state = BSM_PASSED;
        entries.all[i].rank_us = i == 5 ? 8 : i == 3 ? 10 : 11;
    }
    bsm_field field;
    expect_ok(bsm_first_field(&entries, &field));
    bsm_narrow(&field, &bsm_finals_for(&entries.problem, true)->in_order[0], NULL);
    assert_int_equal(field.count, 2);
    assert_ptr_equal(field.members[0], &entries.all[5]);
    assert_ptr_equal(field.members[1], &entries.all[3]);
    free(field.members);
    free(entries.all);
}

static bsm_wave last_wave_of(bsm_entries *entries) {
    bsm_wave wave;
    search(entries, 0, BSM_WAVE_MAX);
    expect_ok(bsm_last_wave(entries, &wave));
    return wave;
}

static int differences_between(const bsm_config *a, const bsm_config *b) {
    int differences = 0;
    for (int slot = 0; slot < BSM_COUNT(a->values); slot++)
        differences += memcmp(a->values[slot], b->values[slot], sizeof a->values[slot]) != 0;
    return differences;
}

TEST(variations_are_new_and_differ_from_the_leader_in_one_launch_argument) {
    static const char *const problems[] = {"scaled_mm fp8-block 16x7168x16384 constant_b=1", "mm bf16 700x1024x3072",
                                           "scaled_mm bf16:nvfp4 1x28672x8192 b_layout=packed",
                                           "grouped_offsets fp8-row 300x1024x2048 groups=8"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        bsm_entries entries = entries_of(NULL, problems[i]);
        const bsm_wave wave = last_wave_of(&entries);
        assert_in_range(wave.count, 1, BSM_VARIATIONS_MAX);
        for (int j = 0; j < wave.count; j++) {
            const bsm_entry *variation = wave.members[j], *leader = variation->varies;
            assert_string_equal(variation->key.text, leader->key.text);
            assert_int_equal(differences_between(&variation->kernel.config, &leader->kernel.config), 1);
            for (const bsm_entry *other = entries.all; other < variation; other++) {
                assert_string_not_equal(other->config.text, variation->config.text);
                assert_true(other->state != BSM_PASSED || other->rank_us >= leader->rank_us);
            }
        }
        free(entries.all);
    }
}

TEST(a_long_problem_has_no_variations) {
    bsm_entries entries = entries_of(NULL, "mm bf16 8192x4096x7168");
    assert_int_equal(last_wave_of(&entries).count, 0);
    free(entries.all);
}

TEST(only_a_variation_that_beat_the_leader_enters_the_final) {
    bsm_entries entries = entries_of(NULL, "scaled_mm fp8-block 16x7168x16384 constant_b=1");
    const bsm_wave wave = last_wave_of(&entries);
    assert_true(wave.count > 1);
    for (int i = 0; i < wave.count; i++) {
        wave.members[i]->state = BSM_PASSED;
        wave.members[i]->rank_us = wave.members[i]->varies->rank_us * (i == 1 ? 0.99 : 1);
    }
    const bsm_field field = finalists_of(&entries);
    assert_ptr_equal(field.members[0], wave.members[1]);
    assert_ptr_equal(field.members[1], wave.members[1]->varies);
    for (int i = 1; i < field.count; i++) assert_null(field.members[i]->varies);
    free(field.members);
    free(entries.all);
}

TEST(a_final_has_the_fastest_and_the_incumbent_but_nothing_untried) {
    for (int m = 512; m <= 8192; m *= 16) {
        bsm_entries entries = entries_of(NULL, bsm_line_of("scaled_mm fp8-block %dx4096x7168", m).text);
        for (int seed = 0; seed < 20; seed++) {
            search(&entries, seed, BSM_WAVE_MAX);
            entries.incumbent = &entries.all[entries.count - 1 - seed];
            entries.incumbent->state = BSM_PASSED;
            entries.incumbent->rank_us = 1e9;
            const bsm_field field = finalists_of(&entries);
            assert_in_range(field.count, 2, 7);
            assert_ptr_equal(field.members[field.count - 1], entries.incumbent);
            for (int i = 0; i < field.count; i++) assert_int_equal(field.members[i]->state, BSM_PASSED);
            for (const bsm_entry *entry = entries.all; entry < entries.all + entries.count; entry++)
                assert_true(entry->state != BSM_PASSED || entry->rank_us >= field.members[0]->rank_us);
            free(field.members);
        }
        free(entries.all);
    }
}

static void put_winner(bsm_store *store, int m, const char *card, int tile_n) {
    bsm_line config = {0};
    bsm_line_add(&config, "sm90_pingpong tile=64x%d", tile_n);
    assert_ok(bsm_store_put(
        store, BSM_WINNERS,
        &(bsm_result){"mm bf16 Mx512x512 out=bf16", m, "sm_90a", card, config.text, "key", 1, .rounds = 1}));
}

TEST(the_nearest_winners_of_this_card_go_first) {
    bsm_store *store = open_store(CACHE, true);
    for (int m = 4, tile_n = 64; m <= 64; m *= 2, tile_n += 8) put_winner(store, m, "ours", tile_n);
    put_winner(store, 15, "another", 128);
    bsm_entries entries = entries_of(store, "mm bf16 16x512x512");
    expect_ok(bsm_entries_add_neighbours(&entries));
    const bsm_wave wave = bsm_next_wave(&entries, &space);
    assert_int_equal(wave.count, BSM_SEEDS_MAX + BSM_SCOUTS);
    expect_in(wave.members[0]->config.text, "pingpong tile=64x80");
    expect_in(wave.members[1]->config.text, "pingpong tile=64x72");
    expect_in(wave.members[2]->config.text, "pingpong tile=64x88");
    free(entries.all);
    bsm_store_close(store);
}

TEST(a_remembered_key_is_that_of_the_whole_source) {
    static const char *const problems[] = {"scaled_mm fp8-block 32x4608x7168",
                                           "scaled_mm fp8-block 64x512x512",
                                           "scaled_mm fp8-block 32x4608x7168 out=fp16",
                                           "quantize mxfp8 64x0x512",
                                           "dequantize mxfp8 64x0x512",
                                           "scaled_mm bf16:mxfp4 8x512x512 b_layout=packed"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_entries entries = entries_of(NULL, problems[i]);
        for (const bsm_entry *entry = entries.all; entry < entries.all + entries.count; entry++) {
            bsm_cubin_key key;
            expect_ok(bsm_kernel_key(&entry->kernel, &key));
            assert_string_equal(entry->key.text, key.text);
        }
        free(entries.all);
    }
}

TEST(a_budget_reaches_every_layer_before_it_refines_one) {
    bsm_problem_list list = {0}, ordered = {0};
    for (int i = 0; i < 14; i++) {
        const bsm_problem problem = problem_of("mm bf16 %dx%dx64", i % 7 + 1, i / 7 + 1);
        expect_ok(bsm_problem_list_add(&list, &problem));
    }
    expect_ok(bsm_order_coarse_to_fine(&list, &ordered));
    bsm_line order = {0};
    for (int i = 0; i < ordered.count; i++)
        bsm_line_add(&order, "%c%d ", 'a' - 1 + (int)ordered.problems[i].n, (int)ordered.problems[i].m);
    assert_string_equal(order.text, "a4 b4 a2 a6 b2 b6 a1 a3 a5 a7 b1 b3 b5 b7 ");
    bsm_problem_list_free(&list);
    bsm_problem_list_free(&ordered);
}

TEST(conversions_go_first_and_each_kind_keeps_its_order) {
    static const char *const texts[] = {"mm bf16 1x64x64", "quantize fp8-row 2x0x64", "mm bf16 3x64x64",
                                        "quantize fp8-row 4x0x64"};
    bsm_problem_list list = {0}, ordered = {0};
    for (int i = 0; i < BSM_COUNT(texts); i++) {
        const bsm_problem problem = problem_of("%s", texts[i]);
        expect_ok(bsm_problem_list_add(&list, &problem));
    }
    expect_ok(bsm_order_conversions_first(&list, &ordered));
    bsm_line order = {0};
    for (int i = 0; i < ordered.count; i++) bsm_line_add(&order, "%d ", (int)ordered.problems[i].m);
    assert_string_equal(order.text, "2 4 1 3 ");
    bsm_problem_list_free(&list);
    bsm_problem_list_free(&ordered);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_third_of_the_candidates_come_within_half_a_percent),
        cmocka_unit_test(the_search_goes_on_while_nothing_has_passed),
        cmocka_unit_test(a_split_is_scouted_with_room_for_the_next_launch),
        cmocka_unit_test(a_split_is_of_another_kind_than_a_multicast),
        cmocka_unit_test(a_full_grid_is_timed_though_its_persistent_twin_is_slow),
        cmocka_unit_test(a_large_gemm_scouts_the_schedules_that_hide_its_epilogues),
        cmocka_unit_test(only_a_long_problems_final_takes_other_heights_that_are_a_little_slower),
        cmocka_unit_test(variations_are_new_and_differ_from_the_leader_in_one_launch_argument),
        cmocka_unit_test(a_short_problems_first_heat_has_the_runner_up_however_far_behind),
        cmocka_unit_test(a_long_problem_has_no_variations),
        cmocka_unit_test(only_a_variation_that_beat_the_leader_enters_the_final),
        cmocka_unit_test(a_final_has_the_fastest_and_the_incumbent_but_nothing_untried),
        STORE_TEST(the_nearest_winners_of_this_card_go_first),
        cmocka_unit_test(a_remembered_key_is_that_of_the_whole_source),
        cmocka_unit_test(a_budget_reaches_every_layer_before_it_refines_one),
        cmocka_unit_test(conversions_go_first_and_each_kind_keeps_its_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
