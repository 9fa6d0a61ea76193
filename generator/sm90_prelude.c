// The only generated code of a Hopper kernel: its constants, and the wrapper of its one wgmma.
#include "sm90.h"

static const char *truth(int value) { return value ? "true" : "false"; }

static void write_int(bsm_buffer *source, const char *name, int value) {
    bsm_buffer_add(source, "constexpr int %s = %d;\n", name, value);
}

static void write_bool(bsm_buffer *source, const char *name, int value) {
    bsm_buffer_add(source, "constexpr bool %s = %s;\n", name, truth(value));
}

static void write_pair(bsm_buffer *source, const char *name, const int values[2]) {
    bsm_buffer_add(source, "constexpr int %s[] = {%d, %d};\n", name, values[0], values[1]);
}

static const bsm_type_info *element_of(const bsm_kernel *kernel, int side) {
    return bsm_type_of(bsm_operand_of(&kernel->problem, (bsm_side)side).element);
}

static void write_problem(const bsm_kernel *kernel, bsm_buffer *source) {
    static const char *const scalings[] = {"UNSCALED", "PER_TENSOR", "PER_ROW", "PER_BLOCK"};
    static const char *const addends[] = {
        [BSM_BIAS_NONE] = "NO_ADDEND", [BSM_BIAS_VECTOR] = "VECTOR", [BSM_BIAS_MATRIX] = "MATRIX"};
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The problem. Pairs are for A and B.\nconstexpr Type TYPE[] = {%s, %s}, D_TYPE = %s;\n",
                   element_of(kernel, 0)->name, element_of(kernel, 1)->name,
                   bsm_type_of(bsm_output_type(problem))->name);
    bsm_buffer_add(source, "constexpr bool K_MAJOR[] = {%s, %s};\n", truth(l->k_major[0]), truth(l->k_major[1]));
    bsm_buffer_add(source, "constexpr Scaling SCALING[] = {%s, %s};\n", scalings[l->scaling[0]],
                   scalings[l->scaling[1]]);
    bsm_buffer_add(source, "constexpr Addend ADDEND = %s;\n", addends[problem->bias]);
    write_pair(source, "SCALE_ROWS", l->scale_rows);
    write_bool(source, "HAS_ALPHA", problem->op == BSM_OP_ADDMM);
    write_bool(source, "BATCHED", problem->op == BSM_OP_BMM);
    write_bool(source, "PROMOTE", l->promote);
    write_bool(source, "GATHER", l->gather);
    write_bool(source, "STORE_PAIRS", !l->swap && !problem->unaligned_d && problem->n % 2 == 0);
}

static void write_config(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The config\n");
    write_pair(source, "TILE", l->tile);
    write_pair(source, "CLUSTER", l->cluster);
    write_bool(source, "SWAP", l->swap);
    write_int(source, "SPLIT", l->split);
    write_int(source, "TEAMS", l->teams);
    write_int(source, "TEAM_WARPGROUPS", l->warpgroups);
    write_int(source, "MMA_N", l->mma_n);
    write_int(source, "CHAIN", l->chain);
    write_int(source, "STORE_SLOTS", l->store_slots);
    write_int(source, "PIECE_COLUMNS", l->piece_columns);
    write_pair(source, "SCALE_GRANULE", l->scale_granule);

    bsm_buffer_add(source, "\n// Threads\n");
    write_int(source, "THREADS", kernel->threads);
    write_int(source, "BLOCKS_PER_SM", l->blocks_by_registers);
    write_int(source, "LOADER_WARPS", l->loader_warps);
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
    write_int(source, "NOTE_BYTES", l->note_bytes);
    write_pair(source, "STEP_SCALES_AT", l->step_scales_at);
}

static void write_mma(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_type_info *rows = element_of(kernel, l->swap), *columns = element_of(kernel, !l->swap);
    const int count = l->mma_n / 2;
    bsm_buffer_add(source,
                   "\n[[maybe_unused]] constexpr Type ROW_TYPE = TYPE[SWAP], COLUMN_TYPE = TYPE[!SWAP];\n"
                   "[[maybe_unused]] constexpr bool ROW_K_MAJOR = K_MAJOR[SWAP], COLUMN_K_MAJOR = K_MAJOR[!SWAP];\n\n"
                   "#ifndef BSM_ARCH_MMA_CUH\n"
                   "DEVICE void mma(float (&d)[%d], u64 a, u64 b, bool accumulate) {\n"
                   "    asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0;\"\n"
                   "        \"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {",
                   count, count + 2, l->mma_n, 256 / rows->bits, rows->ptx_name, columns->ptx_name);
    for (int i = 0; i < count; i++)
        bsm_buffer_add(source, "%s%s%%%d", i ? ", " : "", i % 16 ? "" : "\"\n        \"", i);
    bsm_buffer_add(source, "}, \"\n        \"%%%d, %%%d, p, 1, 1", count, count + 1);
    if (rows->bits == 16) bsm_buffer_add(source, ", %d, %d", !l->k_major[l->swap], !l->k_major[!l->swap]);
    bsm_buffer_add(source, ";}\"\n        : ");
    for (int i = 0; i < count; i++)
        bsm_buffer_add(source, "%s\"+f\"(d[%d])", !i ? "" : i % 8 ? ", " : ",\n          ", i);
    bsm_buffer_add(source, "\n        : \"l\"(a), \"l\"(b), \"r\"(int(accumulate)));\n}\n#endif\n");
}

void bsm_sm90_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    bsm_buffer_add(source, "#include \"types.cuh\"\n");
    write_problem(kernel, source);
    write_config(kernel, source);
    write_mma(kernel, source);
}
