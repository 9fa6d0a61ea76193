#include "flags.h"

#include "base/numbers.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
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
    bsm_line text = bsm_line_of("--%s", name);
    for (char *at = text.text; (at = strchr(at, '_')) != NULL;) *at = '-';
    return text;
}

bool bsm_flag_given(const bsm_flags *flags, const char *name) {
    for (int i = 0; i < flags->count; i++)
        if (flags->given[i] && !strcmp(bsm_flag_text(flags->flags[i].name).text, bsm_flag_text(name).text)) return true;
    return false;
}

// ---- Parsing

// What getopt_long returns, besides a letter: a file, or FIRST_FLAG plus the flag's index.
enum { FILE_ARGUMENT = 1, FIRST_FLAG = 256 };

typedef struct {
    struct option options[2 * BSM_FLAGS_MAX + 1]; // each flag with underscores, and with dashes
    bsm_line dashed[BSM_FLAGS_MAX];
    bsm_line letters;
} getopt_table;

static void fill_getopt_table(const bsm_flags *flags, getopt_table *table) {
    *table = (getopt_table){.letters = {"-:"}}; // files come in order, and getopt_long prints nothing
    struct option *option = table->options;
    for (int i = 0; i < flags->count; i++) {
        const bsm_flag *flag = &flags->flags[i];
        if (!flag->name) continue;
        const int takes = flag->value ? required_argument : optional_argument; // a switch takes =0 and =1
        const int code = flag->letter ? flag->letter : FIRST_FLAG + i;
        table->dashed[i] = bsm_flag_text(flag->name);
        *option++ = (struct option){flag->name, takes, .val = code};
        *option++ = (struct option){table->dashed[i].text + 2, takes, .val = code};
        if (flag->letter) bsm_line_add(&table->letters, "%c%s", flag->letter, flag->value ? ":" : "");
    }
}

static bsm_status add_file(const bsm_flags *flags, const char *argument) {
    if (!flags->files) return BSM_FAIL(BSM_ERROR_ARGUMENT, "unexpected argument '%s'", argument);
    return bsm_set_another(&(bsm_flag){.target = flags->files}, argument);
}

// `typed` is the argument for which getopt_long has just returned `code`.
static bsm_status set_flag(bsm_flags *flags, int code, const char *typed) {
    const int wanted = code == ':' ? optopt : code, length = (int)strcspn(typed, "=");
    int i = 0;
    while (i < flags->count && wanted != FIRST_FLAG + i && wanted != flags->flags[i].letter) i++;
    const bsm_flag *flag = &flags->flags[i];

    // An abbreviation is refused, since the next flag to be added could make it ambiguous.
    if (i == flags->count || length != (typed[1] == '-' ? 2 + (int)strlen(flag->name) : 2))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "unknown flag %.*s", length, typed);
    if (flags->given[i] && !flag->repeats) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%.*s is given twice", length, typed);
    flags->given[i] = true;

    const char *value = optarg ? optarg : flag->value ? "" : "1";
    const bool took_next_flag = !typed[length] && !strncmp(value, "--", 2);
    if (!*value || took_next_flag) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%.*s needs a value", length, typed);
    return flag->set(flag, value);
}

bsm_status bsm_flags_parse(bsm_flags *flags, int count, char *const *arguments) {
    for (int i = 0; i < count; i++) flags->wants_help |= !strcmp(arguments[i], "--help") || !strcmp(arguments[i], "-h");

    getopt_table table;
    fill_getopt_table(flags, &table);
    char *const *argv = arguments - 1;
    optind = 0; // makes getopt_long start afresh
    for (int at = 1, code; (code = getopt_long(count + 1, argv, table.letters.text, table.options, NULL)) != -1;
         at = optind) {
        const bsm_status status = code == FILE_ARGUMENT ? add_file(flags, optarg) : set_flag(flags, code, argv[at]);
        if (!flags->wants_help) BSM_TRY(status);
    }
    for (; optind <= count && !flags->wants_help; optind++) BSM_TRY(add_file(flags, argv[optind])); // those after --
    return BSM_OK;
}

// ---- Help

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

static void print_flag(const bsm_flag *flag, FILE *out) {
    enum { USAGE_WIDTH = 26 };
    const bsm_line usage = usage_of(flag);
    const bool fits = strlen(usage.text) <= USAGE_WIDTH;
    if (!fits) fprintf(out, "  %s\n", usage.text);
    fprintf(out, "  %-*s  %s\n", USAGE_WIDTH, fits ? usage.text : "", flag->help);
}

void bsm_flags_help(const bsm_flags *flags, FILE *out) {
    enum { FEW_FLAGS = 12 }; // a longer list starts with the common ones
    static const char *const common[] = {"model",  "tp",    "shape", "dtype",  "level",
                                         "budget", "cache", "arch",  "output", "format"};
    bool is_shown[BSM_FLAGS_MAX] = {0};
    if (flags->count > FEW_FLAGS) fputs("\nCommon flags:\n", out);
    for (int name = 0; name < BSM_COUNT(common) && flags->count > FEW_FLAGS; name++) {
        for (int i = 0; i < flags->count; i++) {
            if (!flags->flags[i].name || strcmp(flags->flags[i].name, common[name]) != 0) continue;
            print_flag(&flags->flags[i], out);
            is_shown[i] = true;
        }
    }
    const char *heading = NULL; // that waits for a flag to stand over
    for (int i = 0; i < flags->count; i++) {
        if (!flags->flags[i].name) heading = flags->flags[i].help;
        if (!flags->flags[i].name || is_shown[i]) continue;
        if (heading) fprintf(out, "\n%s:\n", heading);
        heading = NULL;
        print_flag(&flags->flags[i], out);
    }
}

// ---- Setters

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
