// A CSV file with one problem in each row.
#ifndef BSM_SHAPES_FILE_H
#define BSM_SHAPES_FILE_H

#include "problem_list.h"

// The header names m, n and k (or shape) and any other problem fields. `defaults` stands in for a missing column or
// an empty cell. The names of the columns that are not problem fields are added to `ignored`.
// Or the one column is `problem`, as in the runtime's miss log, and each row is a whole problem's text.
bsm_status bsm_read_shapes_file(const char *path, const bsm_draft *defaults, bsm_problem_list *list, bsm_line *ignored);

#endif
