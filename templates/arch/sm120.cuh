// The block-scaled MMA of Blackwell's RTX cards.
#include "types.cuh"

#ifndef BSM_ARCH_SM120_CUH
#define BSM_ARCH_SM120_CUH

// Adds 16 rows times 8 columns, over 32 bytes of K, which have one, two or four scales. Those lie in a word's lowest
// bytes. With selectors of 0, lane 4 r brings the scales of row r and of column r, and lane 4 r + 1 those of row r + 8.
template <Type ROWS, Type COLUMNS, Type SCALE>
DEVICE void block_scaled_mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2], u32 row_scales, u32 column_scales) {
#define MMA(shape, kind, count, types, scale)                                                                          \
    asm volatile(                                                                                                      \
        "mma.sync.aligned." shape ".row.col.kind::" kind ".block_scale.scale_vec::" count ".f32." types ".f32." scale  \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};"                   \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(row_scales), "r"(column_scales))
    if constexpr (ROWS == E4M3 && COLUMNS == E4M3) MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e4m3", "ue8m0");
    if constexpr (ROWS == E4M3 && COLUMNS == E5M2) MMA("m16n8k32", "mxf8f6f4", "1X", "e4m3.e5m2", "ue8m0");
    if constexpr (ROWS == E5M2 && COLUMNS == E4M3) MMA("m16n8k32", "mxf8f6f4", "1X", "e5m2.e4m3", "ue8m0");
    if constexpr (ROWS == E5M2 && COLUMNS == E5M2) MMA("m16n8k32", "mxf8f6f4", "1X", "e5m2.e5m2", "ue8m0");
    if constexpr (ROWS == E2M1 && SCALE == E8M0) MMA("m16n8k64", "mxf4", "2X", "e2m1.e2m1", "ue8m0");
    if constexpr (ROWS == E2M1 && SCALE == E4M3) MMA("m16n8k64", "mxf4nvf4", "4X", "e2m1.e2m1", "ue4m3");
#undef MMA
}

#endif
