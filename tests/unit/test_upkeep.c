// Merging, export and import, pruning, and a file of the first format.
#include "../expect.h"
#include "store_fixture.h"

#include "file.h"
#include "harness/statistics.h"

static void merge_into(bsm_store *store, bsm_store *const *sources, int count) {
    int64_t damaged = 0;
    assert_ok(bsm_merge_begin(store, plain_key_today));
    for (int i = 0; i < count; i++) assert_ok(bsm_merge_store(store, sources[i], &damaged));
    assert_ok(bsm_merge_commit(store));
}

static void assert_exports(bsm_store *store, const char *expected) {
    char *text = export_of(store);
    assert_string_equal(text, expected);
    free(text);
}

static void list_result(void *line, const bsm_result *result) {
    bsm_line_add(line, "%s/%d/%s/%g;", result->card, (int)result->m, result->config, result->time_us);
}

static void assert_holds(bsm_store *store, bsm_result_table table, const char *expected) {
    bsm_line line = {0};
    assert_ok(bsm_store_visit(store, table, everything, list_result, &line));
    assert_string_equal(line.text, expected);
}

static bsm_result on_card(const char *card, bsm_result result) {
    result.card = card;
    return result;
}

static bsm_result stale(bsm_result result) {
    result.cubin_key = "old";
    return result;
}

static bsm_result failed(int64_t m, const char *config) {
    bsm_result result = measured(m, config, 0);
    result.stage = "check";
    return result;
}

static void put_cubin(bsm_store *store, const char *key, const char *compiler) {
    bsm_cubin cubin = {.image = "image", .bytes = 5};
    snprintf(cubin.key.text, sizeof cubin.key.text, "%s", key);
    snprintf(cubin.compiler, sizeof cubin.compiler, "%s", compiler);
    assert_ok(bsm_store_put_cubin(store, &cubin));
}

// An empty name stands for a missing cubin.
static void assert_compiler(bsm_store *store, const char *key, const char *compiler) {
    bsm_cubin cubin;
    assert_ok(bsm_store_get_cubin(store, key, &cubin));
    assert_string_equal(cubin.compiler, compiler);
    free(cubin.image);
}

// ---- Merging

// So few values that rows collide, and times tie, in every way.
static bsm_store *random_shard(uint64_t seed) {
    static const char *const configs[] = {"a", "b", "c", "gone"};
    static const char *const stages[] = {"check", "hang", "crash", "compile"};
    bsm_line path = {0};
    bsm_line_add(&path, "shard%d.db", (int)seed);
    bsm_store *store = open_store(path.text, true);
    assert_ok(bsm_store_begin(store));
    for (int i = 0; i < 60; i++) {
        const uint64_t bits = bsm_random(&seed);
        bsm_result result = measured((int64_t)(bits & 3), configs[bits >> 2 & 3], 1 + (double)(bits >> 4 & 1));
        result.card = bits >> 5 & 1 ? "H100" : "H200";
        result.cubin_key = bits >> 6 & 3 ? "key" : "old";
        result.rounds = bits >> 8 & 1 ? 3 : 11;
        result.stage = stages[bits >> 14 & 3];
        result.repeats = (int)(bits >> 9 & 1);
        result.method = bits >> 16 & 1 ? BSM_SERVING : BSM_BACK_TO_BACK;
        put(store, bits >> 10 & 7 ? bits >> 13 & 1 ? BSM_WINNERS : BSM_MEASUREMENTS : BSM_FAILURES, result);
    }
    assert_ok(bsm_store_commit(store));
    return store;
}

TEST(four_shards_merge_alike_in_any_order_or_twice) {
    bsm_store *shards[] = {random_shard(0), random_shard(1), random_shard(2), random_shard(3)};
    char *first = NULL;
    for (int order = 0; order < 24; order++) {
        bsm_store *shuffled[4];
        memcpy(shuffled, shards, sizeof shards);
        for (int left = 4, rest = order; left > 1; rest /= left--) {
            bsm_store *picked = shuffled[rest % left];
            shuffled[rest % left] = shuffled[left - 1];
            shuffled[left - 1] = picked;
        }
        bsm_store *merged = open_store(CACHE, true);
        merge_into(merged, shuffled, 4);
        if (!first) first = export_of(merged);
        assert_exports(merged, first);
        merge_into(merged, shuffled, 1 + order % 4);
        assert_exports(merged, first);
        bsm_store_close(merged);
        unlink(CACHE);
    }
    expect_in(first, "\nwinner");
    expect_in(first, "\nfailure");

    merge_into(shards[3], shards, 3); // nor does it matter which file takes in the others
    assert_exports(shards[3], first);
    free(first);
    for (int i = 0; i < 4; i++) bsm_store_close(shards[i]);
}

TEST(the_faster_current_winner_stays_on_each_kind_of_card) {
    bsm_store *ours = open_store(CACHE, true), *theirs = open_store("theirs.db", true);
    put(ours, BSM_WINNERS, measured(1, "slow", 9));
    put(theirs, BSM_WINNERS, measured(1, "fast", 8));
    put(theirs, BSM_WINNERS, on_card("H200", measured(1, "fastest", 1)));
    put(ours, BSM_WINNERS, measured(2, "current", 9));
    put(theirs, BSM_WINNERS, stale(measured(2, "stale", 1)));
    put(ours, BSM_WINNERS, measured(3, "gone", 1));
    put(theirs, BSM_WINNERS, measured(3, "usable", 9));
    merge_into(ours, &theirs, 1);
    assert_holds(ours, BSM_WINNERS, "H100/1/fast/8;H100/2/current/9;H100/3/usable/9;H200/1/fastest/1;");
    bsm_store_close(ours);
    bsm_store_close(theirs);
}

TEST(a_kernel_that_failed_anywhere_cannot_win) {
    bsm_store *ours = open_store(CACHE, true), *theirs = open_store("theirs.db", true);
    for (int m = 1; m <= 2; m++) {
        put(ours, BSM_WINNERS, measured(m, "fast", 1));
        put(ours, BSM_MEASUREMENTS, measured(m, "fast", 1));
        put(theirs, BSM_WINNERS, measured(m, "slow", 9));
    }
    put(theirs, BSM_FAILURES, failed(1, "fast"));
    put(theirs, BSM_FAILURES, stale(failed(2, "fast"))); // its source has been mended since
    merge_into(ours, &theirs, 1);
    assert_holds(ours, BSM_WINNERS, "H100/1/slow/9;H100/2/fast/1;");
    assert_holds(ours, BSM_MEASUREMENTS, "H100/2/fast/1;");
    assert_holds(ours, BSM_FAILURES, "H100/1/fast/0;");
    bsm_store_close(ours);
    bsm_store_close(theirs);
}

TEST(only_a_failure_that_blames_the_kernel_bars_a_winner) {
    static const struct {
        const char *stage;
        int repeats;
        bool bars;
    } cases[] = {{"compile", 0, false}, {"load", 1, false}, {"hang", 0, false}, {"crash", 0, false},
                 {"fault", 0, false},   {"hang", 1, true},  {"fault", 1, true}, {"check", 0, true}};
    for (int i = 0; i < 2 * BSM_COUNT(cases); i++) {
        bsm_store *stores[] = {open_store(CACHE, true), open_store("theirs.db", true)};
        bsm_store *healthy = stores[i % 2], *troubled = stores[1 - i % 2];
        put(healthy, BSM_WINNERS, measured(1, "fast", 1));
        put(healthy, BSM_MEASUREMENTS, measured(1, "fast", 1));
        bsm_result failure = failed(1, "fast");
        failure.stage = cases[i / 2].stage;
        failure.repeats = cases[i / 2].repeats;
        put(troubled, BSM_FAILURES, failure);
        merge_into(stores[0], &stores[1], 1);
        assert_holds(stores[0], BSM_WINNERS, cases[i / 2].bars ? "" : "H100/1/fast/1;");
        assert_holds(stores[0], BSM_FAILURES, cases[i / 2].bars ? "H100/1/fast/0;" : "");
        bsm_store_close(healthy);
        bsm_store_close(troubled);
        assert_int_equal(unlink(CACHE) | unlink("theirs.db"), 0);
    }
}

static bsm_result serving(bsm_result result) {
    result.method = BSM_SERVING;
    return result;
}

TEST(times_of_two_methods_are_never_ranked_against_each_other) {
    bsm_store *ours = open_store(CACHE, true), *theirs = open_store("theirs.db", true);
    put(ours, BSM_WINNERS, measured(1, "overlapped", 1));
    put(theirs, BSM_WINNERS, serving(measured(1, "served", 9)));
    put(ours, BSM_WINNERS, serving(measured(2, "served", 9)));
    put(theirs, BSM_WINNERS, measured(2, "overlapped", 1));
    put(theirs, BSM_WINNERS, measured(3, "alone", 1));
    merge_into(ours, &theirs, 1);
    assert_holds(ours, BSM_WINNERS, "H100/1/served/9;H100/2/served/9;H100/3/alone/1;");

    char *text = export_of(ours);
    expect_in(text, "export 2\n");
    bsm_store *copy = open_store("copy.db", true);
    assert_ok(import_into(copy, text, strlen(text)));
    assert_exports(copy, text);
    free(text);
    bsm_store_close(copy);
    bsm_store_close(ours);
    bsm_store_close(theirs);
}

TEST(an_intact_cubin_beats_a_damaged_one_and_an_older_compiler_a_newer) {
    bsm_store *one = open_store(CACHE, true), *other = open_store("other.db", true);
    put_cubin(one, "damaged", "nvrtc 12.8");
    put_cubin(other, "damaged", "nvrtc 13.0");
    put_cubin(one, "intact", "nvrtc 12.8");
    put_cubin(other, "intact", "nvrtc 13.0");
    tamper("UPDATE cubins SET checksum = 0 WHERE key = 'damaged'");

    int64_t damaged = 0;
    assert_ok(bsm_merge_begin(other, plain_key_today) && bsm_merge_store(other, one, &damaged) &&
              bsm_merge_commit(other));
    assert_int_equal(damaged, 1);
    merge_into(one, &other, 1);
    for (int i = 0; i < 2; i++) {
        assert_compiler(i ? one : other, "damaged", "nvrtc 13.0");
        assert_compiler(i ? one : other, "intact", "nvrtc 12.8");
    }
    bsm_store_close(one);
    bsm_store_close(other);
}

TEST(a_damaged_source_undoes_the_whole_merge) {
    bsm_store *ours = open_store("ours.db", true), *theirs = open_store(CACHE, true);
    put(ours, BSM_WINNERS, measured(1, "ours", 9));
    put(theirs, BSM_MEASUREMENTS, measured(1, "sound", 1));
    put(theirs, BSM_MEASUREMENTS, measured(2, "damaged", 1));
    tamper("UPDATE measurements SET time_us = -1 WHERE m = 2");
    char *before = export_of(ours);
    int64_t damaged = 0;
    assert_ok(bsm_merge_begin(ours, plain_key_today));
    assert_refused(bsm_merge_store(ours, theirs, &damaged), "'" CACHE "' is damaged");
    assert_exports(ours, before);
    free(before);
    bsm_store_close(ours);
    bsm_store_close(theirs);
}

// ---- Text

#define TITLE "blocksmith cache export 1\n"
#define PLACE "gemm\t1\tsm_90a\tH100\t"
#define WINNER "winner\t" PLACE "a\t2.5\t0.25\t7\tkey\t99"

TEST(any_text_and_any_time_survive_the_round_trip) {
    bsm_store *store = open_store(CACHE, true), *copy = open_store("copy.db", true);
    bsm_result failure = failed(2, "#\xc3\xa9 ");
    failure.reason = "tab\t, lines\r\nend\n, \\n and \\";
    put(store, BSM_FAILURES, failure);
    put(store, BSM_WINNERS, measured(1, "a", 0.1 + 0.2));
    put(store, BSM_WINNERS, (bsm_result){"gemm", 1, "sm_90a", .config = "unmeasured"});
    tamper("UPDATE winners SET recorded = 12345");

    char *text = export_of(store);
    expect_in(text, "\t0.30000000000000004\t0.25\t7\tkey\t12345\n");
    expect_in(text, "\ttab\\t, lines\\r\\nend\\n, \\\\n and \\\\\t");
    assert_ok(import_into(copy, text, strlen(text)));
    assert_exports(copy, text);
    free(text);
    bsm_store_close(store);
    bsm_store_close(copy);
}

TEST(an_export_may_be_edited_on_windows_and_joined_to_another) {
    static const char text[] = "\xef\xbb\xbf# ours\r\nblocksmith cache export 1\r\n\r\n" WINNER " \r\nend\r\n" TITLE
                               "winner\t" PLACE "b\t2\t0\t7\tkey\t99\nend";
    bsm_store *store = open_store(CACHE, true);
    assert_ok(import_into(store, text, strlen(text)));
    assert_holds(store, BSM_WINNERS, "H100/1/b/2;");
    bsm_store_close(store);
}

TEST(a_faulty_text_is_refused_whole_with_its_line) {
    static const char *const cases[][2] = {
        {"\n", "it is empty"},
        {"m,n,k\n", "line 1: an export starts with"},
        {"blocksmith cache export 3\n", "upgrade it"},
        {TITLE WINNER "\n", "cut short"},
        {TITLE WINNER "\nloser\n", "line 3: it starts with 'loser'"},
        {TITLE WINNER "\tserving\t1\nend\n", "line 2: it has too many fields"},
        {TITLE WINNER "\tfast\nend\n", "line 2: its timing is neither"},
        {TITLE "winner\t" PLACE "a\t2.5\nend\n", "ends before its spread_us"},
        {TITLE "winner\t" PLACE "a\t2,5\t0\t7\tkey\t9\nend\n", "time_us, '2,5', is not a number"},
        {TITLE "winner\t" PLACE "a\t0\t0\t7\tkey\t9\nend\n", "time is not positive"},
        {TITLE "winner\t" PLACE "a\tnan\t0\t7\tkey\t9\nend\n", "time is not positive"},
        {TITLE "winner\t" PLACE "a\t1\t0\t9999999999\tkey\t9\nend\n", "rounds, '9999999999', is out of range"},
        {TITLE "winner\t" PLACE "a\\\t1\t0\t7\tkey\t9\nend\n", "config has a backslash"},
    };
    bsm_store *store = open_store(CACHE, true);
    for (int i = 0; i < BSM_COUNT(cases); i++)
        assert_refused(import_into(store, cases[i][0], strlen(cases[i][0])), cases[i][1]);
    assert_refused(import_into(store, "SQLite format 3", 16), "use 'cache merge'");
    static char long_line[20000];
    memset(long_line, 'x', sizeof long_line);
    assert_refused(import_into(store, long_line, sizeof long_line), "longer than");
    assert_holds(store, BSM_WINNERS, "");
    bsm_store_close(store);
}

// ---- Pruning

TEST(pruning_keeps_what_serving_and_retuning_need) {
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_WINNERS, measured(1, "current", 1));
    put(store, BSM_MEASUREMENTS, measured(1, "loser", 2));
    put(store, BSM_MEASUREMENTS, stale(measured(1, "outdated", 2)));
    put(store, BSM_FAILURES, failed(1, "wrong"));
    put(store, BSM_FAILURES, stale(failed(1, "mended")));
    put(store, BSM_WINNERS, stale(measured(2, "stale", 1)));
    put(store, BSM_MEASUREMENTS, stale(measured(2, "second", 2)));
    put(store, BSM_WINNERS, measured(3, "gone", 1));
    static const char *const keys[] = {"key", "old", "idle"};
    for (int i = 0; i < BSM_COUNT(keys); i++) put_cubin(store, keys[i], "nvrtc");

    char *before = export_of(store);
    bsm_store_summary foretold, left;
    assert_ok(bsm_store_prune(store, &(bsm_prune_options){plain_key_today, .dry_run = true}, &foretold));
    assert_exports(store, before);
    free(before);

    assert_ok(bsm_store_prune(store, &(bsm_prune_options){.key_today = plain_key_today}, &left));
    assert_holds(store, BSM_WINNERS, "H100/1/current/1;H100/2/stale/1;");
    assert_holds(store, BSM_MEASUREMENTS, "H100/1/loser/2;H100/2/second/2;");
    assert_holds(store, BSM_FAILURES, "H100/1/wrong/0;");
    for (int i = 0; i < BSM_COUNT(keys); i++) assert_compiler(store, keys[i], i < 2 ? "nvrtc" : "");
    assert_true(foretold.measurements == 2 && foretold.cubins == 2);

    assert_ok(bsm_store_prune(store, &(bsm_prune_options){plain_key_today, .winners_only = true}, &left));
    assert_true(left.winners == 2 && left.measurements == 0 && left.failures == 0 && left.cubins == 2);
    bsm_store_close(store);
}

// ---- The first format. Whatever the schema becomes, these two files stay as they are.

static char *format_1_dump, *format_1_export;

static int read_fixtures(void **state) {
    (void)state;
    size_t length;
    return bsm_read_file("tests/unit/fixtures/format_1.sql", &format_1_dump, &length) ||
           bsm_read_file("tests/unit/fixtures/format_1.txt", &format_1_export, &length);
}

static int free_fixtures(void **state) {
    (void)state;
    free(format_1_dump);
    free(format_1_export);
    return 0;
}

TEST(a_cache_and_an_export_of_format_1_lose_nothing) {
    tamper(format_1_dump);
    bsm_store *store = open_store(CACHE, true), *imported = open_store("imported.db", true);
    assert_ok(import_into(imported, format_1_export, strlen(format_1_export)));
    char *text = export_of(imported);
    assert_exports(store, text);
    free(text);
    assert_holds(store, BSM_FAILURES, "NVIDIA H200 (132 SMs)/16/sm90_swap tile=16x128/0;");
    assert_compiler(store, "0123456789abcdef0123456789abcdef", "nvrtc 13.0");

    put(store, BSM_WINNERS, serving(measured(1, "new", 2))); // which migrates the file
    assert_holds(
        store, BSM_WINNERS,
        "H100/1/new/2;/4096/sm90_cooperative tile=128x160/0;NVIDIA H200 (132 SMs)/16/sm90_swap tile=16x64/10.5;");
    assert_holds(store, BSM_MEASUREMENTS, "NVIDIA H200 (132 SMs)/16/sm90_swap tile=16x64/10.5;");
    assert_holds(store, BSM_FAILURES, "NVIDIA H200 (132 SMs)/16/sm90_swap tile=16x128/0;");
    bsm_store_close(store);
    bsm_store_close(imported);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(four_shards_merge_alike_in_any_order_or_twice),
        STORE_TEST(the_faster_current_winner_stays_on_each_kind_of_card),
        STORE_TEST(a_kernel_that_failed_anywhere_cannot_win),
        STORE_TEST(only_a_failure_that_blames_the_kernel_bars_a_winner),
        STORE_TEST(times_of_two_methods_are_never_ranked_against_each_other),
        STORE_TEST(an_intact_cubin_beats_a_damaged_one_and_an_older_compiler_a_newer),
        STORE_TEST(a_damaged_source_undoes_the_whole_merge),
        STORE_TEST(any_text_and_any_time_survive_the_round_trip),
        STORE_TEST(an_export_may_be_edited_on_windows_and_joined_to_another),
        STORE_TEST(a_faulty_text_is_refused_whole_with_its_line),
        STORE_TEST(pruning_keeps_what_serving_and_retuning_need),
        STORE_TEST(a_cache_and_an_export_of_format_1_lose_nothing),
    };
    return cmocka_run_group_tests(tests, read_fixtures, free_fixtures);
}
