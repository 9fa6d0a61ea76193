// CSV as people and spreadsheets save it: any line ending, UTF-8 or UTF-16, quotes, and spaces around cells.
#ifndef BSM_CSV_H
#define BSM_CSV_H

#include "base/text.h"

enum { BSM_CSV_CELLS_MAX = 128 };

typedef struct {
    const char *at; // in a text that ends with a NUL
    char delimiter;
    int line; // of `at`, from 1
} bsm_csv;

typedef struct {
    int line;
    int count;                         // up to the last cell that is not empty, so 0 for a blank row
    bsm_line cells[BSM_CSV_CELLS_MAX]; // trimmed, and cut short if they are long
} bsm_csv_row;

// Rewrites a file's bytes as text without a byte-order mark, with plain spaces and \n for line ends. `text` is from
// malloc, and may be replaced.
bsm_status bsm_csv_normalize(char **text, size_t length);

// Reads the row at csv->at, which is not the end of the text.
bsm_status bsm_csv_next(bsm_csv *csv, bsm_csv_row *row);

// Rewrites a whole number as a spreadsheet shows it, such as 4,096 or 4096.0, as plain digits. Other text is left as
// it is. It fails where the mark could be either a decimal point or a thousands separator, as in 16.000. Files with
// semicolons are taken to have decimal commas.
bsm_status bsm_csv_plain_integer(bsm_line *cell, char delimiter);

#endif
