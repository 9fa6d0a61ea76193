#include "flags.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void bsm_flags_add(bsm_flags *flags, bsm_flag flag) {
    assert(flags->count < BSM_FLAGS_MAX);
    flags->flags[flags->count++] = flag;
}

void bsm_flags_heading(bsm_flags *flags, const char *heading) { bsm_flags_add(flags, (bsm_flag){.help = heading}); }

bsm_line bsm_flag_text(const char *name) {
    bsm_line text = {0};
    bsm_line_add(&text, "--%s", name);
    for (char *at = text.text; (at = strchr(at, '_')) != NULL;) *at = '-';
    return text;
}

static int find_flag(const bsm_flags *flags, const char *name) {
    const bsm_line wanted = bsm_flag_text(name);
    for (int i = 0; i < flags->count; i++)
        if (flags->flags[i].name && !strcmp(bsm_flag_text(flags->flags[i].name).text, wanted.text)) return i;
    return -1;
}

bool bsm_flag_given(const bsm_flags *flags, const char *name) {
    const int index = find_flag(flags, name);
    return index >= 0 && flags->given[index];
}

static bool looks_like_flag(const char *argument) { return !strncmp(argument, "--", 2); }

// Gives "--name" for "-x", and any other argument as it is.
static const char *spelled_out(const bsm_flags *flags, const char *argument, bsm_line *storage) {
    for (const bsm_flag *flag = flags->flags; flag < flags->flags + flags->count; flag++) {
        if (!flag->letter || argument[0] != '-' || argument[1] != flag->letter || argument[2]) continue;
        *storage = bsm_flag_text(flag->name);
        return storage->text;
    }
    return argument;
}

static bsm_status add_file(const bsm_flags *flags, const char *argument) {
    if (!flags->files || (argument[0] == '-' && argument[1]))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "unexpected argument '%s'", argument);
    return bsm_set_another(&(bsm_flag){.target = flags->files}, argument);
}

// Moves `next` past the flag and its value.
static bsm_status parse_flag(bsm_flags *flags, int count, char *const *arguments, int *next) {
    bsm_line long_form;
    const char *typed = arguments[(*next)++], *argument = spelled_out(flags, typed, &long_form);
    if (!looks_like_flag(argument)) return add_file(flags, typed);

    bsm_line name = {0};
    bsm_line_add(&name, "%.*s", (int)strcspn(argument + 2, "="), argument + 2);
    const int index = find_flag(flags, name.text);
    if (index < 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "unknown flag --%s", name.text);
    const bsm_flag *flag = &flags->flags[index];
    if (flags->given[index] && !flag->repeats) return BSM_FAIL(BSM_ERROR_ARGUMENT, "--%s is given twice", name.text);
    flags->given[index] = true;

    const char *value = flag->value ? "" : "1";
    const char *equals = strchr(typed, '=');
    if (equals)
        value = equals + 1;
    else if (flag->value && *next < count && !looks_like_flag(arguments[*next]))
        value = arguments[(*next)++];
    if (!*value) return BSM_FAIL(BSM_ERROR_ARGUMENT, "--%s needs a value", name.text);
    return flag->set(flag, value);
}

bsm_status bsm_flags_parse(bsm_flags *flags, int count, char *const *arguments) {
    for (int i = 0; i < count; i++)
        if (!strcmp(arguments[i], "--help") || !strcmp(arguments[i], "-h")) flags->wants_help = true;
    for (int next = 0; next < count && !flags->wants_help;) BSM_TRY(parse_flag(flags, count, arguments, &next));
    return BSM_OK;
}

static bsm_line usage_of(const bsm_flag *flag) {
    bsm_line usage = {0};
    if (flag->letter) bsm_line_add(&usage, "-%c, ", flag->letter);
    bsm_line_add(&usage, "%s", bsm_flag_text(flag->name).text);
    if (flag->value && !flag->choices) bsm_line_add(&usage, " %s", flag->value);
    char separator = ' ';
    for (int i = 0; flag->choices && i < flag->choice_count; i++) {
        if (!flag->choices[i]) continue;
        bsm_line_add(&usage, "%c%s", separator, flag->choices[i]);
        separator = '|';
    }
    return usage;
}

void bsm_flags_help(const bsm_flags *flags, FILE *out) {
    enum { USAGE_WIDTH = 26 };
    for (int i = 0; i < flags->count; i++) {
        const bsm_flag *flag = &flags->flags[i];
        if (!flag->name) {
            fprintf(out, "\n%s:\n", flag->help);
            continue;
        }
        const bsm_line usage = usage_of(flag);
        const bool fits = strlen(usage.text) <= USAGE_WIDTH;
        if (!fits) fprintf(out, "  %s\n", usage.text);
        fprintf(out, "  %-*s  %s\n", USAGE_WIDTH, fits ? usage.text : "", flag->help);
    }
}

bsm_status bsm_set_text(const bsm_flag *flag, const char *value) {
    *(const char **)flag->target = value;
    return BSM_OK;
}

bsm_status bsm_set_switch(const bsm_flag *flag, const char *value) {
    int64_t number;
    BSM_TRY(bsm_parse_integers(bsm_flag_text(flag->name).text, value, 1, 0, 1, &number));
    *(bool *)flag->target = number != 0;
    return BSM_OK;
}

bsm_status bsm_set_count(const bsm_flag *flag, const char *value) {
    int64_t number;
    BSM_TRY(bsm_parse_integers(bsm_flag_text(flag->name).text, value, 1, 0, SHRT_MAX, &number));
    *(int *)flag->target = (int)number;
    return BSM_OK;
}

bsm_status bsm_set_seconds(const bsm_flag *flag, const char *value) {
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    char *unit;
    double seconds = strtod(value, &unit);
    if (!strcmp(unit, "m") || !strcmp(unit, "min"))
        seconds *= MINUTE;
    else if (!strcmp(unit, "h"))
        seconds *= HOUR;
    else if (*unit && strcmp(unit, "s") != 0)
        seconds = NAN;
    if (isnan(seconds) || seconds <= 0 || seconds > DAY)
        return BSM_FAIL(BSM_ERROR_ARGUMENT,
                        "%s must be a time such as 90s, 5m or 2h, above 0 and at most 24h, not '%s'",
                        bsm_flag_text(flag->name).text, value);
    *(double *)flag->target = seconds;
    return BSM_OK;
}

bsm_status bsm_set_choice(const bsm_flag *flag, const char *value) {
    return bsm_parse_choice(bsm_flag_text(flag->name).text, value, flag->choices, flag->choice_count, flag->target);
}

bsm_status bsm_set_another(const bsm_flag *flag, const char *value) {
    bsm_flag_values *values = flag->target;
    struct bsm_flag_value *items = reallocarray(values->items, (size_t)values->count + 1, sizeof *items);
    if (!items) return BSM_OUT_OF_MEMORY();
    items[values->count++] = (struct bsm_flag_value){flag->name, value};
    values->items = items;
    return BSM_OK;
}

void bsm_add_format_flag(bsm_flags *flags, bsm_table_format *format) {
    bsm_flags_add(flags, (bsm_flag){.name = "format",
                                    .value = "FORMAT",
                                    .help = "how to print the listing (default: table)",
                                    .set = bsm_set_choice,
                                    .target = format,
                                    .choices = bsm_table_format_names,
                                    .choice_count = BSM_TABLE_FORMAT_COUNT});
}

void bsm_note(const char *format, ...) {
    char text[2 * BSM_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
}

int bsm_exit_status(bsm_status status) {
    if (status == BSM_OK) return 0;
    return status == BSM_ERROR_ARGUMENT ? 2 : 1;
}
