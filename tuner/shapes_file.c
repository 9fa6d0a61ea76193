#include "shapes_file.h"

#include "base/numbers.h"
#include "csv.h"
#include "file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char WHOLE_PROBLEM[] = "problem";

static void lower_case(bsm_line *cell) {
    for (char *at = cell->text; *at; at++) *at = (char)tolower((unsigned char)*at);
}

// "Fast accum" and "fast-accum" both name fast_accum, and a header may be written as a comment.
static bsm_line field_name(const bsm_line *cell) {
    bsm_line name = bsm_line_of("%s", cell->text + strspn(cell->text, "# "));
    lower_case(&name);
    for (char *at = name.text; (at = strpbrk(at, " -")) != NULL;) *at = '_';
    return name;
}

static int count_columns(const bsm_csv_row *row, const char *name) {
    int count = 0;
    for (int i = 0; i < row->count; i++) count += !strcmp(field_name(&row->cells[i]).text, name);
    return count;
}

static bool is_header(const bsm_csv_row *row) {
    return count_columns(row, "shape") ||
           (count_columns(row, "m") && count_columns(row, "n") && count_columns(row, "k"));
}

// Beside any field, a column of this name is just a label.
static bool lists_whole_problems(const bsm_csv_row *row) {
    for (int i = 0; i < row->count; i++)
        if (bsm_is_problem_field(field_name(&row->cells[i]).text)) return false;
    return count_columns(row, WHOLE_PROBLEM) > 0;
}

// The header also settles the delimiter. Whatever stands above it is a title.
static bool find_header(const char *text, bool (*fits)(const bsm_csv_row *), bsm_csv *csv, bsm_csv_row *header) {
    enum { TITLE_LINES_MAX = 100 };
    for (int line = 1; *text && line <= TITLE_LINES_MAX; line++) {
        for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
            *csv = (bsm_csv){text, *delimiter, line};
            if (bsm_csv_next(csv, header) == BSM_OK && fits(header)) return true;
        }
        text += strcspn(text, "\n");
        text += *text == '\n';
    }
    return false;
}

// Leaves a field's name in each of the header's cells, or nothing for a column that is ignored.
static bsm_status name_columns(bsm_csv_row *header, bsm_line *ignored) {
    const bool whole = lists_whole_problems(header);
    for (int i = 0; i < header->count; i++) {
        bsm_line *cell = &header->cells[i];
        const bsm_line name = field_name(cell);
        const bool known = whole ? !strcmp(name.text, WHOLE_PROBLEM) : bsm_is_problem_field(name.text);
        if (known && count_columns(header, name.text) > 1)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "two columns are named %s", name.text);
        if (!known && name.text[0]) bsm_line_add(ignored, "%s%s", ignored->text[0] ? ", " : "", cell->text);
        *cell = known ? name : (bsm_line){0};
    }
    return BSM_OK;
}

static bsm_status set_field(bsm_draft *draft, const char *name, bsm_line cell, char delimiter) {
    lower_case(&cell);
    BSM_TRY(bsm_csv_plain_integer(&cell, delimiter));
    return bsm_draft_set(draft, name, cell.text);
}

static bsm_status add_row(const bsm_csv_row *header, const bsm_csv_row *row, char delimiter, bsm_draft draft,
                          bsm_problem_list *list) {
    if (row->count > header->count)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the row has %d cells, but the header on line %d has %d", row->count,
                        header->line, header->count);
    bsm_problem problem;
    for (int i = 0; i < header->count; i++) {
        if (strcmp(header->cells[i].text, WHOLE_PROBLEM) != 0) continue;
        BSM_TRY(bsm_problem_parse(i < row->count ? row->cells[i].text : "", &problem));
        return bsm_problem_list_add(list, &problem);
    }
    for (int i = 0; i < row->count; i++)
        if (header->cells[i].text[0] && row->cells[i].text[0])
            BSM_TRY(set_field(&draft, header->cells[i].text, row->cells[i], delimiter));
    BSM_TRY(bsm_draft_finish(&draft, &problem));
    return bsm_problem_list_add(list, &problem);
}

// "#3" may label a row, so a comment is a row with its text in the first cell alone, or one that starts with "# ".
static bool is_comment(const bsm_csv_row *row) {
    const char *first = row->cells[0].text;
    return first[0] == '#' && (row->count == 1 || first[1] == ' ');
}

// A spreadsheet's sums would pass for one huge shape.
static bool is_total(const bsm_csv_row *row) {
    static const char *const labels[] = {"total", "total:", "totals", "subtotal", "grand_total"};
    for (int i = 0; i < BSM_COUNT(labels); i++)
        if (count_columns(row, labels[i])) return true;
    return false;
}

static bool repeats_header(const bsm_csv_row *header, const bsm_csv_row *row) {
    if (row->count != header->count) return false;
    for (int i = 0; i < row->count; i++)
        if (header->cells[i].text[0] && strcmp(header->cells[i].text, field_name(&row->cells[i]).text) != 0)
            return false;
    return true;
}

// A failure leaves its line in `line`, or 0 if it concerns the whole file.
static bsm_status read_rows(const char *text, const bsm_draft *defaults, bsm_problem_list *list, bsm_line *ignored,
                            int *line) {
    bsm_csv csv;
    bsm_csv_row header, row;
    if (!find_header(text, is_header, &csv, &header) && !find_header(text, lists_whole_problems, &csv, &header))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "there is no header that names the columns m, n and k");
    *line = header.line;
    BSM_TRY(name_columns(&header, ignored));

    bool has_rows = false;
    while (*csv.at) {
        *line = csv.line;
        BSM_TRY(bsm_csv_next(&csv, &row));
        if (row.count == 0 || is_comment(&row) || is_total(&row) || repeats_header(&header, &row)) continue;
        BSM_TRY(add_row(&header, &row, csv.delimiter, *defaults, list));
        has_rows = true;
    }
    *line = header.line;
    return has_rows ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "no rows follow the header");
}

bsm_status bsm_read_shapes_file(const char *path, const bsm_draft *defaults, bsm_problem_list *list,
                                bsm_line *ignored) {
    char *text;
    size_t length;
    BSM_TRY(bsm_read_file(path, &text, &length));
    int line = 0;
    bsm_status status = bsm_csv_normalize(&text, length);
    if (status == BSM_OK) status = read_rows(text, defaults, list, ignored, &line);
    free(text);

    if (status == BSM_OK) return BSM_OK;
    if (line == 0) return BSM_FAIL(status, "%s: %s", path, bsm_last_error());
    return BSM_FAIL(status, "%s:%d: %s", path, line, bsm_last_error());
}
