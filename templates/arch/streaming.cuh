// The instructions of the conversions, which a fused epilogue shares.
#ifndef BSM_ARCH_STREAMING_CUH
#define BSM_ARCH_STREAMING_CUH

#include "arch/common.cuh"

// ---- One, two or four words of global memory, under an L2 eviction policy

template <int WORDS> DEVICE void load_global(u32 *v, const void *from, u64 policy) {
    if constexpr (WORDS == 1)
        asm volatile("ld.global.L2::cache_hint.b32 %0, [%1], %2;" : "=r"(v[0]) : "l"(from), "l"(policy));
    if constexpr (WORDS == 2)
        asm volatile("ld.global.L2::cache_hint.v2.b32 {%0, %1}, [%2], %3;"
                     : "=r"(v[0]), "=r"(v[1])
                     : "l"(from), "l"(policy));
    if constexpr (WORDS == 4)
        asm volatile("ld.global.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "l"(from), "l"(policy));
}

template <int WORDS> DEVICE void store_global(void *to, const u32 *v, u64 policy) {
    if constexpr (WORDS == 1)
        asm volatile("st.global.L2::cache_hint.b32 [%0], %1, %2;" ::"l"(to), "r"(v[0]), "l"(policy));
    if constexpr (WORDS == 2)
        asm volatile("st.global.L2::cache_hint.v2.b32 [%0], {%1, %2}, %3;" ::"l"(to), "r"(v[0]), "r"(v[1]),
                     "l"(policy));
    if constexpr (WORDS == 4)
        asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;"
                     :
                     : "l"(to), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "l"(policy));
}

// As copy_unit_async() in common.cuh.
DEVICE void copy_unit_async(u32 to, const void *from, bool exists, u64 policy) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;"
                 :
                 : "r"(to), "l"(from), "r"(exists ? 16 : 0), "l"(policy)
                 : "memory");
}

// ---- The larger magnitude of two, with any sign. Unless NaN wins, a number beats it.

DEVICE u32 larger_bf16(u32 a, u32 b, bool nan_wins) {
    if (nan_wins)
        asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else
        asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 larger_fp16(u32 a, u32 b, bool nan_wins) {
    if (nan_wins)
        asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else
        asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE float larger_fp32(float a, float b, bool nan_wins) {
    if (nan_wins)
        asm("max.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else
        asm("max.xorsign.abs.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// ---- These two round to nearest even and saturate. Any NaN becomes 0x7F.

DEVICE u16 pack_e4m3(float low, float high) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u16 pack_e5m2(float low, float high) {
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

// Within one unit in the last place. Subnormals count as zero, going in and coming out.
DEVICE float rough_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Likewise, within two units.
DEVICE float rough_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#endif
