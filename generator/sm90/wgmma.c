// A wgmma names each of its accumulators, so its wrapper is generated for the one width that a kernel uses.
#include "search/prelude.h"
#include "sm90/mainloop.h"

// The emulator defines this, and then has wrappers of its own.
#define UNLESS_EMULATED "#ifndef BSM_ARCH_MMA_CUH\n"

void bsm_sm90_declare_mmas(bsm_buffer *source) {
    bsm_buffer_add(
        source,
        "[[maybe_unused]] constexpr bool ROW_K_MAJOR = K_MAJOR[SWAP], COLUMN_K_MAJOR = K_MAJOR[!SWAP];\n" UNLESS_EMULATED
        "template <Type, Type> DEVICE void mma(float (&d)[MMA_N / 2], u64 a, u64 b, bool accumulate);\n"
        "template <Type, Type> DEVICE void mma(float (&d)[MMA_N / 2], const u32 (&a)[4], u64 b, bool accumulate);\n"
        "#endif\n");
}

// Writes the instruction up to the operands that follow the accumulators.
static void write_instruction(bsm_buffer *source, int columns, bsm_type row_type, bsm_type column_type) {
    const bsm_type_info *a = bsm_type_of(row_type), *b = bsm_type_of(column_type);
    bsm_buffer_add(source, "\n        \"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {", columns, 256 / a->bits,
                   a->ptx_name, b->ptx_name);
    for (int i = 0; i < columns / 2; i++)
        bsm_buffer_add(source, "%s%s%%%d", i ? ", " : "", i % 16 ? "" : "\"\n        \"", i);
    bsm_buffer_add(source, "}, \"\n        \"");
}

static void write_constraints(bsm_buffer *source, int columns, const char *rows) {
    bsm_buffer_add(source, ";}\"\n        : ");
    for (int i = 0; i < columns / 2; i++)
        bsm_buffer_add(source, "%s\"+f\"(d[%d])", !i ? "" : i % 8 ? ", " : ",\n          ", i);
    bsm_buffer_add(source, "\n        : %s, \"l\"(b), \"r\"(int(accumulate)));\n}\n#endif\n", rows);
}

void bsm_sm90_write_mma(const bsm_sm90_layout *l, bsm_type row_type, bsm_type column_type, bsm_buffer *source) {
    const bool in_registers = l->mainloop->rows_from_registers;
    const int a = l->mma_n / 2, b = a + (in_registers ? 4 : 1); // the numbers of the asm's operands
    bsm_buffer_add(source,
                   UNLESS_EMULATED "template <> DEVICE void mma<%s, %s>(float (&d)[%d], %s, u64 b, bool accumulate) {\n"
                                   "    asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0;\"",
                   bsm_type_name(row_type), bsm_type_name(column_type), l->mma_n / 2,
                   in_registers ? "const u32 (&a)[4]" : "u64 a", b + 1);
    write_instruction(source, l->mma_n, row_type, column_type);
    if (in_registers)
        bsm_buffer_add(source, "{%%%d, %%%d, %%%d, %%%d}, %%%d, p, 1, 1", a, a + 1, a + 2, a + 3, b);
    else
        bsm_buffer_add(source, "%%%d, %%%d, p, 1, 1", a, b);
    if (bsm_type_of(row_type)->bits == 16) { // whether each operand in shared memory is transposed
        if (!in_registers) bsm_buffer_add(source, ", %d", !l->k_major[l->swap]);
        bsm_buffer_add(source, ", %d", !in_registers && !l->k_major[!l->swap]);
    }
    write_constraints(source, l->mma_n,
                      in_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}
