// The three forms of a listing.
#include "table.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void assert_writes(const bsm_table *table, bsm_table_format format, const char *expected) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    assert_int_equal(bsm_table_write(table, format, out), BSM_OK);
    fclose(out);
    assert_string_equal(text, expected);
    free(text);
}

static bsm_table sample(void) {
    static const char *const columns[] = {"name", "time_us", "unused", "count", "note", NULL};
    bsm_table table = {.columns = columns};
    bsm_table_text(&table, "größer");
    bsm_table_number(&table, 1234.5678, 2);
    bsm_table_blank(&table);
    bsm_table_integer(&table, -3);
    bsm_table_text(&table, "");

    bsm_table_text(&table, "b");
    bsm_table_number(&table, NAN, 2);
    bsm_table_number(&table, INFINITY, 0);
    bsm_table_integer(&table, INT64_C(1) << 32);
    bsm_table_text(&table, "last");
    return table;
}

static void aligns_and_leaves_out_blank_columns(void **state) {
    (void)state;
    bsm_table table = sample();
    assert_writes(&table, BSM_AS_TABLE,
                  "name    time_us       count  note\n"
                  "größer  1234.57          -3\n"
                  "b                4294967296  last\n");
    bsm_table_free(&table);
}

static void csv_and_json_keep_every_column(void **state) {
    (void)state;
    bsm_table table = sample();
    table.grouped = true;
    assert_writes(&table, BSM_AS_CSV, "name,time_us,unused,count,note\ngrößer,1234.57,,-3,\nb,,,4294967296,last\n");
    assert_writes(
        &table, BSM_AS_JSON,
        "[\n"
        "  { \"name\": \"größer\", \"time_us\": 1234.57, \"unused\": null, \"count\": -3, \"note\": null },\n"
        "  { \"name\": \"b\", \"time_us\": null, \"unused\": null, \"count\": 4294967296, \"note\": \"last\" }\n"
        "]\n");
    bsm_table_free(&table);
}

static void groups_rows_under_their_first_column(void **state) {
    (void)state;
    static const char *const columns[] = {"problem", "rank", NULL};
    const char *const problems[] = {"one", "one", "two"};
    bsm_table table = {.columns = columns, .grouped = true};
    for (int i = 0; i < 3; i++) {
        bsm_table_text(&table, problems[i]);
        bsm_table_integer(&table, i);
    }
    assert_writes(&table, BSM_AS_TABLE, "one\n  rank\n     0\n     1\n\ntwo\n  rank\n     2\n");
    bsm_table_free(&table);
}

static void text_stays_text(void **state) {
    (void)state;
    static const char *const columns[] = {"t", NULL};
    static const struct {
        const char *text, *aligned, *csv, *json;
    } cases[] = {
        {"=1+1", "=1+1", "\"'=1+1\"", "=1+1"},
        {"-2", "-2", "\"'-2\"", "-2"},
        {"@x", "@x", "\"'@x\"", "@x"},
        {"a,\"b\"\\", "a,\"b\"\\", "\"a,\"\"b\"\"\\\"", "a,\\\"b\\\"\\\\"},
        {"a\nb", "a b", "\"a\nb\"", "a\\nb"},
        {"\x1b[2J", " [2J", "\x1b[2J", "\\u001b[2J"},
        {"x\xc2\x9by", "x y", "x\xc2\x9by", "x\xc2\x9by"},
        {"\xff \xc0\xaf \xed\xa0\x80 \xe2\x82", "? ?? ??? ??", "? ?? ??? ??", "? ?? ??? ??"},
        {"\xf4\x90\x80\x80", "????", "????", "????"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        bsm_table table = {.columns = columns};
        bsm_table_text(&table, cases[i].text);
        char expected[64];
        snprintf(expected, sizeof expected, "t\n%s\n", cases[i].aligned);
        assert_writes(&table, BSM_AS_TABLE, expected);
        snprintf(expected, sizeof expected, "t\n%s\n", cases[i].csv);
        assert_writes(&table, BSM_AS_CSV, expected);
        snprintf(expected, sizeof expected, "[\n  { \"t\": \"%s\" }\n]\n", cases[i].json);
        assert_writes(&table, BSM_AS_JSON, expected);
        bsm_table_free(&table);
    }
}

static void an_empty_listing_still_parses(void **state) {
    (void)state;
    static const char *const columns[] = {"a", "b", NULL};
    const bsm_table table = {.columns = columns};
    assert_writes(&table, BSM_AS_TABLE, "");
    assert_writes(&table, BSM_AS_CSV, "a,b\n");
    assert_writes(&table, BSM_AS_JSON, "[]\n");
}

static void refuses_a_short_row(void **state) {
    (void)state;
    bsm_table table = sample();
    bsm_table_integer(&table, 1);
    assert_int_equal(bsm_table_write(&table, BSM_AS_CSV, stdout), BSM_ERROR_ARGUMENT);
    bsm_table_free(&table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aligns_and_leaves_out_blank_columns),  cmocka_unit_test(csv_and_json_keep_every_column),
        cmocka_unit_test(groups_rows_under_their_first_column), cmocka_unit_test(text_stays_text),
        cmocka_unit_test(an_empty_listing_still_parses),        cmocka_unit_test(refuses_a_short_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
