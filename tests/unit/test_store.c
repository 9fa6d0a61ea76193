// What goes into the store, and what comes out.
#include "store_fixture.h"

#include <math.h>
#include <time.h>

typedef struct {
    char text[512];
} listing;

static void list_result(void *context, const bsm_result *result) {
    listing *list = context;
    const size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s/%d/%s;", result->card, (int)result->m, result->config);
}

static void assert_lists(bsm_store *store, bsm_result_table table, bsm_result_filter filter, const char *expected) {
    listing list = {0};
    assert_ok(bsm_store_visit(store, table, filter, list_result, &list));
    assert_string_equal(list.text, expected);
}

static bsm_result on_card(bsm_result result, const char *card) {
    result.card = card;
    return result;
}

static bsm_result failed(int64_t m, const char *config) {
    bsm_result result = measured(m, config, 0);
    result.spread_us = 0;
    result.rounds = 0;
    result.stage = "check";
    result.reason = "D[3][5] is NaN";
    return result;
}

// ---- Results

static void compare_result(void *context, const bsm_result *got) {
    const bsm_result *expected = context;
    assert_string_equal(got->problem, expected->problem);
    assert_int_equal(got->m, expected->m);
    assert_string_equal(got->arch, expected->arch);
    assert_string_equal(got->card, expected->card);
    assert_string_equal(got->config, expected->config);
    assert_string_equal(got->cubin_key, expected->cubin_key);
    assert_true(got->time_us == expected->time_us && got->spread_us == expected->spread_us);
    assert_int_equal(got->rounds, expected->rounds);
    assert_string_equal(got->stage, expected->stage ? expected->stage : "");
    assert_string_equal(got->reason, expected->reason ? expected->reason : "");
    assert_in_range(got->recorded, time(NULL) - 600, time(NULL));
}

static void every_field_survives_reopening(void **state) {
    (void)state;
    bsm_result results[] = {
        [BSM_WINNERS] = measured(INT64_C(1) << 40, "best", 1.0 / 3),
        [BSM_MEASUREMENTS] = measured(0, "slower", 12.5),
        [BSM_FAILURES] = failed(16, "wrong"),
    };
    bsm_store *store = open_store(CACHE, true);
    for (bsm_result_table table = BSM_WINNERS; table <= BSM_FAILURES; table++) put(store, table, results[table]);
    bsm_store_close(store);

    store = open_store(CACHE, false);
    for (bsm_result_table table = BSM_WINNERS; table <= BSM_FAILURES; table++) {
        assert_int_equal(count_results(store, table, everything), 1);
        assert_ok(bsm_store_visit(store, table, everything, compare_result, &results[table]));
    }
    bsm_store_close(store);
}

static void each_card_and_m_has_one_winner(void **state) {
    (void)state;
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_WINNERS, measured(128, "big", 9));
    put(store, BSM_WINNERS, measured(16, "old", 3));
    put(store, BSM_WINNERS, measured(16, "new", 4));
    put(store, BSM_WINNERS, on_card(measured(16, "other", 2), "H200"));
    put(store, BSM_WINNERS, (bsm_result){.problem = "gemm", .m = 16, .arch = "sm_90a", .config = "guess"});
    assert_lists(store, BSM_WINNERS, everything, "/16/guess;H100/16/new;H100/128/big;H200/16/other;");

    const bsm_result dropped = measured(16, "whichever", 1);
    assert_ok(bsm_store_drop_winner(store, &dropped));
    assert_ok(bsm_store_drop_winner(store, &dropped));
    assert_lists(store, BSM_WINNERS, everything, "/16/guess;H100/128/big;H200/16/other;");
    bsm_store_close(store);
}

static void filters_select_and_the_fastest_comes_first(void **state) {
    (void)state;
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_MEASUREMENTS, measured(16, "a", 9));
    put(store, BSM_MEASUREMENTS, measured(16, "b", 3));
    put(store, BSM_MEASUREMENTS, measured(0, "c", 5));
    put(store, BSM_MEASUREMENTS, on_card(measured(16, "d", 1), "H200"));

    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){"gemm", 16, "sm_90a", "H100"}, "H100/16/b;H100/16/a;");
    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){.m = 0}, "H100/0/c;");
    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){.m = -1, .card = "H200"}, "H200/16/d;");
    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){.m = -1, .card = ""}, "");
    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){.m = -1, .arch = "sm_100a"}, "");
    assert_lists(store, BSM_MEASUREMENTS, (bsm_result_filter){.m = -1, .problem = "gem%"}, "");
    bsm_store_close(store);
}

static void a_config_is_either_measured_or_failed(void **state) {
    (void)state;
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_MEASUREMENTS, measured(16, "a", 3));
    put(store, BSM_MEASUREMENTS, measured(16, "b", 4));
    put(store, BSM_MEASUREMENTS, on_card(measured(16, "a", 2), "H200"));
    put(store, BSM_FAILURES, failed(16, "a"));
    assert_lists(store, BSM_MEASUREMENTS, everything, "H100/16/b;H200/16/a;");

    put(store, BSM_FAILURES, on_card(failed(16, "a"), ""));
    put(store, BSM_FAILURES, failed(32, "a"));
    put(store, BSM_MEASUREMENTS, measured(16, "a", 3));
    assert_lists(store, BSM_FAILURES, everything, "H100/32/a;");
    bsm_store_close(store);
}

static void impossible_results_are_refused(void **state) {
    (void)state;
    bsm_store *store = open_store(CACHE, true);
    const double times[] = {0, -1, NAN, INFINITY};
    for (size_t i = 0; i < sizeof times / sizeof times[0]; i++) {
        const bsm_result result = measured(16, "a", times[i]);
        assert_refused(bsm_store_put(store, BSM_MEASUREMENTS, &result), "time is not positive and finite");
        assert_refused(bsm_store_put(store, BSM_WINNERS, &result), "time is not positive and finite");
    }
    const bsm_result estimate = on_card(measured(16, "a", 3), "");
    assert_refused(bsm_store_put(store, BSM_WINNERS, &estimate), "from no card");
    const bsm_result nameless = measured(16, NULL, 3);
    assert_refused(bsm_store_put(store, BSM_WINNERS, &nameless), "names no config");
    assert_int_equal(count_results(store, BSM_WINNERS, everything), 0);

    put(store, BSM_WINNERS, measured(16, "a", 3));
    tamper("UPDATE winners SET time_us = -3");
    assert_refused(count_results(store, BSM_WINNERS, everything) >= 0, "is damaged");
    bsm_store_close(store);
}

static void text_that_looks_like_sql_stays_text(void **state) {
    (void)state;
    const char *text = "x'); DROP TABLE failures; -- \"?1\" %s \xc3\xa9\n";
    bsm_result result = {.problem = text, .arch = text, .card = text, .config = text, .cubin_key = text};
    result.stage = result.reason = text;
    bsm_store *store = open_store(CACHE, true);
    put(store, BSM_FAILURES, result);

    const bsm_result_filter same = {text, 0, text, text};
    assert_int_equal(count_results(store, BSM_FAILURES, same), 1);
    assert_ok(bsm_store_visit(store, BSM_FAILURES, same, compare_result, &result));
    assert_int_equal(count_results(store, BSM_FAILURES, (bsm_result_filter){.problem = "' OR '1'='1", .m = -1}), 0);
    bsm_store_close(store);
}

static void a_transaction_is_all_or_nothing(void **state) {
    (void)state;
    bsm_store *writer = open_store(CACHE, true), *reader = open_store(CACHE, false);
    assert_ok(bsm_store_begin(writer));
    put(writer, BSM_WINNERS, measured(1, "kept", 3));
    assert_int_equal(count_results(reader, BSM_WINNERS, everything), 0);
    assert_ok(bsm_store_commit(writer));

    assert_ok(bsm_store_begin(writer));
    put(writer, BSM_WINNERS, measured(2, "lost", 3));
    const bsm_result impossible = measured(3, "impossible", -1);
    assert_false(bsm_store_put(writer, BSM_WINNERS, &impossible));
    assert_refused(bsm_store_commit(writer), "no transaction");

    assert_ok(bsm_store_begin(writer));
    put(writer, BSM_WINNERS, measured(4, "never committed", 3));
    bsm_store_close(writer);
    assert_lists(reader, BSM_WINNERS, everything, "H100/1/kept;");
    assert_refused(bsm_store_begin(reader), "opened read-only");
    bsm_store_close(reader);
}

// ---- Cubins

static bsm_cubin sample_cubin(void) {
    static uint32_t image[25000];
    for (uint32_t i = 0; i < sizeof image / sizeof image[0]; i++) image[i] = i * i % 251;
    return (bsm_cubin){bsm_cubin_key_of("source", "options", "sm_90a"), "nvrtc 13.0", image, sizeof image};
}

static bool has_cubin(bsm_store *store, const char *key) {
    bsm_cubin cubin;
    assert_ok(bsm_store_get_cubin(store, key, &cubin));
    const bool found = cubin.image != NULL;
    free(cubin.image);
    return found;
}

static void a_key_depends_on_each_part(void **state) {
    (void)state;
    const bsm_cubin_key key = bsm_cubin_key_of("ab", "c", "d");
    // Shipped caches depend on this value.
    assert_string_equal(key.text, "893b753fc753f8190b4653e700c7a53f");
    assert_string_not_equal(key.text, bsm_cubin_key_of("a", "bc", "d").text);
    assert_string_not_equal(key.text, bsm_cubin_key_of("ab", "x", "d").text);
    assert_string_not_equal(key.text, bsm_cubin_key_of("ab", "c", "x").text);
}

static void a_cubin_comes_back_whole_from_less_space(void **state) {
    (void)state;
    const bsm_cubin stored = sample_cubin();
    bsm_store *store = open_store(CACHE, true);
    assert_false(has_cubin(store, stored.key.text));
    assert_ok(bsm_store_put_cubin(store, &stored));

    bsm_cubin found;
    assert_ok(bsm_store_get_cubin(store, stored.key.text, &found));
    assert_string_equal(found.key.text, stored.key.text);
    assert_string_equal(found.compiler, stored.compiler);
    assert_int_equal(found.bytes, stored.bytes);
    assert_memory_equal(found.image, stored.image, stored.bytes);
    free(found.image);

    bsm_store_summary summary;
    assert_ok(bsm_store_summarize(store, &summary));
    assert_in_range(summary.file_bytes, 1, stored.bytes / 2);
    bsm_store_close(store);
}

static void a_damaged_cubin_is_withheld_until_replaced(void **state) {
    (void)state;
    static const char *const damages[] = {
        "UPDATE cubins SET checksum = checksum / 2",
        "UPDATE cubins SET bytes = bytes - 1",
        "UPDATE cubins SET bytes = bytes + 1",
        "UPDATE cubins SET bytes = -1",
        "UPDATE cubins SET bytes = 1 << 50",
        "UPDATE cubins SET zstd_image = substr(zstd_image, 1, 100)",
        "UPDATE cubins SET zstd_image = CAST(substr(zstd_image, 1, 99) || x'55aa' || substr(zstd_image, 102) AS BLOB)",
        "UPDATE cubins SET zstd_image = x''",
        "UPDATE cubins SET zstd_image = zeroblob(40 << 20)",
        "UPDATE cubins SET key = 'another key'",
    };
    const bsm_cubin cubin = sample_cubin();
    bsm_store *store = open_store(CACHE, true);
    for (size_t i = 0; i < sizeof damages / sizeof damages[0]; i++) {
        assert_ok(bsm_store_put_cubin(store, &cubin));
        assert_true(has_cubin(store, cubin.key.text));
        tamper(damages[i]);
        if (has_cubin(store, cubin.key.text) || has_cubin(store, "another key")) fail_msg("missed: %s", damages[i]);
    }
    bsm_store_close(store);
}

static void empty_and_huge_cubins_are_refused(void **state) {
    (void)state;
    bsm_cubin cubin = sample_cubin();
    bsm_store *store = open_store(CACHE, true);
    cubin.bytes = 0;
    assert_refused(bsm_store_put_cubin(store, &cubin), "empty");
    cubin.bytes = (size_t)1 << 30;
    assert_refused(bsm_store_put_cubin(store, &cubin), "too large");
    bsm_store_close(store);
}

// ---- The whole

static void the_summary_counts_each_table(void **state) {
    (void)state;
    bsm_store *store = open_store(CACHE, true);
    for (int m = 0; m < 2; m++) put(store, BSM_WINNERS, measured(m, "a", 1));
    for (int m = 0; m < 3; m++) put(store, BSM_MEASUREMENTS, measured(m, "a", 1));
    for (int m = 0; m < 4; m++) put(store, BSM_FAILURES, failed(m, "b"));
    const bsm_cubin cubin = sample_cubin();
    assert_ok(bsm_store_put_cubin(store, &cubin));

    bsm_store_summary summary;
    struct stat file;
    assert_ok(bsm_store_summarize(store, &summary));
    assert_int_equal(stat(CACHE, &file), 0);
    assert_int_equal(summary.format_version, 2);
    assert_int_equal(summary.winners, 2);
    assert_int_equal(summary.measurements, 3);
    assert_int_equal(summary.failures, 4);
    assert_int_equal(summary.cubins, 1);
    assert_int_equal(summary.file_bytes, file.st_size);
    bsm_store_close(store);
}

static long bytes_read_so_far(void) {
    char line[64] = "";
    FILE *counters = fopen("/proc/self/io", "r");
    if (!counters) return -1;
    const bool known = fgets(line, sizeof line, counters) && strncmp(line, "rchar:", 6) == 0;
    fclose(counters);
    return known ? strtol(line + 6, NULL, 10) : -1;
}

static void a_look_up_reads_a_few_pages_of_a_large_file(void **state) {
    (void)state;
    if (bytes_read_so_far() < 0) skip();
    bsm_store_close(open_store(CACHE, true));
    tamper("WITH RECURSIVE numbers(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM numbers WHERE i < 99999)"
           " INSERT INTO winners SELECT 'gemm' || (i / 10), 'sm_90a', 'H100', i, 'config', i, 1, 0, 1, 0,"
           " 'serving' FROM numbers;"
           "INSERT INTO cubins SELECT cubin_key, 'nvrtc', 0, 1, 0, x'00' FROM winners");

    const long before = bytes_read_so_far();
    bsm_store *store = open_store(CACHE, false);
    assert_int_equal(count_results(store, BSM_WINNERS, (bsm_result_filter){"gemm5000", -1, "sm_90a", NULL}), 10);
    assert_false(has_cubin(store, "50000"));
    bsm_store_close(store);
    assert_in_range(bytes_read_so_far() - before, 0, 64 << 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_field_survives_reopening),
        STORE_TEST(each_card_and_m_has_one_winner),
        STORE_TEST(filters_select_and_the_fastest_comes_first),
        STORE_TEST(a_config_is_either_measured_or_failed),
        STORE_TEST(impossible_results_are_refused),
        STORE_TEST(text_that_looks_like_sql_stays_text),
        STORE_TEST(a_transaction_is_all_or_nothing),
        STORE_TEST(a_key_depends_on_each_part),
        STORE_TEST(a_cubin_comes_back_whole_from_less_space),
        STORE_TEST(a_damaged_cubin_is_withheld_until_replaced),
        STORE_TEST(empty_and_huge_cubins_are_refused),
        STORE_TEST(the_summary_counts_each_table),
        STORE_TEST(a_look_up_reads_a_few_pages_of_a_large_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
