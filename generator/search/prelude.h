// What the templates call things. templates/types.cuh declares these names.
#ifndef BSM_PRELUDE_H
#define BSM_PRELUDE_H

#include "problem/format.h"

static inline const char *bsm_bool_name(bool value) { return value ? "true" : "false"; }

static inline const char *bsm_type_name(bsm_type type) { return bsm_type_of(type)->name; }

static inline const char *bsm_layout_name(bsm_layout layout) {
    static const char *const names[] = {"ROW_MAJOR", "COLUMN_MAJOR", "SHUFFLED", "TILED_128X4", "TILED_8X4"};
    return names[layout];
}

static inline const char *bsm_addend_name(bsm_bias bias) {
    return bias == BSM_BIAS_VECTOR ? "VECTOR" : bias == BSM_BIAS_MATRIX ? "MATRIX" : "NO_ADDEND";
}

static inline const char *bsm_grouping_name(bsm_op op) {
    switch (op) {
    case BSM_OP_BMM:
        return "BATCH";
    case BSM_OP_GROUPED_CONTIGUOUS:
        return "CONTIGUOUS";
    case BSM_OP_GROUPED_MASKED:
        return "MASKED";
    case BSM_OP_GROUPED_OFFSETS:
        return "OFFSETS";
    default:
        return "UNGROUPED";
    }
}

#endif
