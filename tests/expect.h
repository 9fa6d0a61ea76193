// cmocka, with assertions on statuses and short ways to spell problems and kernels.
#ifndef BSM_TESTS_EXPECT_H
#define BSM_TESTS_EXPECT_H

#include "base/numbers.h"
#include "search/space.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// fail_msg never returns, which the compiler is not told.
#define give_up(...)                                                                                                   \
    do {                                                                                                               \
        fail_msg(__VA_ARGS__);                                                                                         \
        abort();                                                                                                       \
    } while (0)

#define expect_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != BSM_OK) give_up("%s: %s", #call, bsm_last_error());                                              \
    } while (0)

#define expect_in(text, part)                                                                                          \
    do {                                                                                                               \
        if (!strstr(text, part)) give_up("\"%s\" does not say \"%s\"", text, part);                                    \
    } while (0)

#define expect_error(call, status, cause)                                                                              \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        expect_in(bsm_last_error(), cause);                                                                            \
    } while (0)

#define TEST(name) static void name(void **state __attribute__((unused)))

__attribute__((format(printf, 1, 2))) static inline bsm_problem problem_of(const char *format, ...) {
    char text[BSM_LINE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    bsm_problem problem;
    expect_ok(bsm_problem_parse(text, &problem));
    return problem;
}

static inline bsm_device h100(void) {
    bsm_device device;
    expect_ok(bsm_device_of_arch("sm_90a", &device));
    return device;
}

static inline bsm_status try_resolve(const bsm_problem *problem, const bsm_device *device, const char *text,
                                     bsm_kernel *kernel) {
    bsm_config config;
    BSM_TRY(bsm_config_parse(text, &config));
    return bsm_resolve(problem, device, &config, kernel);
}

static inline bsm_kernel kernel_of(const bsm_problem *problem, const bsm_device *device, const char *config) {
    bsm_kernel kernel;
    expect_ok(try_resolve(problem, device, config, &kernel));
    return kernel;
}

static inline bsm_space space_of(const bsm_problem *problem, const bsm_device *device, const char *level_text) {
    bsm_level level;
    bsm_space space = {0};
    expect_ok(bsm_level_parse(level_text, &level));
    expect_ok(bsm_space_of_level(problem, device, level, &space));
    return space;
}

// For planting a fault in a source. The caller frees the result.
static inline char *with_replacement(const char *source, const char *honest, const char *planted) {
    const char *at = strstr(source, honest);
    if (!at) give_up("the templates no longer say \"%s\"", honest);
    bsm_buffer changed = {0};
    bsm_buffer_add(&changed, "%.*s%s%s", (int)(at - source), source, planted, at + strlen(honest));
    return changed.text;
}

#endif
