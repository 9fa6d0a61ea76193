// Shape lists as people and spreadsheets save them.
#include "shapes_file.h"

#include "base/numbers.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

typedef struct {
    bsm_status status;
    bsm_problem_list list;
    bsm_line ignored;
} reading;

static reading read_bytes(const char *bytes, size_t length) {
    const int file = memfd_create("shapes", 0);
    assert_int_equal(write(file, bytes, length), length);
    bsm_line path = {0};
    bsm_line_add(&path, "/dev/fd/%d", file);

    bsm_draft defaults = {0};
    assert_int_equal(bsm_draft_set(&defaults, "dtype", "fp8-block"), BSM_OK);
    reading result = {0};
    result.status = bsm_read_shapes_file(path.text, &defaults, &result.list, &result.ignored);
    close(file);
    return result;
}

static reading read_text(const char *text) { return read_bytes(text, strlen(text)); }

static void assert_problem(const bsm_problem *problem, const char *text) {
    bsm_problem expected;
    assert_int_equal(bsm_problem_parse(text, &expected), BSM_OK);
    const bsm_line got = bsm_problem_text(problem), wanted = bsm_problem_text(&expected);
    assert_string_equal(got.text, wanted.text);
}

static void assert_usual_two(reading result, const char *what) {
    if (result.status != BSM_OK) fail_msg("%s\n%s", what, bsm_last_error());
    if (result.list.count != 2) fail_msg("%s\ngave %d problems", what, result.list.count);
    assert_problem(&result.list.problems[0], "scaled_mm fp8-block 16x4096x7168");
    assert_problem(&result.list.problems[1], "scaled_mm fp8-block 1x576x128");
    bsm_problem_list_free(&result.list);
}

static void every_spelling_gives_the_same_problems(void **state) {
    (void)state;
    static const char *const files[] = {
        "m,n,k\n16,4096,7168\n1,576,128\n",
        "m,n,k\n16,4096,7168\n1,576,128",
        "K,M,N\n7168,16,4096\n128,1,576\n",
        "m;n;k\r\n16;4096;7168\r\n1;576;128\r\n",
        "m\tn\tk\r16\t4096\t7168\r1\t576\t128\r",
        "\xef\xbb\xbf\"m\",\"n\",\"k\"\n\"16\",\"4096\",\"7168\"\n\"1\",\"576\",\"128\"\n",
        " m , n , k \n 16 , \"4096\" , 7168\xc2\xa0\n1,576,128\n",
        "\nm,n,k,,\n,,,,\n16,4096,7168,,\n\n  \n1,576,128,,\n,,\n",
        "Shapes of 5\" wide, \"dense\" layers\nsep=;\n\nm;n;k\n16;4096;7168\n1;576;128\n",
        ",m,n,k\n0,16,4096,7168\n1,1,576,128\n",
        "layer,m,n,k\n\"q, \"\"fused\"\"\nwith kv\",16,4096,7168\n#2,1,576,128\n",
        "# m,n,k\n# a remark, with a comma\n16,4096,7168\n1,576,128\n",
        "m,n,k\n16,4096,7168\nm,n,k\n1,576,128\n16,4096,7168\n",
        "m,n,k\n16.0,\"4,096\",\"7,168.00\"\n'1,576,128\n",
        "m;n;k\n16,00;4.096;7 168\n1;576;128\n",
        "m,n,k\n1.6e+01,4.096000e+03,7.168E+03\n1.0e+00,576,128\n",
        "shape\n16x4096x7168\n1X576X128\n",
        "problem,m,n,k\nq,16,4096,7168\no,1e+00,576,128\nTotal,17,4672,7296\n",
        "m,n,k,layer\n16,4096,7168,q\n1,576,128,o\n17,4672,7296,Total\n",
        "m,n,k,shape\n16,4096,7168,16x4096x7168\n,,,1x576x128\n",
        "card,Problem\nH100,scaled_mm fp8-block 16x4096x7168\nH100,scaled_mm fp8-block 1x576x128 out=bf16\n",
    };
    for (int i = 0; i < BSM_COUNT(files); i++) assert_usual_two(read_text(files[i]), files[i]);
}

static void reads_utf16_of_either_byte_order(void **state) {
    (void)state;
    const char text[] = "m\tn\tk\r\n16\t4096\t7168\r\n1\t576\t128\r\n";
    for (int low = 0; low < 2; low++) {
        char bytes[2 * sizeof text] = {0};
        bytes[low] = '\xff';
        bytes[!low] = '\xfe';
        for (int i = 0; text[i]; i++) bytes[2 + 2 * i + low] = text[i];
        assert_usual_two(read_bytes(bytes, sizeof bytes), "UTF-16");
    }
}

static void cells_override_the_defaults(void **state) {
    (void)state;
    reading result = read_text("Layer,M,N,K,DType,Out,Constant B,dtpye\n"
                               "q,16,128,128,,FP32,TRUE,x\n"
                               "o,16,128,128,BF16,,no\n");
    assert_int_equal(result.status, BSM_OK);
    assert_int_equal(result.list.count, 2);
    assert_problem(&result.list.problems[0], "scaled_mm fp8-block 16x128x128 out=fp32 constant_b=1");
    assert_problem(&result.list.problems[1], "mm bf16 16x128x128");
    assert_string_equal(result.ignored.text, "Layer, dtpye");
    bsm_problem_list_free(&result.list);
}

static void assert_refused(reading result, const char *place, const char *cause) {
    assert_int_equal(result.status, BSM_ERROR_ARGUMENT);
    if (!strstr(bsm_last_error(), place) || !strstr(bsm_last_error(), cause))
        fail_msg("expected '%s' and '%s' in: %s", place, cause, bsm_last_error());
    bsm_problem_list_free(&result.list);
}

static void names_the_line_and_the_cause(void **state) {
    (void)state;
    static const struct {
        const char *text, *place, *cause;
    } cases[] = {
        {"", "/dev/fd/", "no header"},
        {"16,4096,7168\n", "/dev/fd/", "no header"},
        {"title\nm,n,k\n\n", ":2: ", "no rows"},
        {"m,n,k,M\n1,2,3,4\n", ":1: ", "two columns are named m"},
        {"m,n,k\r\n\r\n16,wide,128\r\n", ":3: ", "wide"},
        {"m,n,k\n16,128.5,128\n", ":2: ", "128.5"},
        {"m,n,k\n16,1.23E+05,128\n", ":2: ", "1.23e+05"},
        {"m,n,k\n16,1.285e+02,128\n", ":2: ", "1.285e+02"},
        {"m,n,k\n16,4e+03,128\n", ":2: ", "4e+03"},
        {"problem,m,n\nq,16,128\n", "/dev/fd/", "no header"},
        {"card,problem\nH100\n", ":2: ", "OP DTYPE MxNxK"},
        {"m,n,k\n-16,128,128\n", ":2: ", "-16"},
        {"m,n,k\n,128,128\n", ":2: ", "m is missing"},
        {"m,n,k\n16,128\n", ":2: ", "k is missing"},
        {"m,n,k\n16,4,096,128\n", ":2: ", "4 cells"},
        {"m;n;k\n16.000;128;128\n", ":2: ", "could be about 16, or 16000"},
        {"m,n,k\n170.667,128,128\n", ":2: ", "could be about 170, or 170667"},
        {"m;n;k\n170,667;128;128\n", ":2: ", "could be about 170, or 170667"},
        {"m,n,k,notes\n16,4,096,7168\n", ":2: ", "a comma has cut"},
        {"m,n,k,shape\n16,128,128,16x256x128\n", ":2: ", "shape and n disagree"},
        {"shape,m\n16x128x128,32\n", ":2: ", "shape and m disagree"},
        {"m,n,k,constant_b\n16,128,128,WAHR\n", ":2: ", "false, true"},
        {"m,n,k,note\n1,128,128,\"two\nlines\"\n2,128,128,\"open\n", ":4: ", "never closed"},
        {"m,n,k,dtype\n16,128,128,fp7\n", ":2: ", "fp7"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) assert_refused(read_text(cases[i].text), cases[i].place, cases[i].cause);

    const char workbook[] = "PK\x03\x04\x14\0\0\0";
    assert_refused(read_bytes(workbook, sizeof workbook), "/dev/fd/", "save a spreadsheet as CSV");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_gives_the_same_problems),
        cmocka_unit_test(reads_utf16_of_either_byte_order),
        cmocka_unit_test(cells_override_the_defaults),
        cmocka_unit_test(names_the_line_and_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
