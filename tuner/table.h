// Listings, as an aligned table for people or as CSV or JSON for programs.
#ifndef BSM_TABLE_H
#define BSM_TABLE_H

#include "base/status.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum { BSM_AS_TABLE, BSM_AS_CSV, BSM_AS_JSON, BSM_TABLE_FORMAT_COUNT } bsm_table_format;
extern const char *const bsm_table_format_names[BSM_TABLE_FORMAT_COUNT];

enum { BSM_COLUMNS_MAX = 64 };

typedef struct bsm_cell bsm_cell;

// Set the first two fields and leave the rest zero, then add the cells row by row.
typedef struct {
    const char *const *columns; // ends with NULL
    bool grouped;               // the aligned table shows the first column as a heading over its rows
    bsm_cell *cells;
    size_t count;
    bool failed; // running out of memory is latched, and bsm_table_write reports it
} bsm_table;

// A blank cell is null in JSON. The aligned table leaves out a column that has nothing else.
void bsm_table_blank(bsm_table *table);
void bsm_table_blanks(bsm_table *table, int count);
void bsm_table_text(bsm_table *table, const char *text);             // NULL or empty is blank
void bsm_table_number(bsm_table *table, double value, int decimals); // NaN or infinity is blank
void bsm_table_integer(bsm_table *table, int64_t value);

// Text stays text: it cannot become a spreadsheet's formula, break the JSON or steer a terminal.
bsm_status bsm_table_write(const bsm_table *table, bsm_table_format format, FILE *out);
void bsm_table_free(bsm_table *table);

#endif
