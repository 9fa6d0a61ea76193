// Space and sweep scripts, and the sandbox around them.
#include "lua/script.h"

#include "base/numbers.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

// Longer than the 60 characters to which Lua cuts a chunk's name.
#define SCRIPT_NAME "a/folder/with/a/name/that/goes/on/for/a/good/while/longer/test.lua"
#define PROBLEM "scaled_mm fp8-block 1024x2112x7168 a_scales=column"

typedef struct {
    bsm_status status;
    bsm_space space;
    bsm_refusals refusals;
} search;

static bsm_problem problem;
static bsm_device device;

static int set_up(void **state) {
    (void)state;
    return bsm_problem_parse(PROBLEM, &problem) != BSM_OK || bsm_device_of_arch("sm_90a", &device) != BSM_OK;
}

static bsm_script script_of(const char *text) {
    return (bsm_script){SCRIPT_NAME, (char *)text, strlen(text), .seconds_max = 10, .megabytes_max = 64};
}

static search run_space(bsm_script script) {
    search result = {0};
    result.status = bsm_script_space(&script, &problem, &device, &result.space, &result.refusals);
    return result;
}

static bsm_space space_of(const char *text) {
    const search result = run_space(script_of(text));
    if (result.status != BSM_OK) fail_msg("%s", bsm_last_error());
    return result.space;
}

// For scripts that check themselves with assert.
static void assert_runs(const char *body) {
    char text[4096];
    snprintf(text, sizeof text, "%s\nreturn level(0)", body);
    bsm_space space = space_of(text);
    assert_true(space.count > 0);
    bsm_space_free(&space);
}

static void assert_message(const char *start, const char *cause) {
    const char *message = bsm_last_error();
    if (strncmp(message, start, strlen(start)) != 0 || !strstr(message, cause))
        fail_msg("expected '%s' and '%s' in: %s", start, cause, message);
}

static void assert_fails(bsm_script script, bsm_status status, const char *start, const char *cause) {
    search result = run_space(script);
    if (result.status != status) fail_msg("%s\ngave status %d: %s", script.text, result.status, bsm_last_error());
    assert_message(start, cause);
    bsm_space_free(&result.space);
}

static void assert_same_and_free(bsm_space a, bsm_space b) {
    assert_int_equal(a.count, b.count);
    for (int i = 0; i < a.count; i++) {
        const bsm_line first = bsm_config_text(&a.kernels[i].config), second = bsm_config_text(&b.kernels[i].config);
        assert_string_equal(first.text, second.text);
    }
    bsm_space_free(&a);
    bsm_space_free(&b);
}

// ---- Spaces

static void a_level_survives_the_trip_through_lua(void **state) {
    (void)state;
    bsm_level level;
    bsm_space direct = {0};
    assert_int_equal(bsm_level_parse("2222", &level), BSM_OK);
    assert_int_equal(bsm_space_of_level(&problem, &device, level, &direct), BSM_OK);
    assert_same_and_free(space_of("return level(2222)"), direct);
    assert_same_and_free(space_of("return level(0111)"), space_of("return level('0111')"));
}

static void every_way_to_write_a_config_gives_one_candidate(void **state) {
    (void)state;
    bsm_space space = space_of("return {'sm90_cooperative tile=128x160',"
                               "  {family = 'sm90_cooperative', tile = '128x160'},"
                               "  {{{family = 'sm90_cooperative', tile = {256 / 2, 160}}}, {}},"
                               "  (resolve('sm90_cooperative tile=128x160'))}");
    assert_int_equal(space.count, 1);
    const bsm_line text = bsm_config_text(&space.kernels[0].config);
    assert_non_null(strstr(text.text, "tile=128x160"));
    assert_non_null(strstr(text.text, "stages="));
    bsm_space_free(&space);
}

static void refused_configs_are_counted(void **state) {
    (void)state;
    search result = run_space(script_of("return product{family = 'sm90_cooperative', tile = {'128x128', '256x256'},"
                                        "               stages = {4, 5}}"));
    assert_int_equal(result.status, BSM_OK);
    assert_int_equal(result.space.count, 2);
    assert_int_equal(result.refusals.count, 2);
    assert_non_null(strstr(result.refusals.first, "tile=256x256 stages=4"));
    bsm_space_free(&result.space);

    assert_fails(script_of("return {'sm90_cooperative tile=256x256 stages=5'}"), BSM_ERROR_UNSUPPORTED,
                 SCRIPT_NAME ": every config is refused", "tile=256x256");
    assert_fails(script_of("return {}"), BSM_ERROR_UNSUPPORTED, SCRIPT_NAME ": ", "no configs");
}

static void scripts_see_the_problem_the_device_and_the_model(void **state) {
    (void)state;
    assert_runs("assert(problem.op == 'scaled_mm' and problem.dtype == 'fp8-block' and problem.out == 'bf16')\n"
                "assert(problem.m == 1024 and problem.n == 2112 and problem.k == 7168 and problem.sm_limit == 0)\n"
                "assert(problem.a_scales == 'column' and problem.constant_b == false)\n"
                "assert(device.arch == 'sm_90a' and device.sm_count == 132)\n"
                "local config = resolve{family = 'sm90_cooperative', tile = '128x160', pdl = 'off'}\n"
                "assert(config.tile[1] == 128 and config.tile[2] == 160 and config.stages > 1)\n"
                "assert(config.pdl == 'off' and resolve('sm90_pingpong tile=64x128').split == nil)\n"
                "local too_large = 'sm90_cooperative tile=256x256 stages=5'\n"
                "local none, reason = resolve(too_large)\n"
                "assert(none == nil and #reason > 0 and estimate(too_large) == math.huge)\n"
                "local all = level(0)\n"
                "assert(0 < estimate(all[1]) and estimate(all[1]) <= estimate(all[#all]))");
}

static void list_functions_do_what_the_manual_says(void **state) {
    (void)state;
    assert_runs("local function same(value, text) assert(tostring(value) == text, tostring(value)) end\n"
                "same(range(16, 50, 16), '{16, 32, 48}')\n"
                "same(range(2, 1), '{}')\n"
                "assert(#range(math.maxinteger - 1, math.maxinteger) == 2)\n"
                "same(product{{1, 2}, {3, 4}}, '{{1, 3}, {1, 4}, {2, 3}, {2, 4}}')\n"
                "same(product{b = {1, 2}, a = 'x'}, '{{a=\"x\", b=1}, {a=\"x\", b=2}}')\n"
                "same(product{a = {1}, b = {}}, '{}')\n"
                "local bases = {{a = 0, tile = {8, 64}}}\n"
                "local varied = product(bases, {a = {1, 2}})\n"
                "varied[1].tile[1] = 16\n"
                "same(varied, '{{a=1, tile={16, 64}}, {a=2, tile={8, 64}}}')\n"
                "same(bases, '{{a=0, tile={8, 64}}}')\n"
                "same(filter({1, {2, {3, 4}}}, function(x) return x % 2 == 0 end), '{2, 4}')");
}

static void errors_name_the_file_and_the_line(void **state) {
    (void)state;
    static const struct {
        const char *text, *place, *cause;
    } cases[] = {
        {"\nreturn {", ":2: ", "unexpected symbol"},
        {"\xef\xbb\xbf\r\n\r\nerror('mine')", ":3: ", "mine"},
        {"\nerror({code = 3})", ":2: ", "{code=3}"},
        {"\nreturn levle(0)", ":2: ", "unknown variable 'levle'"},
        {"\nreturn level(22222)", ":2: ", "22222"},
        {"\nreturn problem.M", ":2: ", "unknown problem field 'M'"},
        {"\nreturn device.sms", ":2: ", "unknown device field 'sms'"},
        {"return filter(level(0), function(c)\n return c.stagse > 2 end)", ":2: ", "stagse"},
        {"local c = level(0)[1]\nc.stagse = 2", ":2: ", "stagse"},
        {"\nreturn product(level(0), {stagse = {2}})", ":2: ", "stagse"},
        {"\nresolve{family = 'sm90_nope'}", ":2: ", "sm90_nope"},
        {"return {'sm90_cooperative', {family = 'sm90_cooperative', stagse = 3}}", ": ", "returned config 2"},
        {"return {'sm90_cooperative stagse=3'}", ": ", "stagse"},
        {"return {{family = 'sm90_cooperative', stages = 2.5}}", ": ", "2.5"},
        {"return {{family = 'sm90_cooperative', pdl = {'off', 'late'}}}", ": ", "use product"},
        {"return {{tile = '128x128'}}", ": ", "needs one family"},
        {"return {42}", ": ", "a table or a string"},
        {"return {'sm90_cooperative', nil, 'sm90_pingpong'}", ": ", "item 2 of a list is nil"},
        {"local loop = {} loop[1] = loop return loop", ": ", "nested"},
        {"level(0)", ": ", "must return one list"},
        {"return level(0), level(0)", ": ", "must return one list"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        bsm_line start = {0};
        bsm_line_add(&start, SCRIPT_NAME "%s", cases[i].place);
        assert_fails(script_of(cases[i].text), BSM_ERROR_ARGUMENT, start.text, cases[i].cause);
    }
}

// ---- The sandbox

static void only_the_listed_globals_exist(void **state) {
    (void)state;
    assert_runs("local names = {}\n"
                "for name in pairs(_ENV) do names[#names + 1] = name end\n"
                "names = table.concat(names, ' ')\n"
                "assert(names == 'assert device error estimate filter ipairs level math next pairs print problem '\n"
                "    .. 'product range resolve select string table tonumber tostring type', names)");
    assert_fails(script_of("\x1bLua"), BSM_ERROR_ARGUMENT, SCRIPT_NAME ": ", "binary chunk");
}

static void endless_scripts_are_stopped(void **state) {
    (void)state;
    static const char *const scripts[] = {
        "\nwhile true do end",
        "\nreturn ('a'):rep(200):find(('a-'):rep(20) .. 'b')",
        "\ntable.move({}, 1, 1 << 60, 2)",
    };
    for (int i = 0; i < BSM_COUNT(scripts); i++) {
        bsm_script script = script_of(scripts[i]);
        script.seconds_max = 0.2;
        assert_fails(script, BSM_ERROR_ARGUMENT, SCRIPT_NAME ":2: ", "stopped after 0.2 seconds");
    }
}

static void hungry_scripts_are_stopped(void **state) {
    (void)state;
    static const struct {
        const char *text, *cause;
    } cases[] = {
        {"\nreturn ('x'):rep(1 << 30)", "more than 64 MB"},
        {"local s = 'x'\nwhile true do s = s .. s end", "more than 64 MB"},
        {"local t = {}\nfor i = 1, 1e9 do t[i] = ('x'):rep(1000) .. i end", "more than 64 MB"},
        {"\nreturn range(1, 1e15)", "at most 100000"},
        {"\nreturn product{a = range(1, 1000), b = range(1, 1000)}", "at most 100000"},
        {"\nlocal function f() return filter({1}, f) end f()", "stack overflow"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++)
        assert_fails(script_of(cases[i].text), BSM_ERROR_ARGUMENT, SCRIPT_NAME ":2: ", cases[i].cause);
    assert_fails(script_of("local all = {} for i = 1, 100001 do all[i] = 'sm90_swap' end return all"),
                 BSM_ERROR_ARGUMENT, SCRIPT_NAME ": ", "at most 100000");
}

static void nothing_depends_on_addresses_or_the_clock(void **state) {
    (void)state;
    assert_runs("local t, keys = {zeta = 1, [2] = 1, alpha = 1, [true] = 1, gone = 1, [-1.5] = 1, mid = 1}, {}\n"
                "for key in pairs(t) do keys[#keys + 1] = tostring(key) t.gone = nil end\n"
                "assert(table.concat(keys, ' ') == 'true -1.5 2 alpha mid zeta')\n"
                "assert(next(t) == true and next(t, 2) == 'alpha' and next(t, 'zeta') == nil and next({}) == nil)\n"
                "assert(tostring(print) == 'function' and ('%s %d%%p'):format({1}, 2) == '{1} 2%p')\n"
                "local first = math.random(1 << 40)\n"
                "math.randomseed(0)\n"
                "assert(first == math.random(1 << 40))\n"
                "local items = {}\n"
                "for i = 1, 1001 do items[i] = {key = math.random(5), place = i} end\n"
                "table.sort(items, function(a, b) return a.key < b.key end)\n"
                "for i = 2, #items do\n"
                "    local a, b = items[i - 1], items[i]\n"
                "    assert(a.key < b.key or a.key == b.key and a.place < b.place)\n"
                "end");
    assert_fails(script_of("math.randomseed()"), BSM_ERROR_ARGUMENT, SCRIPT_NAME ":1: ", "randomseed");
    assert_fails(script_of("string.format('%10p', '')"), BSM_ERROR_ARGUMENT, SCRIPT_NAME ":1: ", "%p");
    assert_fails(script_of("pairs{[{}] = 1, [{}] = 2}"), BSM_ERROR_ARGUMENT, SCRIPT_NAME ":1: ", "no fixed order");
}

static void next_takes_linear_time_and_sees_each_change(void **state) {
    (void)state;
    assert_runs("local t, count, last = {}, 0, ''\n"
                "for i = 1, 50000 do t['k' .. i] = i end\n"
                "for key in next, t do assert(key > last) count, last, t[key] = count + 1, key, nil end\n"
                "assert(count == 50000 and next(t) == nil)\n"
                "t = {a = 1, b = 2, d = 4}\n"
                "assert(next(t, 'a') == 'b')\n" // a traversal that is abandoned
                "t.a, t.c = nil, 3\n"
                "local seen = {}\n"
                "for x in next, t do for y, value in next, t, x do seen[#seen + 1] = x .. y .. value end end\n"
                "assert(table.concat(seen, ' ') == 'bc3 bd4 cd4')\n"
                "assert(next{[false] = 1} == false and next({[false] = 1, [true] = 1}, false) == true)");
}

// ---- Sweeps

static void a_sweep_keeps_its_order_and_takes_defaults(void **state) {
    (void)state;
    static const char *const expected[] = {"scaled_mm fp8-block 16x896x128 out=fp32",
                                           "scaled_mm fp8-block 1x896x128 out=fp32",
                                           "scaled_mm fp8-block 2x128x256 out=fp16 constant_b=1", "mm bf16 8x8x8"};
    const bsm_script script = script_of("return {product({{n = 7168 / 8, k = 128}}, {m = {16, 1, 16}}),"
                                        "  {shape = {2, 128, 256}, out = 'fp16', constant_b = true}, 'mm bf16 8x8x8'}");
    bsm_draft defaults = {0};
    assert_int_equal(bsm_draft_set(&defaults, "dtype", "fp8-block"), BSM_OK);
    assert_int_equal(bsm_draft_set(&defaults, "out", "fp32"), BSM_OK);

    bsm_problem_list list = {0};
    assert_int_equal(bsm_script_sweep(&script, &defaults, &list), BSM_OK);
    assert_int_equal(list.count, BSM_COUNT(expected));
    for (int i = 0; i < list.count; i++) {
        bsm_problem parsed;
        assert_int_equal(bsm_problem_parse(expected[i], &parsed), BSM_OK);
        const bsm_line got = bsm_problem_text(&list.problems[i]), wanted = bsm_problem_text(&parsed);
        assert_string_equal(got.text, wanted.text);
    }
    bsm_problem_list_free(&list);
}

static void a_sweep_names_what_is_wrong(void **state) {
    (void)state;
    static const struct {
        const char *text, *cause;
    } cases[] = {
        {"return {}", "no problems"},
        {"return {{dtype = 'fp8-block', m = 1, n = 128}}", "k is missing"},
        {"return {{shape = '1x128x128'}}", "dtype is missing"},
        {"return {{dtype = 'fp8-block', shape = '1x128x128', outt = 'fp32'}}", "outt"},
        {"return {'scaled_mm fp8-block 1x128'}", "1x128"},
        {"return level(0)", "unknown variable 'level'"},
    };
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_script script = script_of(cases[i].text);
        bsm_problem_list list = {0};
        assert_int_equal(bsm_script_sweep(&script, NULL, &list), BSM_ERROR_ARGUMENT);
        assert_message(SCRIPT_NAME ":", cases[i].cause);
        bsm_problem_list_free(&list);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_level_survives_the_trip_through_lua),
        cmocka_unit_test(every_way_to_write_a_config_gives_one_candidate),
        cmocka_unit_test(refused_configs_are_counted),
        cmocka_unit_test(scripts_see_the_problem_the_device_and_the_model),
        cmocka_unit_test(list_functions_do_what_the_manual_says),
        cmocka_unit_test(errors_name_the_file_and_the_line),
        cmocka_unit_test(only_the_listed_globals_exist),
        cmocka_unit_test(endless_scripts_are_stopped),
        cmocka_unit_test(hungry_scripts_are_stopped),
        cmocka_unit_test(nothing_depends_on_addresses_or_the_clock),
        cmocka_unit_test(next_takes_linear_time_and_sees_each_change),
        cmocka_unit_test(a_sweep_keeps_its_order_and_takes_defaults),
        cmocka_unit_test(a_sweep_names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
