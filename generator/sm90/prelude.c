// The only generated code of a Hopper kernel: its constants, and the wrappers of its wgmmas.
#include "search/prelude.h"
#include "sm90/sm90.h"

static void write_int(bsm_buffer *source, const char *name, int value) {
    bsm_buffer_add(source, "constexpr int %s = %d;\n", name, value);
}

static void write_bool(bsm_buffer *source, const char *name, int value) {
    bsm_buffer_add(source, "constexpr bool %s = %s;\n", name, bsm_bool_name(value));
}

static void write_pair(bsm_buffer *source, const char *name, const int values[2]) {
    bsm_buffer_add(source, "constexpr int %s[] = {%d, %d};\n", name, values[0], values[1]);
}

static void write_named(bsm_buffer *source, const char *declaration, const char *value) {
    bsm_buffer_add(source, "constexpr %s = %s;\n", declaration, value);
}

static void write_named_pair(bsm_buffer *source, const char *declaration, const char *a, const char *b) {
    bsm_buffer_add(source, "constexpr %s[] = {%s, %s};\n", declaration, a, b);
}

static void write_problem(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_operand_info a = bsm_operand_of(problem, BSM_SIDE_A), b = bsm_operand_of(problem, BSM_SIDE_B);
    bsm_buffer_add(source, "\n// The problem. Pairs are for A and B.\n");
    write_named_pair(source, "Type SOURCE_TYPE", bsm_type_name(a.element), bsm_type_name(b.element));
    write_named_pair(source, "Type MICROSCALE", bsm_type_name(a.microscaled ? a.scale : BSM_FP32),
                     bsm_type_name(b.microscaled ? b.scale : BSM_FP32));
    write_named_pair(source, "Layout SCALE_LAYOUT", bsm_layout_name(a.microscaled ? a.scale_layout : BSM_ROW_MAJOR),
                     bsm_layout_name(b.microscaled ? b.scale_layout : BSM_ROW_MAJOR));
    write_bool(source, "B_IS_SHUFFLED", b.layout == BSM_SHUFFLED);
    write_named(source, "Type D_TYPE", bsm_type_name(bsm_output_type(problem)));
    write_named(source, "Addend ADDEND", bsm_addend_name(problem->bias));
    write_bool(source, "HAS_ALPHA", problem->op == BSM_OP_ADDMM || problem->b == BSM_FORMAT_NVFP4);
    write_named(source, "Grouping GROUPING", bsm_grouping_name(problem->op));
    write_int(source, "CUT", problem->cut);
}

static void write_operands(const bsm_kernel *kernel, bsm_buffer *source) {
    static const char *const scalings[] = {"UNSCALED", "PER_TENSOR", "PER_ROW", "PER_BLOCK"};
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The operands in shared memory, and their way there\n");
    write_named_pair(source, "Type TYPE", bsm_type_name(l->type[0]), bsm_type_name(l->type[1]));
    write_named(source, "Type WIDE_TYPE", bsm_type_name(l->wide_type));
    write_pair(source, "STEP_BYTES", l->step_bytes);
    write_named_pair(source, "bool K_MAJOR", bsm_bool_name(l->k_major[0]), bsm_bool_name(l->k_major[1]));
    write_named_pair(source, "Scaling SCALING", scalings[l->scaling[0]], scalings[l->scaling[1]]);
    write_pair(source, "SCALE_ROWS", l->scale_rows);
    write_bool(source, "GATHER", l->gather);
    write_bool(source, "DECODE_ROWS", l->decode_rows);
    write_bool(source, "DECODE_IN_ORDER", l->decode_in_order);
    if (kernel->helper.name)
        write_named_pair(source, "bool EXPANDS", bsm_bool_name(l->expands[0]), bsm_bool_name(l->expands[1]));
    write_bool(source, "FOLD", l->fold);
}

static void write_config(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The config\n");
    write_pair(source, "TILE", l->tile);
    write_pair(source, "CLUSTER", l->cluster);
    write_bool(source, "SWAP", l->swap);
    write_int(source, "SPLIT", l->split);
    write_bool(source, "FIXED_TILES", l->fixed_tiles);
    write_int(source, "TEAMS", l->teams);
    write_int(source, "TEAM_WARPGROUPS", l->warpgroups);
    write_int(source, "MMA_N", l->mma_n);
    write_bool(source, "PROMOTE", l->promote);
    write_int(source, "CHAIN", l->chain);
    write_int(source, "BURST", l->burst);
    write_int(source, "STORE_SLOTS", l->store_slots);
    write_bool(source, "STORE_PAIRS",
               !l->swap && !problem->unaligned_d && problem->n % 2 == 0 && problem->cut != BSM_CUT_N);
    write_int(source, "PIECE_COLUMNS", l->piece_columns);
    write_pair(source, "SCALE_GRANULE", l->scale_granule);

    bsm_buffer_add(source, "\n// Threads\n");
    write_int(source, "THREADS", kernel->threads);
    write_int(source, "BLOCKS_PER_SM", l->blocks_by_registers);
    write_int(source, "LOADER_WARPS", l->loader_warps);
    write_int(source, "DECODER_CREWS", l->decoder_crews);
    write_int(source, "DECODER_CREW", l->decoder_crew);
    write_int(source, "LOADER_REGISTERS", l->loader_registers);
    write_int(source, "COMPUTE_REGISTERS", l->compute_registers);

    bsm_buffer_add(source, "\n// Shared memory\n");
    write_int(source, "INBOX_AT", l->inbox_at);
    write_bool(source, "INBOX_IN_RING", l->inbox_in_ring);
    write_int(source, "VECTORS_AT", l->vectors_at);
    write_int(source, "VECTOR_BYTES", l->vector_bytes);
    write_pair(source, "TILE_SCALES_AT", l->tile_scales_at);
    write_int(source, "BIAS_AT", l->bias_at);
    write_int(source, "RING_AT", l->ring_at);
    write_int(source, "STAGE_BYTES", l->stage_bytes);
    write_bool(source, "HALVES", l->halves);
    write_int(source, "NOTE_BYTES", l->note_bytes);
    write_pair(source, "STEP_SCALES_AT", l->step_scales_at);
    write_int(source, "SCALE_SPAN", l->scale_span);
    write_int(source, "SCALE_LAP_BYTES", l->scale_lap_bytes);
    write_int(source, "BARRIER_BYTES", SM90_BARRIER_BYTES);
}

// Up to the operands that follow the accumulators.
static void write_instruction(bsm_buffer *source, int columns, int row_type, int column_type) {
    const bsm_type_info *a = bsm_type_of((bsm_type)row_type), *b = bsm_type_of((bsm_type)column_type);
    bsm_buffer_add(source, "\n        \"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {", columns, 256 / a->bits,
                   a->ptx_name, b->ptx_name);
    for (int i = 0; i < columns / 2; i++)
        bsm_buffer_add(source, "%s%s%%%d", i ? ", " : "", i % 16 ? "" : "\"\n        \"", i);
    bsm_buffer_add(source, "}, \"\n        \"");
}

static void write_constraints(bsm_buffer *source, int columns, const char *inputs) {
    bsm_buffer_add(source, ";}\"\n        : ");
    for (int i = 0; i < columns / 2; i++)
        bsm_buffer_add(source, "%s\"+f\"(d[%d])", !i ? "" : i % 8 ? ", " : ",\n          ", i);
    bsm_buffer_add(source, "\n        : %s);\n}\n", inputs);
}

static void write_mma(const bsm_sm90_layout *l, int row_type, int column_type, bsm_buffer *source) {
    const int count = l->mma_n / 2;
    bsm_buffer_add(source,
                   "template <> DEVICE void mma<%s, %s>(float (&d)[%d], u64 a, u64 b, bool accumulate) {\n"
                   "    asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0;\"",
                   bsm_type_name(row_type), bsm_type_name(column_type), count, count + 2);
    write_instruction(source, l->mma_n, row_type, column_type);
    bsm_buffer_add(source, "%%%d, %%%d, p, 1, 1", count, count + 1);
    if (bsm_type_of((bsm_type)row_type)->bits == 16)
        bsm_buffer_add(source, ", %d, %d", !l->k_major[l->swap], !l->k_major[!l->swap]);
    write_constraints(source, l->mma_n, "\"l\"(a), \"l\"(b), \"r\"(int(accumulate))");
}

static void write_mma_from_registers(const bsm_sm90_layout *l, bsm_buffer *source) {
    const int count = l->mma_n / 2;
    bsm_buffer_add(source,
                   "template <> DEVICE void mma<%s>(float (&d)[%d], const u32 (&a)[4], u64 b) {\n"
                   "    asm volatile(\"{\"",
                   bsm_type_name(l->wide_type), count);
    write_instruction(source, l->mma_n, l->wide_type, l->wide_type);
    bsm_buffer_add(source, "{%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1, 0", count, count + 1, count + 2, count + 3,
                   count + 4);
    write_constraints(source, l->mma_n, "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b)");
}

static void write_mmas(const bsm_sm90_layout *l, bsm_buffer *source) {
    bsm_buffer_add(source,
                   "\n[[maybe_unused]] constexpr bool ROW_K_MAJOR = K_MAJOR[SWAP], COLUMN_K_MAJOR = K_MAJOR[!SWAP];\n\n"
                   "#ifndef BSM_ARCH_MMA_CUH\n"
                   "template <Type, Type> DEVICE void mma(float (&d)[MMA_N / 2], u64 a, u64 b, bool accumulate);\n"
                   "template <Type> DEVICE void mma(float (&d)[MMA_N / 2], const u32 (&a)[4], u64 b);\n");
    if (l->decode_rows)
        write_mma_from_registers(l, source);
    else
        write_mma(l, l->type[l->swap], l->type[!l->swap], source);
    if (l->fold) write_mma(l, l->wide_type, l->wide_type, source);
    bsm_buffer_add(source, "#endif\n");
}

void bsm_sm90_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_buffer_add(source, "#include \"types.cuh\"\n");
    write_problem(kernel, source);
    write_operands(kernel, source);
    write_config(kernel, source);
    write_mmas(&kernel->sm90, source);
}
