// A CSV file with one problem in each row.
#ifndef BSM_SHAPES_FILE_H
#define BSM_SHAPES_FILE_H

#include "problem_list.h"

// The header names m, n and k (or shape) and any other problem fields. `defaults` stands in for a missing column or
// an empty cell. The names of the columns that are not problem fields are added to `ignored`.
// Or it names no field but `problem`, as the runtime's miss log and our listings do, whose cells are whole problems.
bsm_status bsm_read_shapes_file(const char *path, const bsm_draft *defaults, bsm_problem_list *list, bsm_line *ignored);

#endif
