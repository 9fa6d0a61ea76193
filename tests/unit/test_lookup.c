// Which stored winner serves which problem.
#include "../expect.h"
#include "store_fixture.h"

#include "lookup.h"

static const char SMALL_M[] = "sm90_swap tile=16x64 split=2", LARGE_M[] = "sm90_cooperative tile=128x128";

static bsm_device card(void) {
    bsm_device device = h100();
    snprintf(device.card, sizeof device.card, "ours");
    return device;
}

static void put_winner(bsm_store *store, bsm_problem problem, const char *where, const char *config) {
    const bsm_device device = card();
    const bsm_line key = bsm_problem_key(&problem);
    bsm_kernel kernel;
    bsm_cubin_key cubin_key = {"stale"};
    if (try_resolve(&problem, &device, config, &kernel) == BSM_OK) expect_ok(bsm_kernel_key(&kernel, &cubin_key));
    put(store, BSM_WINNERS,
        (bsm_result){key.text, problem.m, device.arch, where, config, cubin_key.text, .time_us = *where ? 5 : 0});
}

static bsm_problem layer(int m) { return problem_of("scaled_mm fp8-block %dx4096x4096", m); }

static bsm_status look_up(bsm_store *store, bsm_lookup how, bsm_problem problem, int64_t max_m,
                          bsm_dispatch_table *table) {
    const bsm_device device = card();
    how.stores = &store;
    how.store_count = 1;
    how.device = &device;
    return bsm_look_up(&how, &problem, max_m, table);
}

static bsm_origin origin_of(bsm_store *store, bsm_problem problem) {
    bsm_dispatch_table table;
    expect_ok(look_up(store, (bsm_lookup){0}, problem, problem.m, &table));
    assert_int_equal(table.count, 1);
    const bsm_origin origin = bsm_origin_at(table.entries, problem.m);
    free(table.entries);
    return origin;
}

// Sets every value of one field in turn, and returns how many made a different, valid problem.
static int expect_no_hit_for_other_values(bsm_store *store, const bsm_problem *stored, const char *name,
                                          const char *const *values, int count) {
    int tried = 0;
    for (int i = 0; i < count; i++) {
        bsm_problem changed = *stored;
        if (!values[i] || bsm_problem_set(&changed, name, values[i]) != BSM_OK ||
            bsm_problem_finish(&changed) != BSM_OK)
            continue;
        if (memcmp(&changed, stored, sizeof changed) == 0) continue; // NOLINT: both are zeroed, then set field by field
        bsm_dispatch_table table;
        const bsm_lookup stored_only = {.last_origin = BSM_ORIGIN_UNMEASURED};
        expect_error(look_up(store, stored_only, changed, changed.m, &table), BSM_ERROR_NOT_FOUND, "no kernel for");
        tried++;
    }
    return tried;
}

TEST(every_field_is_part_of_the_key) {
    static const char *const bases[] = {"scaled_mm mxfp8 16x4096x4096",
                                        "quantize fp8-row 32x0x512 norm=rms",
                                        "quantize fp8-row 32x0x1024 gate=halves activation=silu",
                                        "scaled_mm fp8-row 16x4096x2048",
                                        "bmm bf16 16x4096x1024",
                                        "grouped_masked bf16 16x512x256 groups=4 capacity=64",
                                        "grouped_contiguous bf16 16x512x256 groups=4",
                                        "grouped_offsets bf16 16x512x256 groups=4",
                                        "quantize nvfp4 32x0x256",
                                        "quantize int4-g32 32x0x256",
                                        "quantize fp8-row 32x0x256",
                                        "quantize fp8-row 32x0x256 groups=4 top_k=2",
                                        "combine bf16 32x0x256 top_k=2",
                                        "moe bf16 2x128x256 groups=8 top_k=2",
                                        "route bf16 32x0x64 top_k=2 expert_groups=4 top_groups=2"};
    static const char *const numbers[] = {"1", "8"};
    bsm_store *store = open_store(CACHE, true);
    for (int b = 0; b < BSM_COUNT(bases); b++) put_winner(store, problem_of("%s", bases[b]), "ours", LARGE_M);
    bsm_store_close(store);

    store = open_store(CACHE, false);
    size_t listed_bytes = offsetof(bsm_problem, out) - sizeof(int64_t); // size, shape, op and dtype; groups is listed
    for (int i = 0; i < bsm_problem_option_count; i++) {
        const bsm_problem_option *option = &bsm_problem_options[i];
        listed_bytes += (size_t)option->bytes;
        if (strcmp(option->name, "constant_b") == 0) continue; // twins have a test of their own
        int tried = 0;
        for (int b = 0; b < BSM_COUNT(bases); b++) {
            const bsm_problem base = problem_of("%s", bases[b]);
            tried +=
                expect_no_hit_for_other_values(store, &base, option->name, option->choices ? option->choices : numbers,
                                               option->choices ? (int)option->max + 1 : 2);
        }
        if (!tried) give_up("no base problem can vary %s", option->name);
    }
    assert_int_equal(bsm_round_up((int64_t)listed_bytes, sizeof(size_t)), sizeof(bsm_problem));

    const bsm_problem block = problem_of("%s", bases[0]), batch = problem_of("%s", bases[4]);
    assert_int_equal(origin_of(store, block), BSM_ORIGIN_EXACT);
    assert_int_equal(expect_no_hit_for_other_values(store, &block, "dtype", bsm_format_names, BSM_FORMAT_END), 9);
    assert_int_equal(expect_no_hit_for_other_values(store, &block, "n", numbers, 2), 2);
    assert_int_equal(expect_no_hit_for_other_values(store, &block, "k", (const char *[]){"32", "64"}, 2), 2);
    assert_int_equal(expect_no_hit_for_other_values(store, &batch, "op", (const char *[]){"mm"}, 1), 1);
    bsm_store_close(store);
}

TEST(a_winner_serves_its_twins_but_keeps_its_time_to_itself) {
    bsm_store *store = open_store(CACHE, true);
    bsm_problem constant = layer(16);
    constant.constant_b = 1;
    put_winner(store, layer(16), "ours", LARGE_M);
    put_winner(store, layer(512), "ours", LARGE_M);
    put_winner(store, constant, "ours", SMALL_M);
    bsm_dispatch_table table;
    expect_ok(look_up(store, (bsm_lookup){.last_origin = BSM_ORIGIN_NEAREST_M}, constant, 512, &table));
    assert_int_equal(table.count, 2);
    assert_string_equal(table.entries[0].kernel.config.family->name, "sm90_swap");
    assert_true(table.entries[0].time_us > 0 && table.entries[1].time_us == 0 && !table.entries[1].stale);
    assert_int_equal(table.entries[1].kernel.problem.constant_b, 1);
    free(table.entries);

    constant.m = 64;
    constant.a_scales = BSM_COLUMN_MAJOR;
    put_winner(store, constant, "ours", SMALL_M);
    expect_ok(look_up(store, (bsm_lookup){.last_origin = BSM_ORIGIN_EXACT}, layer(64), 64, &table));
    assert_int_equal(table.entries[0].kernel.problem.constant_b, 0);
    free(table.entries);
    bsm_store_close(store);
}

TEST(every_m_gets_a_valid_kernel_and_its_origin) {
    static const int tuned[] = {1, 16, 32, 128}, last_served[] = {4, 16, 64, 8193};
    bsm_store *store = open_store(CACHE, true);
    for (int i = 0; i < BSM_COUNT(tuned); i++) put_winner(store, layer(tuned[i]), "ours", i < 2 ? SMALL_M : LARGE_M);
    put_winner(store, layer(20), "ours", "sm90_cooperative tile=256x256");
    put_winner(store, layer(21), "ours", "a_family_of_a_later_release tile=1x1");
    bsm_dispatch_table table;
    expect_ok(look_up(store, (bsm_lookup){0}, layer(0), 8193, &table));
    const bsm_device device = card();
    for (int m = 0, nearest = 0; m <= 8193; m++) {
        nearest += m > last_served[nearest];
        const bsm_dispatch_entry *entry = &table.entries[bsm_dispatch_find(&table, m)];
        assert_int_equal(entry->tuned_m, tuned[nearest]);
        assert_int_equal(bsm_origin_at(entry, m), m == tuned[nearest] ? BSM_ORIGIN_EXACT : BSM_ORIGIN_NEAREST_M);
        const bsm_problem problem = layer(m);
        bsm_kernel kernel;
        expect_ok(bsm_resolve(&problem, &device, &entry->kernel.config, &kernel));
    }
    assert_int_equal(bsm_dispatch_find(&table, 8194), -1);
    free(table.entries);
    bsm_store_close(store);
}

TEST(steps_come_in_order_and_can_be_forbidden) {
    static const struct {
        int m;
        const char *card;
    } steps[] = {[BSM_ORIGIN_EXACT] = {16, "ours"},
                 [BSM_ORIGIN_NEAREST_M] = {64, "ours"},
                 [BSM_ORIGIN_OTHER_CARD] = {16, "theirs"},
                 [BSM_ORIGIN_UNMEASURED] = {16, ""}};
    bsm_store *store = open_store(CACHE, true);
    for (bsm_origin origin = BSM_ORIGIN_COST_MODEL; origin > BSM_ORIGIN_EXACT; origin--) {
        assert_int_equal(origin_of(store, layer(16)), origin);
        bsm_dispatch_table table;
        expect_error(look_up(store, (bsm_lookup){.last_origin = origin - 1}, layer(16), 16, &table),
                     BSM_ERROR_NOT_FOUND, "16x4096x4096");
        put_winner(store, layer(steps[origin - 1].m), steps[origin - 1].card, SMALL_M);
    }
    assert_int_equal(origin_of(store, layer(16)), BSM_ORIGIN_EXACT);
    bsm_store_close(store);
}

TEST(a_stale_winner_hides_no_current_one) {
    bsm_store *stores[] = {open_store(CACHE, true), open_store("shipped.db", true)};
    put_winner(stores[0], layer(16), "ours", SMALL_M);
    put_winner(stores[1], layer(16), "ours", LARGE_M);
    const bsm_device device = card();
    const bsm_problem problem = layer(16);
    for (int is_stale = 0; is_stale < 2; is_stale++) {
        bsm_dispatch_table table;
        expect_ok(bsm_look_up(&(bsm_lookup){stores, 2, .device = &device}, &problem, 16, &table));
        assert_string_equal(table.entries->kernel.config.family->name, is_stale ? "sm90_cooperative" : "sm90_swap");
        free(table.entries);
        tamper("UPDATE winners SET cubin_key = 'from older templates'");
    }
    for (int i = 0; i < 2; i++) bsm_store_close(stores[i]);
}

TEST(a_stale_winner_keeps_its_config_but_not_its_time) {
    bsm_store *store = open_store(CACHE, true);
    put_winner(store, layer(16), "ours", SMALL_M);
    tamper("UPDATE winners SET cubin_key = 'from older templates'");
    bsm_dispatch_table table;
    expect_ok(look_up(store, (bsm_lookup){0}, layer(16), 16, &table));
    assert_true(table.entries->stale && table.entries->time_us == 0);
    expect_in(bsm_config_text(&table.entries->kernel.config).text, "tile=16x64");
    free(table.entries);
    expect_error(look_up(store, (bsm_lookup){.stored_cubins_only = true}, layer(16), 16, &table), BSM_ERROR_NOT_FOUND,
                 "run 'blocksmith cache build'");
    bsm_store_close(store);
}

TEST(the_first_file_hides_the_shipped_one) {
    bsm_store *stores[] = {open_store(CACHE, true), open_store("shipped.db", true)};
    put_winner(stores[0], layer(16), "ours", SMALL_M);
    put_winner(stores[1], layer(16), "ours", LARGE_M);
    put_winner(stores[1], layer(64), "ours", LARGE_M);
    const bsm_device device = card();
    const bsm_problem problem = layer(16);
    bsm_dispatch_table table;
    expect_ok(bsm_look_up(&(bsm_lookup){.stores = stores, .store_count = 2, .device = &device}, &problem, 64, &table));
    assert_int_equal(table.count, 2);
    assert_string_equal(table.entries[0].kernel.config.family->name, "sm90_swap");
    assert_int_equal(table.entries[1].tuned_m, 64);
    free(table.entries);
    bsm_store_close(stores[0]);
    bsm_store_close(stores[1]);
}

// Whatever a narrow look-up leaves unread, it must agree with one that reads every winner.
TEST(a_short_range_gets_the_kernels_that_a_whole_range_gives_it) {
    enum { LAST_M = 400 };
    static const char *const cards[] = {"ours", "theirs", "a third", ""};
    static const char *const configs[] = {SMALL_M, LARGE_M, "sm90_cooperative tile=256x256", "of a later release"};
    unsigned short seed[3] = {3};
    bsm_store *stores[] = {open_store(CACHE, true), open_store("shipped.db", true)};
    const bsm_device device = card();
    const bsm_lookup lookup = {stores, 2, .device = &device};
    for (int trial = 0; trial < 12; trial++) {
        const int n = 128 * (trial + 1), first_card = trial % BSM_COUNT(cards);
        bsm_problem problem = problem_of("scaled_mm fp8-block 1x%dx4096", n);
        put_winner(stores[1], problem, "", SMALL_M);
        for (int i = 0; i < 2; i++) assert_ok(bsm_store_begin(stores[i]));
        for (int i = 0; i < 4 * trial; i++) {
            problem.m = 1 + nrand48(seed) % (1 + nrand48(seed) % LAST_M);
            put_winner(stores[i % 2], problem, cards[first_card + nrand48(seed) % (BSM_COUNT(cards) - first_card)],
                       configs[nrand48(seed) % BSM_COUNT(configs)]);
        }
        for (int i = 0; i < 2; i++) assert_ok(bsm_store_commit(stores[i]));
        bsm_dispatch_table whole, part;
        problem.m = 1;
        expect_ok(bsm_look_up(&lookup, &problem, LAST_M, &whole));
        for (int i = 0; i < 40; i++) {
            problem.m = 1 + nrand48(seed) % (1 + nrand48(seed) % (LAST_M - 8));
            const int64_t max_m = problem.m + (i % 2 ? nrand48(seed) % 8 : 0);
            expect_ok(bsm_look_up(&lookup, &problem, max_m, &part));
            for (int64_t m = problem.m; m <= max_m; m++) {
                const bsm_dispatch_entry *expected = &whole.entries[bsm_dispatch_find(&whole, m)];
                const bsm_dispatch_entry *found = &part.entries[bsm_dispatch_find(&part, m)];
                assert_int_equal(found->tuned_m, expected->tuned_m);
                assert_string_equal(found->card, expected->card);
                assert_true(bsm_same_config(&found->kernel, &expected->kernel));
            }
            free(part.entries);
        }
        free(whole.entries);
    }
    for (int i = 0; i < 2; i++) bsm_store_close(stores[i]);
}

// A row that cannot have been written by us fails the query that reads it, which shows how far a look-up reads.
TEST(a_look_up_reads_only_the_winners_round_its_range) {
    static const char *const cards[] = {"ours", "theirs"};
    bsm_store *store = open_store(CACHE, true);
    for (int i = 0; i < BSM_COUNT(cards); i++) {
        tamper("DELETE FROM winners");
        for (int m = 10; m <= 60; m += 10) put_winner(store, layer(m), cards[i], SMALL_M);
        tamper("UPDATE winners SET time_us = -1 WHERE m IN (10, 60)");
        bsm_dispatch_table table;
        expect_ok(look_up(store, (bsm_lookup){0}, layer(25), 45, &table));
        assert_int_equal(table.count, 3);
        free(table.entries);
        expect_error(look_up(store, (bsm_lookup){0}, layer(25), 55, &table), BSM_ERROR_CACHE, "damaged");
    }
    bsm_store_close(store);
}

static bsm_line family_serving(const char *arch, const char *where, bool is_stale, int64_t m) {
    bsm_device device;
    expect_ok(bsm_device_of_arch(arch, &device));
    snprintf(device.card, sizeof device.card, "ours");
    bsm_problem problem = problem_of("scaled_mm nvfp4 4096x4096x4096");
    const bool has_tcgen05 = bsm_block_scaled_mma_of(&device) == BSM_TCGEN05;
    const bsm_kernel kernel =
        kernel_of(&problem, &device, has_tcgen05 ? "sm100_block_scaled tile=64x128" : "sm120_block_scaled tile=64x128");
    const bsm_line key = bsm_problem_key(&problem), config = bsm_config_text(&kernel.config);
    bsm_cubin_key source = {"stale"};
    if (!is_stale) expect_ok(bsm_kernel_key(&kernel, &source));
    const bsm_result winner = {key.text,
                               problem.m,
                               device.arch,
                               where,
                               config.text,
                               source.text,
                               .time_us = *where != 0,
                               .rounds = *where != 0};
    bsm_store *store = open_store(CACHE, true);
    assert_true(bsm_store_put(store, BSM_WINNERS, &winner));

    problem.m = m;
    bsm_dispatch_table table;
    expect_ok(bsm_look_up(&(bsm_lookup){.stores = &store, .store_count = 1, .device = &device}, &problem, m, &table));
    bsm_line name = {0};
    bsm_line_add(&name, "%s", table.entries->kernel.config.family->name);
    free(table.entries);
    assert_true(bsm_store_drop_winner(store, &winner));
    bsm_store_close(store);
    return name;
}

TEST(an_unproven_family_serves_only_where_its_source_was_checked) {
    static const char *const targets[][2] = {{"sm_100a", "sm100_block_scaled"},
                                             {"sm_103a", "sm100_block_scaled"},
                                             {"sm_110a", "sm100_block_scaled"},
                                             {"sm_120a", "sm120_block_scaled"},
                                             {"sm_121a", "sm120_block_scaled"}};
    for (int i = 0; i < BSM_COUNT(targets); i++) {
        const char *arch = targets[i][0], *family = targets[i][1];
        assert_string_equal(family_serving(arch, "ours", false, 4096).text, family);
        assert_string_equal(family_serving(arch, "ours", false, 3000).text, family);
        assert_string_equal(family_serving(arch, "ours", true, 4096).text, "portable");
        assert_string_equal(family_serving(arch, "theirs", false, 4096).text, "portable");
        assert_string_equal(family_serving(arch, "", false, 4096).text, "portable");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_field_is_part_of_the_key),
        STORE_TEST(a_winner_serves_its_twins_but_keeps_its_time_to_itself),
        STORE_TEST(every_m_gets_a_valid_kernel_and_its_origin),
        STORE_TEST(steps_come_in_order_and_can_be_forbidden),
        STORE_TEST(a_stale_winner_hides_no_current_one),
        STORE_TEST(a_stale_winner_keeps_its_config_but_not_its_time),
        STORE_TEST(the_first_file_hides_the_shipped_one),
        STORE_TEST(a_short_range_gets_the_kernels_that_a_whole_range_gives_it),
        STORE_TEST(a_look_up_reads_only_the_winners_round_its_range),
        STORE_TEST(an_unproven_family_serves_only_where_its_source_was_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
