#include "table.h"

#include "base/numbers.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const bsm_table_format_names[BSM_TABLE_FORMAT_COUNT] = {"table", "csv", "json"};

struct bsm_cell {
    char *text; // valid UTF-8, or NULL for a blank
    bool numeric;
};

// ---- Cells

// The text is decoded only to find the bytes that are not UTF-8.
static bool replace_invalid_bytes(char *text) {
    iconv_t decoder = iconv_open("UTF-16LE", "UTF-8");
    if ((intptr_t)decoder == -1) return false;
    for (size_t left = strlen(text); left > 0;) {
        char decoded[256], *out = decoded;
        size_t room = sizeof decoded;
        if (iconv(decoder, &text, &left, &out, &room) == (size_t)-1 && errno != E2BIG) *text = '?';
    }
    iconv_close(decoder);
    return true;
}

static void add_cell(bsm_table *table, const char *text, bool numeric) {
    bsm_cell *cells = bsm_grow(table->cells, table->count, sizeof *cells);
    if (cells) table->cells = cells;
    char *copy = text ? strdup(text) : NULL;
    if (!cells || (text && (!copy || (!numeric && !replace_invalid_bytes(copy))))) {
        free(copy);
        table->failed = true;
        return;
    }
    table->cells[table->count++] = (bsm_cell){copy, numeric};
}

void bsm_table_blank(bsm_table *table) { add_cell(table, NULL, false); }

void bsm_table_blanks(bsm_table *table, int count) {
    while (count-- > 0) bsm_table_blank(table);
}

void bsm_table_text(bsm_table *table, const char *text) { add_cell(table, text && *text ? text : NULL, false); }

void bsm_table_number(bsm_table *table, double value, int decimals) {
    char text[400]; // DBL_MAX has 309 digits
    snprintf(text, sizeof text, "%.*f", decimals, value);
    add_cell(table, isfinite(value) ? text : NULL, isfinite(value));
}

void bsm_table_integer(bsm_table *table, int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    add_cell(table, text, true);
}

void bsm_table_free(bsm_table *table) {
    for (size_t i = 0; i < table->count; i++) free(table->cells[i].text);
    free(table->cells);
    *table = (bsm_table){.columns = table->columns, .grouped = table->grouped};
}

// ---- The aligned table

typedef struct {
    int width; // 0 for a column that is left out
    bool numeric;
} column_style;

static int text_width(const char *text) {
    int width = 0;
    for (; *text; text++) width += (*text & 0xc0) != 0x80; // UTF-8's continuation bytes take no room
    return width;
}

static void write_printable(const char *text, FILE *out) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool c1_control = at[0] == 0xc2 && at[1] < 0xa0;
        at += c1_control;
        fputc(c1_control || *at < ' ' || *at == 0x7f ? ' ' : *at, out);
    }
}

static void write_aligned_row(const char *const *texts, const column_style *styles, int columns, int indent,
                              FILE *out) {
    int spaces = indent; // held back, so that no line ends in them
    for (int i = 0; i < columns; i++) {
        if (styles[i].width == 0) continue;
        const char *text = texts[i] ? texts[i] : "";
        const int padding = styles[i].width - text_width(text);
        if (styles[i].numeric) spaces += padding;
        if (*text) {
            fprintf(out, "%*s", spaces, "");
            write_printable(text, out);
            spaces = 0;
        }
        spaces += 2 + (styles[i].numeric ? 0 : padding);
    }
    fputc('\n', out);
}

static void write_aligned_rows(const bsm_table *table, int columns, size_t first, size_t end, FILE *out) {
    column_style styles[BSM_COLUMNS_MAX] = {0};
    for (size_t row = first; row < end; row += (size_t)columns)
        for (int i = table->grouped; i < columns; i++) {
            const bsm_cell *cell = &table->cells[row + (size_t)i];
            if (!cell->text) continue;
            const int width = BSM_MAX(text_width(cell->text), text_width(table->columns[i]));
            styles[i] = (column_style){BSM_MAX(styles[i].width, width), cell->numeric};
        }

    const int indent = table->grouped ? 2 : 0;
    write_aligned_row(table->columns, styles, columns, indent, out);
    for (size_t row = first; row < end; row += (size_t)columns) {
        const char *texts[BSM_COLUMNS_MAX];
        for (int i = 0; i < columns; i++) texts[i] = table->cells[row + (size_t)i].text;
        write_aligned_row(texts, styles, columns, indent, out);
    }
}

static const char *heading_at(const bsm_table *table, size_t row) {
    return table->grouped && table->cells[row].text ? table->cells[row].text : "";
}

static void write_aligned(const bsm_table *table, int columns, FILE *out) {
    for (size_t first = 0, end = 0; first < table->count; first = end) {
        const char *heading = heading_at(table, first);
        while (end < table->count && !strcmp(heading_at(table, end), heading)) end += (size_t)columns;
        if (table->grouped) {
            if (first > 0) fputc('\n', out);
            write_printable(heading, out);
            fputc('\n', out);
        }
        write_aligned_rows(table, columns, first, end, out);
    }
}

// ---- CSV

static void write_csv_text(const char *text, FILE *out) {
    // A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    const bool like_formula = strchr("=+-@\t\r", text[0]) != NULL;
    const bool quoted = like_formula || strpbrk(text, ",;\"\t\r\n");
    if (quoted) fputc('"', out);
    if (like_formula) fputc('\'', out);
    for (; *text; text++) {
        if (*text == '"') fputc('"', out);
        fputc(*text, out);
    }
    if (quoted) fputc('"', out);
}

static void write_csv(const bsm_table *table, int columns, FILE *out) {
    for (int i = 0; i < columns; i++) {
        write_csv_text(table->columns[i], out);
        fputc(i + 1 < columns ? ',' : '\n', out);
    }
    for (size_t i = 0; i < table->count; i++) {
        const bsm_cell *cell = &table->cells[i];
        if (cell->text && cell->numeric) fputs(cell->text, out);
        if (cell->text && !cell->numeric) write_csv_text(cell->text, out);
        fputc((i + 1) % (size_t)columns ? ',' : '\n', out);
    }
}

// ---- JSON

static json_object *json_of(const bsm_cell *cell) {
    if (!cell->text) return NULL;
    return cell->numeric ? json_object_new_double_s(strtod(cell->text, NULL), cell->text)
                         : json_object_new_string(cell->text);
}

// Each row has a line of its own, so that grep and diff work on the listing.
static void write_json(const bsm_table *table, int columns, FILE *out) {
    fputc('[', out);
    for (size_t row = 0; row < table->count; row += (size_t)columns) {
        json_object *object = json_object_new_object();
        for (int i = 0; i < columns; i++)
            json_object_object_add(object, table->columns[i], json_of(&table->cells[row + (size_t)i]));
        fprintf(out, "%s\n  %s", row ? "," : "",
                json_object_to_json_string_ext(object, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE));
        json_object_put(object);
    }
    fputs(table->count ? "\n]\n" : "]\n", out);
}

bsm_status bsm_table_write(const bsm_table *table, bsm_table_format format, FILE *out) {
    static void (*const writers[])(const bsm_table *, int, FILE *) = {
        [BSM_AS_TABLE] = write_aligned, [BSM_AS_CSV] = write_csv, [BSM_AS_JSON] = write_json};

    if (table->failed) return BSM_OUT_OF_MEMORY();
    int columns = 0;
    while (table->columns[columns]) columns++;
    if (columns == 0 || columns > BSM_COLUMNS_MAX || table->count % (size_t)columns)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%zu cells do not make a listing of %d columns", table->count, columns);

    writers[format](table, columns, out);
    return BSM_OK;
}
