// The instructions of the portable GEMM. All are Ampere's, except the FP8 MMA, which came with Ada.
#include "types.cuh"

#ifndef BSM_ARCH_MMA_SYNC_CUH
#define BSM_ARCH_MMA_SYNC_CUH

DEVICE uint2 load_shared_word_pair(u32 from) {
    uint2 v;
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "r"(from) : "memory");
    return v;
}

// Lanes 8 i to 8 i + 7 give the addresses of the rows of matrix i, which has 8x8 elements of 16 bits.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&m)[2], u32 row) {
#define LDMATRIX(form)                                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0, %1}, [%2];"                                    \
                 : "=r"(m[0]), "=r"(m[1])                                                                              \
                 : "r"(row)                                                                                            \
                 : "memory")
    if constexpr (TRANSPOSE) LDMATRIX(".trans");
    if constexpr (!TRANSPOSE) LDMATRIX("");
#undef LDMATRIX
}

template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&m)[4], u32 row) {
#define LDMATRIX(form)                                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"                            \
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                                                      \
                 : "r"(row)                                                                                            \
                 : "memory")
    if constexpr (TRANSPOSE) LDMATRIX(".trans");
    if constexpr (!TRANSPOSE) LDMATRIX("");
#undef LDMATRIX
}

// Adds 16 rows times 8 columns, over 32 bytes of K.
template <Type ROWS, Type COLUMNS> DEVICE void warp_mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define MMA(shape, types)                                                                                              \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." types ".f32 "                                               \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                     \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (ROWS == BF16) MMA("m16n8k16", "bf16.bf16");
    if constexpr (ROWS == FP16) MMA("m16n8k16", "f16.f16");
    if constexpr (ROWS == E4M3 && COLUMNS == E4M3) MMA("m16n8k32", "e4m3.e4m3");
    if constexpr (ROWS == E4M3 && COLUMNS == E5M2) MMA("m16n8k32", "e4m3.e5m2");
    if constexpr (ROWS == E5M2 && COLUMNS == E4M3) MMA("m16n8k32", "e5m2.e4m3");
    if constexpr (ROWS == E5M2 && COLUMNS == E5M2) MMA("m16n8k32", "e5m2.e5m2");
#undef MMA
}

#endif
