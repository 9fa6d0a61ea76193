// What every target has. All inline PTX lives in this folder, so that the tests' emulator can replace it.
#ifndef BSM_ARCH_COMMON_CUH
#define BSM_ARCH_COMMON_CUH

#define DEVICE __device__ __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

// The block's dynamic shared memory, as a pointer and as the 32-bit address that the other functions take.
DEVICE u8 *shared_memory() {
    extern __shared__ __align__(1024) u8 dynamic_shared[];
    return dynamic_shared;
}
DEVICE u32 shared_base() { return __cvta_generic_to_shared(shared_memory()); }

// Lane 0's value. The shuffle tells the compiler that it may live in a uniform register.
DEVICE int warp_uniform(int value) { return __shfl_sync(~0u, value, 0); }

// Has `value` computed here and kept, where the compiler would compute it again at each use.
DEVICE void keep_in_register(u64 &value) { asm("" : "+l"(value)); }
DEVICE void keep_in_register(u32 &value) { asm("" : "+r"(value)); }

DEVICE float load_shared(u32 from) {
    float v;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(v) : "r"(from) : "memory");
    return v;
}

DEVICE float2 load_shared2(u32 from) {
    float2 v;
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(v.x), "=f"(v.y) : "r"(from) : "memory");
    return v;
}

DEVICE float4 load_shared4(u32 from) {
    float4 v;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "r"(from)
                 : "memory");
    return v;
}

DEVICE uint4 load_shared_words(u32 from) {
    uint4 v;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(from)
                 : "memory");
    return v;
}

template <int BYTES> DEVICE u32 load_shared_bytes(u32 from) {
    u32 v;
    if constexpr (BYTES == 1) asm volatile("ld.shared.u8 %0, [%1];" : "=r"(v) : "r"(from) : "memory");
    if constexpr (BYTES == 2) asm volatile("ld.shared.u16 %0, [%1];" : "=r"(v) : "r"(from) : "memory");
    if constexpr (BYTES == 4) asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v) : "r"(from) : "memory");
    return v;
}

DEVICE void store_shared(u32 to, float v) { asm volatile("st.shared.f32 [%0], %1;" ::"r"(to), "f"(v) : "memory"); }

template <int BYTES> DEVICE void store_shared_bytes(u32 to, u32 v) {
    if constexpr (BYTES == 1) asm volatile("st.shared.u8 [%0], %1;" ::"r"(to), "r"(v) : "memory");
    if constexpr (BYTES == 2) asm volatile("st.shared.u16 [%0], %1;" ::"r"(to), "r"(v) : "memory");
}

DEVICE void store_shared4(u32 to, const u32 (&v)[4]) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3])
                 : "memory");
}

// Starts a copy of a word from global to shared memory, if `wanted`: behind a branch, ptxas would put three loads from
// shared memory before each. It reads only the first `bytes`, and writes zeros for the rest.
DEVICE void copy_async_if(bool wanted, u32 to, const void *from, u32 bytes = 4) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], 4, %2;}"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(int(wanted))
                 : "memory");
}

DEVICE void copy_async(u32 to, const void *from, u32 bytes = 4) { copy_async_if(true, to, from, bytes); }

// Starts a copy of 16 bytes from global to shared memory, or of zeros if they do not exist.
DEVICE void copy_unit_async(u32 to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
}

// The same through L1, if `wanted`.
DEVICE void copy_cached_unit_if(bool wanted, u32 to, const void *from, bool exists) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], 16, %2;}"
                 :
                 : "r"(to), "l"(from), "r"(exists ? 16 : 0), "r"(int(wanted))
                 : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void wait_for_copy_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE void prefetch_into_l2(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at) : "memory"); }

// ---- Loads from global memory that pass L1 by, under an L2 eviction policy

#define LOAD_ONCE "ld.global.L1::no_allocate.L2::cache_hint"

template <int BYTES> DEVICE u32 load_once(const void *from, u64 policy) {
    u32 v;
    if constexpr (BYTES == 1) asm volatile(LOAD_ONCE ".u8 %0, [%1], %2;" : "=r"(v) : "l"(from), "l"(policy));
    if constexpr (BYTES == 2) asm volatile(LOAD_ONCE ".u16 %0, [%1], %2;" : "=r"(v) : "l"(from), "l"(policy));
    if constexpr (BYTES == 4) asm volatile(LOAD_ONCE ".u32 %0, [%1], %2;" : "=r"(v) : "l"(from), "l"(policy));
    return v;
}

DEVICE void load_unit_once(u32 *v, const void *from, u64 policy) {
    asm volatile(LOAD_ONCE ".v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "l"(from), "l"(policy));
}

// ---- Conversions. All round to nearest even, and in a pair the first value lies in the low half.

DEVICE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 pack_fp16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float widen_fp16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u32 e4m3_to_fp16(u16 pair) {
    u32 wide;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
    return wide;
}

// These two turn an infinity into the largest finite value.
DEVICE u16 fp16_to_e4m3(u32 pair) {
    u16 narrow;
    asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(narrow) : "r"(pair));
    return narrow;
}

DEVICE u16 fp16_to_e5m2(u32 pair) {
    u16 narrow;
    asm("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;" : "=h"(narrow) : "r"(pair));
    return narrow;
}

// The bits of `ones` where the mask has ones, and those of `zeros` elsewhere. Written out, this takes two instructions.
template <u32 MASK> DEVICE u32 select_bits(u32 ones, u32 zeros) {
    asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(ones) : "r"(zeros), "n"(MASK));
    return ones;
}

// As __byte_perm, but a selector with its top bit set gives the sign of its byte, eight times.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
    return low;
}

// In these forms, taking a pair apart and putting it together cost a conversion or a multiplication nothing.
template <int HALF> DEVICE u16 half_of(u32 pair) {
    u16 halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
    return halves[HALF];
}

DEVICE u32 pair_of(u16 low, u16 high) {
    u32 pair;
    asm("mov.b32 %0, {%1, %2};" : "=r"(pair) : "h"(low), "h"(high));
    return pair;
}

// ---- Sums and products of pairs. All keep subnormals.

DEVICE u32 add_fp16(u32 a, u32 b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 fma_bf16(u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

DEVICE u32 multiply_fp16(u32 a, u32 b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 multiply_bf16(u32 a, u32 b) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

#endif
