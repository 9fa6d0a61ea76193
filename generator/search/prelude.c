#include "search/prelude.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/packing.h"

#include <ctype.h>

enum { LANE_GROUPS_MAX = 16 }; // of the routing, which a lane holds in registers

// ---- Enums

static const char *const scalings[BSM_SCALING_COUNT] = {
    [BSM_UNSCALED] = "UNSCALED",   [BSM_PER_TENSOR] = "PER_TENSOR",      [BSM_PER_ROW] = "PER_ROW",
    [BSM_PER_BLOCK] = "PER_BLOCK", [BSM_MICROSCALED] = "PER_MICROBLOCK", [BSM_PER_GROUP] = "PER_GROUP"};
static const char *const groupings[BSM_GROUPING_COUNT] = {[BSM_UNGROUPED] = "UNGROUPED",
                                                          [BSM_BATCH] = "BATCH",
                                                          [BSM_CONTIGUOUS] = "CONTIGUOUS",
                                                          [BSM_MASKED] = "MASKED",
                                                          [BSM_OFFSETS] = "OFFSETS"};
static const char *const gates[] = {
    [BSM_GATE_NONE] = "NO_GATE", [BSM_GATE_HALVES] = "HALVES", [BSM_GATE_INTERLEAVED] = "INTERLEAVED"};
static const char *const dimensions[] = {[BSM_CUT_M] = "DIM_M", [BSM_CUT_N] = "DIM_N", [BSM_CUT_K] = "DIM_K"};

static bsm_line rounding_constant(bsm_rounding rounding) {
    bsm_line name = bsm_line_of("%s", rounding ? bsm_rounding_name(rounding) : "no_rounding");
    for (char *at = name.text; *at; at++) *at = (char)toupper(*at);
    return name;
}

static void write_enum(bsm_buffer *source, const char *name, const char *const *values, int count) {
    bsm_buffer_add(source, "enum %s {", name);
    for (int i = 0; i < count; i++) bsm_buffer_add(source, "%s %s", i ? "," : "", values[i]);
    bsm_buffer_add(source, " };\n");
}

void bsm_write_enums(bsm_buffer *source) {
    const char *types[BSM_TYPE_COUNT], *layouts[BSM_LAYOUT_END];
    for (int i = 0; i < BSM_TYPE_COUNT; i++) types[i] = bsm_type_name((bsm_type)i);
    for (int i = 0; i < BSM_LAYOUT_END; i++) layouts[i] = bsm_layout_name((bsm_layout)i);
    write_enum(source, "Type", types, BSM_TYPE_COUNT);
    write_enum(source, "Layout", layouts, BSM_LAYOUT_END);
    write_enum(source, "Scaling", scalings, BSM_SCALING_COUNT);
    write_enum(source, "Grouping", groupings, BSM_GROUPING_COUNT);
    write_enum(source, "Dimension", dimensions, BSM_COUNT(dimensions));
    write_enum(source, "Gate", gates, BSM_COUNT(gates));
    bsm_buffer_add(source, "constexpr int TYPE_BITS[] = {");
    for (int i = 0; i < BSM_TYPE_COUNT; i++)
        bsm_buffer_add(source, "%s%d", i ? ", " : "", bsm_type_of((bsm_type)i)->bits);
    bsm_buffer_add(source, "};\n");
}

void bsm_write_roundings(bsm_buffer *source) {
    bsm_buffer_add(source, "enum Rounding {\n");
    for (int i = 0; i < BSM_ROUNDING_END; i++)
        bsm_buffer_add(source, "    %s,\n", rounding_constant((bsm_rounding)i).text);
    bsm_buffer_add(source, "};\n");
}

void bsm_write_activation_list(bsm_buffer *source) {
    bsm_buffer_add(source, "#define FOR_EACH_ACTIVATION(X)");
    for (int i = 1; i < BSM_ACTIVATION_END; i++)
        bsm_buffer_add(source, " X(%d, %s)", i, bsm_activation_name((bsm_activation)i));
    bsm_buffer_add(source, "\n");
}

// ---- Constants

void bsm_write_int(bsm_buffer *source, const char *name, int value) {
    bsm_buffer_add(source, "constexpr int %s = %d;\n", name, value);
}

void bsm_write_bool(bsm_buffer *source, const char *name, bool value) {
    bsm_buffer_add(source, "constexpr bool %s = %s;\n", name, bsm_bool_name(value));
}

void bsm_write_ints(bsm_buffer *source, const char *name, const int values[2]) {
    bsm_buffer_add(source, "constexpr int %s[] = {%d, %d};\n", name, values[0], values[1]);
}

void bsm_write_bools(bsm_buffer *source, const char *name, const bool values[2]) {
    bsm_buffer_add(source, "constexpr bool %s[] = {%s, %s};\n", name, bsm_bool_name(values[0]),
                   bsm_bool_name(values[1]));
}

void bsm_write_named(bsm_buffer *source, const char *declaration, const char *value) {
    bsm_buffer_add(source, "constexpr %s = %s;\n", declaration, value);
}

void bsm_write_names(bsm_buffer *source, const char *declaration, const char *of_a, const char *of_b) {
    bsm_buffer_add(source, "constexpr %s[] = {%s, %s};\n", declaration, of_a, of_b);
}

void bsm_write_include(bsm_buffer *source, const char *template_name) {
    bsm_buffer_add(source, "#include \"%s\"\n", template_name);
}

// ---- What every GEMM has

void bsm_write_grouping(const bsm_problem *problem, bsm_buffer *source) {
    bsm_write_named(source, "Grouping GROUPING", groupings[bsm_op_of(problem->op)->grouping]);
    bsm_write_named(source, "int RAGGED_DIM", dimensions[problem->cut]);
    int lane_groups = 1;
    while (bsm_is_grouped(problem) && 32 * (int64_t)lane_groups < problem->groups && lane_groups < LANE_GROUPS_MAX)
        lane_groups *= 2;
    bsm_write_int(source, "LANE_GROUPS", lane_groups);
    bsm_write_int(source, "GATHER", problem->gather);
}

void bsm_write_activation(const bsm_problem *problem, bsm_buffer *source) {
    bsm_write_named(source, "Gate GATE", gates[problem->gate]);
    if (problem->activation) bsm_write_include(source, "epilogue/activations.cuh");
    if (!problem->clamp)
        bsm_buffer_add(source, "DEVICE float activate(float x) { return %s(x); }\n",
                       problem->activation ? bsm_activation_name(problem->activation) : "");
    if (problem->gate)
        bsm_buffer_add(source, "DEVICE float gated(float gate, float up, %s; }\n",
                       problem->clamp ? "bsm_clamp clamp) { return clamped_swiglu(gate, up, clamp)"
                                      : "bsm_clamp) { return __fmul_rn(activate(gate), up)");
}

void bsm_write_quantizer(const bsm_problem *conversion, bsm_buffer *source) {
    const bsm_format_info *format = bsm_format_of(conversion->a);
    bsm_write_include(source, "roundings.cuh");
    bsm_write_named(source, "Type UNQUANTIZED_TYPE", bsm_type_name(bsm_unquantized_type(conversion)));
    bsm_write_named(source, "Type CODE_TYPE", bsm_type_name(format->element));
    bsm_write_named(source, "Type SCALE_TYPE", bsm_type_name(format->scaled ? format->scale : BSM_FP32));
    bsm_write_int(source, "BLOCK_COLUMNS", format->block_k);
    // Other layouts go by their strides, so one cubin serves them.
    const bool goes_by_strides = conversion->op == BSM_OP_QUANTIZE && !bsm_is_tiled(conversion->d_scales);
    bsm_write_named(source, "Layout D_SCALE_LAYOUT",
                    bsm_layout_name(goes_by_strides ? BSM_ROW_MAJOR : conversion->d_scales));
    bsm_write_named(source, "Rounding ROUNDING", rounding_constant(conversion->rounding).text);
    bsm_write_bool(source, "STATIC_SCALE", conversion->static_scale);
    bsm_write_bool(source, "POW2_SCALES", conversion->pow2_scales);
    bsm_write_bool(source, "INVERSE_GLOBAL", conversion->inverse_global);
}

void bsm_write_epilogue(const bsm_problem *problem, const bsm_scaling scaling[2], bsm_buffer *source) {
    bsm_buffer_add(source, "\n// The epilogue\n");
    bsm_write_names(source, "Scaling EPILOGUE_SCALING", scalings[scaling[0]], scalings[scaling[1]]);
    bsm_write_bool(source, "SCALES_ARE_OPTIONAL", bsm_format_of(problem->b)->has_global_scale);
    bsm_write_bool(source, "HAS_ALPHA", problem->op == BSM_OP_ADDMM || bsm_decoding_factor(problem) != 1);
    bsm_write_bool(source, "HAS_BIAS", problem->bias == BSM_BIAS_VECTOR);
    bsm_write_bool(source, "HAS_RESIDUAL", problem->bias == BSM_BIAS_MATRIX || problem->residual);
    bsm_write_named(source, "Type ADDEND_TYPE", bsm_type_name(bsm_output_type(problem)));
    bsm_write_named(source, "Type D_TYPE", bsm_type_name(bsm_stored_type(problem)));
    bsm_write_bool(source, "D_IS_ALIGNED", !problem->unaligned_d);
    bsm_write_activation(problem, source);
    if (!problem->d_format) return;
    const bsm_problem quantizer = bsm_output_quantizer(problem);
    bsm_write_quantizer(&quantizer, source);
    bsm_write_include(source, "epilogue/quantized_output.cuh");
}

void bsm_write_microscales(const bsm_problem *problem, bsm_buffer *source) {
    const bsm_operand_info a = bsm_operand_of(problem, BSM_SIDE_A), b = bsm_operand_of(problem, BSM_SIDE_B);
    bsm_write_names(source, "Type MICROSCALE", bsm_type_name(a.microscaled ? a.scale : BSM_FP32),
                    bsm_type_name(b.microscaled ? b.scale : BSM_FP32));
    bsm_write_names(source, "Layout SCALE_LAYOUT", bsm_layout_name(a.microscaled ? a.scale_layout : BSM_ROW_MAJOR),
                    bsm_layout_name(b.microscaled ? b.scale_layout : BSM_ROW_MAJOR));
    bsm_write_bool(source, "B_IS_SHUFFLED", b.layout == BSM_SHUFFLED);
    bsm_write_named(source, "Type WIDE_TYPE", bsm_type_name(bsm_decoded_type(problem)));
}

void bsm_write_block_scales(const bsm_problem *problem, const int tile[2], bsm_buffer *source) {
    const bsm_scale_sharing a = bsm_scale_sharing_of(problem, BSM_SIDE_A, tile[0]);
    const bsm_scale_sharing b = bsm_scale_sharing_of(problem, BSM_SIDE_B, tile[1]);
    bsm_write_bools(source, "HAS_BLOCK_SCALES",
                    (bool[]){bsm_format_of(problem->a)->scaling == BSM_PER_BLOCK,
                             bsm_format_of(problem->b)->scaling == BSM_PER_BLOCK});
    bsm_write_ints(source, "SCALE_ROWS", (int[]){a.block_rows, b.block_rows});
    bsm_write_ints(source, "SCALE_GRANULE", (int[]){a.granule, b.granule});
}

// ---- Packed weights

void bsm_write_weight_format(const bsm_problem *problem, bsm_buffer *source) {
    const bsm_operand_info b = bsm_operand_of(problem, BSM_SIDE_B);
    const bool has_scales = bsm_packs_scales(problem->b);
    bsm_buffer_add(source, "\n// The weights\n");
    bsm_write_named(source, "Type WEIGHT_TYPE", bsm_type_name(b.element));
    bsm_write_named(source, "Type WEIGHT_SCALE_TYPE", bsm_type_name(has_scales ? b.scale : BSM_FP32));
    bsm_write_int(source, "GROUP_SIZE", has_scales ? b.block_k : 0);
    bsm_write_bool(source, "HAS_ZERO_POINTS", problem->zero_points);
}

static const char *decoder_of(const bsm_problem *problem) {
    const bsm_format_info *b = bsm_format_of(problem->b);
    const bool to_fp8 = bsm_format_of(problem->a)->scaled, to_bf16 = problem->a == BSM_FORMAT_BF16;
    if (b->element == BSM_INT4 && to_fp8) return problem->zero_points ? "Int4ToE4m3" : "ZigzagToE4m3";
    if (b->element == BSM_INT4) return to_bf16 ? "Int4ToBf16" : "Int4ToFp16";
    if (b->element != BSM_E2M1) return b->element == bsm_fragment_type(problem) ? "AsStored" : "Fp8To16<FRAGMENT_TYPE>";
    if (b->scale != BSM_E8M0) return "Nvfp4To16<FRAGMENT_TYPE>";
    return to_fp8 ? "Mxfp4ToE5m2" : to_bf16 ? "Mxfp4ToBf16" : "Mxfp4ToFp16";
}

void bsm_write_decoder(const bsm_problem *problem, bsm_buffer *source) {
    bsm_write_weight_format(problem, source);
    bsm_write_named(source, "Type FRAGMENT_TYPE", bsm_type_name(bsm_fragment_type(problem)));
    bsm_write_int(source, "PROMOTION_K", bsm_promotion_interval(problem));
    bsm_write_include(source, bsm_format_of(problem->a)->scaled ? "packed/to_fp8.cuh" : "packed/to_16_bits.cuh");
    bsm_buffer_add(source, "using Decoder = packed::%s;\n", decoder_of(problem));
}
