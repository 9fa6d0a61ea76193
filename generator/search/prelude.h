// Writing a prelude: the constants that a template is instantiated with.
#ifndef BSM_PRELUDE_H
#define BSM_PRELUDE_H

#include "problem/problem.h"

// The headers "enums.cuh", "roundings.cuh" and "activation_list.cuh". They are written from the host's tables, so host
// and device cannot disagree.
void bsm_write_enums(bsm_buffer *source);
void bsm_write_roundings(bsm_buffer *source);
void bsm_write_activation_list(bsm_buffer *source);

// What those call each value.
static inline const char *bsm_bool_name(bool value) { return value ? "true" : "false"; }
static inline const char *bsm_type_name(bsm_type type) { return bsm_type_of(type)->name; }
static inline const char *bsm_layout_name(bsm_layout layout) { return bsm_layout_of(layout)->name; }

// One constant each. A pair is for A and B.
void bsm_write_int(bsm_buffer *source, const char *name, int value);
void bsm_write_bool(bsm_buffer *source, const char *name, bool value);
void bsm_write_ints(bsm_buffer *source, const char *name, const int values[2]);
void bsm_write_bools(bsm_buffer *source, const char *name, const bool values[2]);
void bsm_write_named(bsm_buffer *source, const char *declaration, const char *value);
void bsm_write_names(bsm_buffer *source, const char *declaration, const char *of_a, const char *of_b);

void bsm_write_include(bsm_buffer *source, const char *template_name);

// The constants that every GEMM's templates share: those of groups.cuh, of epilogue/, and of microscaled operands.
void bsm_write_grouping(const bsm_problem *problem, bsm_buffer *source);
void bsm_write_epilogue(const bsm_problem *problem, const bsm_scaling scaling[2], bsm_buffer *source);
void bsm_write_microscales(const bsm_problem *problem, bsm_buffer *source);
void bsm_write_block_scales(const bsm_problem *problem, const int tile[2], bsm_buffer *source); // those in fp32

// What packed/layout.cuh needs to know of the weights. The second adds the rest, and names the problem's `Decoder`.
void bsm_write_weight_format(const bsm_problem *problem, bsm_buffer *source);
void bsm_write_decoder(const bsm_problem *problem, bsm_buffer *source);

// GATE, and the functions activate() and gated().
void bsm_write_activation(const bsm_problem *problem, bsm_buffer *source);
void bsm_write_quantizer(const bsm_problem *conversion, bsm_buffer *source); // what formats/quantization.cuh needs

#endif
