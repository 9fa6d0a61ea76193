#include "csv.h"

#include "base/numbers.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789";

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

// ---- Encodings

// NULL for any other text, which is read byte by byte.
static const char *utf16_encoding(const char *text, size_t length) {
    if (length < 2 || length % 2) return NULL;
    if (starts_with(text, "\xff\xfe") || (text[0] && !text[1])) return "UTF-16LE";
    return starts_with(text, "\xfe\xff") || (!text[0] && text[1]) ? "UTF-16BE" : NULL;
}

static bsm_status convert_to_utf8(const char *encoding, char **text, size_t *length) {
    size_t room = 2 * *length;
    char *converted = calloc(room + 1, 1), *in = *text, *out = converted;
    if (!converted) return BSM_OUT_OF_MEMORY();
    iconv_t converter = iconv_open("UTF-8", encoding);
    const bool is_open = (intptr_t)converter != -1;
    const bool is_valid = is_open && iconv(converter, &in, length, &out, &room) != (size_t)-1;
    if (is_open) iconv_close(converter);
    free(*text);
    *text = converted;
    *length = (size_t)(out - converted);
    return is_valid ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "it cannot be read as %s; save it as UTF-8", encoding);
}

static void replace_lookalikes(char *text) {
    static const struct {
        const char *from;
        char to; // NUL removes it
    } replacements[] = {
        {"\r\r\n", '\n'},       // CRLF, written through a stream that adds a CR of its own
        {"\r\n", '\n'},         // Windows
        {"\r", '\n'},           // classic Mac OS
        {"\xef\xbb\xbf", '\0'}, // byte-order mark
        {"\xe2\x80\x8b", '\0'}, // zero-width space
        {"\x1a", '\0'},         // DOS's end of file
        {"\xc2\xa0", ' '},      // no-break space
        {"\xe2\x80\xaf", ' '},  // narrow no-break space
    };
    char *out = text;
    while (*text) {
        int i = 0;
        while (i < BSM_COUNT(replacements) && !starts_with(text, replacements[i].from)) i++;
        if (i == BSM_COUNT(replacements)) {
            *out++ = *text++;
            continue;
        }
        text += strlen(replacements[i].from);
        if (replacements[i].to) *out++ = replacements[i].to;
    }
    *out = '\0';
}

bsm_status bsm_csv_normalize(char **text, size_t length) {
    const char *encoding = utf16_encoding(*text, length);
    if (encoding) BSM_TRY(convert_to_utf8(encoding, text, &length));
    if (strlen(*text) != length)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "this is not a text file; save a spreadsheet as CSV first");
    replace_lookalikes(*text);
    return BSM_OK;
}

// ---- Rows

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\n'; }

static void append(bsm_line *cell, size_t *length, char c) {
    if (*length + 1 < sizeof cell->text && (*length > 0 || !is_blank(c))) cell->text[(*length)++] = c;
}

static bsm_status read_cell(bsm_csv *csv, bsm_line *cell) {
    size_t length = 0;
    while (*csv->at != csv->delimiter && (*csv->at == ' ' || *csv->at == '\t')) csv->at++;
    if (*csv->at == '"') {
        for (csv->at++; csv->at[0] != '"' || csv->at[1] == '"'; csv->at++) {
            if (!*csv->at) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a quote is never closed");
            csv->at += *csv->at == '"';
            csv->line += *csv->at == '\n';
            append(cell, &length, *csv->at);
        }
        csv->at++;
    }
    for (; *csv->at && *csv->at != '\n' && *csv->at != csv->delimiter; csv->at++) append(cell, &length, *csv->at);
    while (length > 0 && is_blank(cell->text[length - 1])) length--;
    cell->text[length] = '\0';
    return BSM_OK;
}

bsm_status bsm_csv_next(bsm_csv *csv, bsm_csv_row *row) {
    row->line = csv->line;
    row->count = 0;
    for (int i = 0;; i++) {
        bsm_line cell;
        BSM_TRY(read_cell(csv, &cell));
        if (i < BSM_CSV_CELLS_MAX) row->cells[i] = cell;
        if (cell.text[0]) row->count = i + 1;
        if (*csv->at != csv->delimiter) break;
        csv->at++;
    }
    csv->at += *csv->at == '\n';
    csv->line++;
    if (row->count > BSM_CSV_CELLS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the row has more than %d cells", BSM_CSV_CELLS_MAX);
    return BSM_OK;
}

// ---- Numbers

static bool is_zero_fraction(const char *text) {
    return (text[0] == '.' || text[0] == ',') && text[1] && !text[1 + strspn(text + 1, "0")];
}

// NumPy writes 4096 as 4.096000e+03. A spreadsheet's 1.23E+05 has lost digits, and is left to be refused.
static bool expand_exponent(const char *text, bsm_line *plain) {
    if (strspn(text, digits) != 1) return false;
    const char *fraction = text + 1 + (text[1] == '.');
    const size_t places = strspn(fraction, digits);
    if (fraction[places] != 'e' && fraction[places] != 'E') return false;
    char *end;
    const unsigned long exponent = strtoul(fraction + places + 1, &end, 10);
    if (*end || end == fraction + places + 1 || exponent > places) return false;
    if (exponent + strspn(fraction + exponent, "0") != places) return false;
    bsm_line_add(plain, "%c%.*s", text[0], (int)exponent, fraction);
    return true;
}

bsm_status bsm_csv_plain_integer(bsm_line *cell, char delimiter) {
    const char *text = cell->text + (cell->text[0] == '\''); // how a spreadsheet marks a number as text
    const size_t lead = strspn(text, digits);
    if (lead == 0) return BSM_OK;
    if (delimiter == ',' && text[0] == '0' && lead == 3 && !text[lead])
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%s' looks like the end of a number that a comma has cut: quote it", text);

    bsm_line plain = {0};
    if (expand_exponent(text, &plain)) {
        *cell = plain;
        return BSM_OK;
    }
    bsm_line_add(&plain, "%.*s", (int)lead, text);
    const char *rest = text + lead;
    const char mark = *rest;
    if (lead <= 3 && text[0] != '0' && mark && strchr(",.' _", mark)) {
        const char decimal_mark = delimiter == ';' ? ',' : '.';
        if (strspn(rest + 1, digits) == 3 && !rest[4] && (mark == decimal_mark || is_zero_fraction(rest)))
            return BSM_FAIL(BSM_ERROR_ARGUMENT,
                            "'%s' could be about %s, or %s%s: write a whole number without the '%c'", text, plain.text,
                            plain.text, rest + 1, mark);
        for (; *rest == mark && strspn(rest + 1, digits) == 3; rest += 4) bsm_line_add(&plain, "%.3s", rest + 1);
    }
    if (!*rest || is_zero_fraction(rest)) *cell = plain;
    return BSM_OK;
}
