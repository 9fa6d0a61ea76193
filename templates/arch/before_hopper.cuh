// Ampere's way to do what the shared templates ask of later instructions. Whatever is included after this gets it.
#ifndef BSM_ARCH_BEFORE_HOPPER_CUH
#define BSM_ARCH_BEFORE_HOPPER_CUH

#include "arch/streaming.cuh"

namespace ampere {

// No launch is a dependent one.
DEVICE void wait_for_previous_kernel() {}
DEVICE void let_next_kernel_start() {}
DEVICE void let_main_kernel_start() {}

DEVICE void prefetch_bulk(const void *, u32) {}

// Adding minus zero changes no product.
DEVICE u32 multiply_bf16(u32 a, u32 b) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
    return a;
}

DEVICE u32 larger_bf16(u32 a, u32 b, bool nan_wins) {
    if (nan_wins)
        asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a & 0x7FFF7FFF), "r"(b & 0x7FFF7FFF));
    else
        asm("max.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a & 0x7FFF7FFF), "r"(b & 0x7FFF7FFF));
    return a;
}

DEVICE u32 larger_fp16(u32 a, u32 b, bool nan_wins) {
    if (nan_wins)
        asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a & 0x7FFF7FFF), "r"(b & 0x7FFF7FFF));
    else
        asm("max.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a & 0x7FFF7FFF), "r"(b & 0x7FFF7FFF));
    return a;
}

DEVICE float larger_fp32(float a, float b, bool nan_wins) {
    if (!nan_wins) return fmaxf(fabsf(a), fabsf(b));
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(fabsf(a)), "f"(fabsf(b)));
    return a;
}

} // namespace ampere

#define wait_for_previous_kernel ampere::wait_for_previous_kernel
#define let_next_kernel_start ampere::let_next_kernel_start
#define let_main_kernel_start ampere::let_main_kernel_start
#define prefetch_bulk ampere::prefetch_bulk
#define multiply_bf16 ampere::multiply_bf16
#define larger_bf16 ampere::larger_bf16
#define larger_fp16 ampere::larger_fp16
#define larger_fp32 ampere::larger_fp32

#endif
