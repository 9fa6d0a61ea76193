// A cache's results as text: one line for each, with tabs between its fields. docs/cache.md describes the form.
#include "results.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define TITLE "blocksmith cache export "
static const char *const TITLES[] = {TITLE "1", TITLE "2"};
static const char LAST_LINE[] = "end";
static const char SPECIAL[] = "\\\t\n\r", ESCAPED[] = "\\tnr";

enum { LINE_BYTES_MAX = 16 << 10 };

typedef struct {
    const char *name;
    enum { TEXT, INT64, INT, REAL, METHOD } type;
    size_t offset;
    bool is_added; // by format 2. A line may end before it, which leaves it zero.
} field;

#define FIELD(name, type)                                                                                              \
    { #name, type, offsetof(bsm_result, name), false }
#define ADDED_FIELD(name, member, type)                                                                                \
    { #name, type, offsetof(bsm_result, member), true }
#define PLACE_AND_CONFIG                                                                                               \
    FIELD(problem, TEXT), FIELD(m, INT64), FIELD(arch, TEXT), FIELD(card, TEXT), FIELD(config, TEXT)

// A line ends in a field that is never empty, so an editor that trims lines does no harm.
static const field timed_fields[] = {PLACE_AND_CONFIG,
                                     FIELD(time_us, REAL),
                                     FIELD(spread_us, REAL),
                                     FIELD(rounds, INT),
                                     FIELD(cubin_key, TEXT),
                                     FIELD(recorded, INT64),
                                     ADDED_FIELD(timing, method, METHOD),
                                     {0}};
static const field failed_fields[] = {PLACE_AND_CONFIG,
                                      FIELD(stage, TEXT),
                                      FIELD(reason, TEXT),
                                      FIELD(cubin_key, TEXT),
                                      FIELD(recorded, INT64),
                                      ADDED_FIELD(toolchain, toolchain, TEXT),
                                      ADDED_FIELD(repeats, repeats, INT),
                                      {0}};

static const field *fields_of(bsm_result_table table) { return table == BSM_FAILURES ? failed_fields : timed_fields; }

// ---- Writing

static void write_escaped(const char *value, FILE *text) {
    for (; *value; value++) {
        const char *special = strchr(SPECIAL, *value);
        if (special) fputc('\\', text);
        fputc(special ? ESCAPED[special - SPECIAL] : *value, text);
    }
}

// Writes 15 digits where they read back as the same number, and else 17.
static void write_real(double value, FILE *text) {
    char brief[32];
    snprintf(brief, sizeof brief, "%.15g", value);
    fprintf(text, "%.*g", strtod(brief, NULL) == value ? 15 : 17, value);
}

typedef struct {
    bsm_result_table table;
    FILE *text;
    bool needs_format_2;
} writer;

static bool is_written(const writer *w, const field *f) { return f->name && (w->needs_format_2 || !f->is_added); }

static void write_result(void *context, const bsm_result *result) {
    const writer *w = context;
    fputs(bsm_result_noun(w->table), w->text);
    for (const field *f = fields_of(w->table); is_written(w, f); f++) {
        const void *value = (const char *)result + f->offset;
        fputc('\t', w->text);
        if (f->type == TEXT) write_escaped(*(const char *const *)value, w->text);
        if (f->type == INT64) fprintf(w->text, "%" PRId64, *(const int64_t *)value);
        if (f->type == INT) fprintf(w->text, "%d", *(const int *)value);
        if (f->type == REAL) write_real(*(const double *)value, w->text);
        if (f->type == METHOD) fputs(bsm_method_names[*(const bsm_method *)value], w->text);
    }
    fputc('\n', w->text);
}

// Results that format 1 can express are written in it, so that earlier releases can import them.
static bool choose_format(bsm_store *store, writer *w) {
    static const char query[] = "SELECT EXISTS (SELECT 1 FROM winners WHERE timing <> 'back-to-back')"
                                " OR EXISTS (SELECT 1 FROM measurements WHERE timing <> 'back-to-back')"
                                " OR EXISTS (SELECT 1 FROM failures WHERE toolchain <> '' OR repeats <> 0)";
    bool has_methods;
    int64_t uses_them = 0;
    if (!bsm_schema_has_methods(store, &has_methods) || (has_methods && !bsm_sql_count(store, query, &uses_them)))
        return false;
    w->needs_format_2 = uses_them;
    return true;
}

bool bsm_store_export(bsm_store *store, FILE *text) {
    writer w = {.text = text};
    if (!bsm_store_begin_reading(store)) return false;
    if (!choose_format(store, &w)) return bsm_sql_abandon(store);
    fprintf(text, "%s\n", TITLES[w.needs_format_2]);
    for (w.table = BSM_WINNERS; w.table <= BSM_FAILURES; w.table++) {
        fprintf(text, "# %s", bsm_result_noun(w.table));
        for (const field *f = fields_of(w.table); is_written(&w, f); f++) fprintf(text, "\t%s", f->name);
        fputc('\n', text);
        if (!bsm_store_visit(store, w.table, (bsm_result_filter){.m = -1}, write_result, &w))
            return bsm_sql_abandon(store);
    }
    fprintf(text, "%s\n", LAST_LINE);
    return bsm_store_commit(store);
}

// ---- Reading

typedef struct {
    FILE *text;
    const char *name;
    int64_t line_number;
    char line[LINE_BYTES_MAX + 1];
} reader;

#define REFUSE(r, format, ...)                                                                                         \
    bsm_store_fail((r)->name, "cannot be imported: line %" PRId64 ": " format, (r)->line_number, ##__VA_ARGS__)

// At the end of the text, the line is empty.
static bool read_line(reader *r) {
    size_t length = 0;
    r->line_number++;
    for (int c; (c = getc_unlocked(r->text)) != EOF && c != '\n';) {
        if (c == '\0') return REFUSE(r, "this is not UTF-8 text; for a cache file, use 'cache merge'");
        if (length == LINE_BYTES_MAX) return REFUSE(r, "it is longer than %d bytes", LINE_BYTES_MAX);
        r->line[length++] = (char)c;
    }
    while (length > 0 && strchr(" \t\r", r->line[length - 1])) length--;
    r->line[length] = '\0';
    return !ferror(r->text) || bsm_store_fail(r->name, "cannot be read: %s", strerror(errno));
}

static bool unescape(char *cell) {
    char *out = cell;
    for (; *cell; cell++) {
        const char *escaped = *cell == '\\' && cell[1] ? strchr(ESCAPED, cell[1]) : NULL;
        if (*cell == '\\' && !escaped) return false;
        cell += escaped != NULL;
        *out++ = escaped ? SPECIAL[escaped - ESCAPED] : *cell;
    }
    *out = '\0';
    return true;
}

static bool read_field(const reader *r, const field *f, char *cell, bsm_result *result) {
    void *value = (char *)result + f->offset;
    if (f->type == TEXT) {
        *(const char **)value = cell;
        return unescape(cell) || REFUSE(r, "its %s has a backslash that is none of \\\\, \\t, \\n and \\r", f->name);
    }
    if (f->type == METHOD) {
        *(bsm_method *)value = bsm_method_named(cell);
        return true;
    }

    char *end = NULL;
    errno = 0;
    if (f->type == REAL) {
        *(double *)value = strtod(cell, &end);
    } else {
        const int64_t number = strtoll(cell, &end, 10);
        if (number < 0 || (f->type == INT && number > INT_MAX)) errno = ERANGE;
        if (f->type == INT) *(int *)value = (int)number;
        if (f->type == INT64) *(int64_t *)value = number;
    }
    if (end == cell || *end)
        return REFUSE(r, "its %s, '%.64s', is not a %s", f->name, cell, f->type == REAL ? "number" : "whole number");
    return !errno || REFUSE(r, "its %s, '%.64s', is out of range", f->name, cell);
}

static bool merge_line(bsm_store *store, reader *r) {
    char *rest = r->line;
    const char *noun = strsep(&rest, "\t");
    bsm_result_table table = BSM_WINNERS;
    while (table <= BSM_FAILURES && strcmp(noun, bsm_result_noun(table)) != 0) table++;
    if (table > BSM_FAILURES)
        return REFUSE(r, "it starts with '%.32s', not with winner, measurement or failure and a tab", noun);

    bsm_result result = {0};
    for (const field *f = fields_of(table); f->name && (rest || !f->is_added); f++) {
        if (!rest) return REFUSE(r, "it ends before its %s", f->name);
        if (!read_field(r, f, strsep(&rest, "\t"), &result)) return false;
    }
    const char *flaw = rest ? "it has too many fields" : bsm_result_flaw(table, &result);
    if (flaw) return REFUSE(r, "%s", flaw);
    return !store || bsm_merge_result(store, table, &result);
}

static bool check_title(const reader *r, const char *line) {
    if (strcmp(line, TITLES[0]) == 0 || strcmp(line, TITLES[1]) == 0) return true;
    if (strncmp(line, TITLE, strlen(TITLE)) == 0)
        return REFUSE(r, "this blocksmith reads up to '%s', not '%.64s'; upgrade it", TITLES[1], line);
    return REFUSE(r, "an export starts with a line such as '%s'", TITLES[0]);
}

// Exports may follow one another, as cat leaves them.
static bool merge_lines(bsm_store *store, reader *r) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    enum { BEFORE, WITHIN, AFTER } place = BEFORE;
    while (!feof(r->text)) {
        if (!read_line(r)) return false;
        const char *line = r->line + (strncmp(r->line, byte_order_mark, 3) == 0 ? 3 : 0);
        if (!line[0] || line[0] == '#') continue;
        if (place != WITHIN) {
            if (!check_title(r, line)) return false;
            place = WITHIN;
        } else if (strcmp(line, LAST_LINE) == 0) {
            place = AFTER;
        } else if (!merge_line(store, r)) {
            return false;
        }
    }
    if (place == BEFORE) return bsm_store_fail(r->name, "cannot be imported: it is empty");
    return place == AFTER || bsm_store_fail(r->name, "cannot be imported: it was cut short before '%s'", LAST_LINE);
}

bool bsm_merge_text(bsm_store *store, FILE *text, const char *name) {
    reader r = {.text = text, .name = name};
    return merge_lines(store, &r) || (store && bsm_sql_abandon(store));
}
