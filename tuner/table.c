#include "table.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const bsm_table_format_names[BSM_TABLE_FORMAT_COUNT] = {"table", "csv", "json"};

struct bsm_cell {
    char *text; // valid UTF-8, or NULL for a blank
    bool numeric;
};

// ---- Cells

static bool is_continuation(unsigned char byte) { return (byte & 0xc0) == 0x80; }

// The length of the UTF-8 character at `text`, or 0 if there is none.
static int character_bytes(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80) return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
    const int bytes = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7fU >> bytes);
    for (int i = 1; i < bytes; i++) {
        if (!is_continuation(text[i])) return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[bytes] && code <= 0x10ffff && !surrogate ? bytes : 0;
}

static void replace_invalid_bytes(char *text) {
    while (*text) {
        const int bytes = character_bytes((const unsigned char *)text);
        if (bytes == 0) *text = '?';
        text += BSM_MAX(bytes, 1);
    }
}

static bool make_room(bsm_table *table) {
    if (table->count < table->capacity) return true;
    const size_t capacity = BSM_MAX(64, 2 * table->capacity);
    bsm_cell *cells = reallocarray(table->cells, capacity, sizeof *cells);
    if (!cells) return false;
    table->cells = cells;
    table->capacity = capacity;
    return true;
}

static void add_cell(bsm_table *table, const char *text, bool numeric) {
    char *copy = text ? strdup(text) : NULL;
    if ((text && !copy) || !make_room(table)) {
        free(copy);
        table->failed = true;
        return;
    }
    if (copy) replace_invalid_bytes(copy);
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
    for (; *text; text++) width += !is_continuation((unsigned char)*text);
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

static void write_json_text(const char *text, FILE *out) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '"' || *at == '\\') fputc('\\', out);
        if (*at < ' ')
            fprintf(out, "\\u%04x", *at);
        else
            fputc(*at, out);
    }
    fputc('"', out);
}

static void write_json(const bsm_table *table, int columns, FILE *out) {
    fputc('[', out);
    for (size_t row = 0; row < table->count; row += (size_t)columns) {
        fputs(row ? ",\n  {" : "\n  {", out);
        for (int i = 0; i < columns; i++) {
            const bsm_cell *cell = &table->cells[row + (size_t)i];
            write_json_text(table->columns[i], out);
            fputs(": ", out);
            if (cell->text && !cell->numeric)
                write_json_text(cell->text, out);
            else
                fputs(cell->text ? cell->text : "null", out);
            fputs(i + 1 < columns ? ", " : "}", out);
        }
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
