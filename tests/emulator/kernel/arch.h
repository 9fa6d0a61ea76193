// Read ahead of a kernel's source. It takes the include guards of templates/arch/ and of the generated wgmma wrapper,
// and stands in for them. What is not here is in instructions.h.
#ifndef BSM_ARCH_COMMON_CUH
#define BSM_ARCH_COMMON_CUH
#define BSM_ARCH_SM90_CUH
#define BSM_ARCH_STREAMING_CUH
#define BSM_ARCH_MMA_CUH
#define BSM_ARCH_BEFORE_HOPPER_CUH
#define BSM_ARCH_MMA_SYNC_CUH
#define BSM_ARCH_SM100_CUH
#define BSM_ARCH_SM120_CUH

#include "builtins.h"

#define DEVICE inline

using namespace emulator::arch;

namespace emulator {
template <int WORDS> struct alignas(4 * WORDS) Aligned { u32 words[WORDS]; };

template <class T> T load(u32 from) { return *static_cast<T *>(shared_pointer(from, sizeof(T), Access::READ)); }
template <class T> void store(u32 to, T value) {
    *static_cast<T *>(shared_pointer(to, sizeof(T), Access::WRITE)) = value;
}

template <class Type> constexpr Element element_of(Type type) {
    return type == Type::BF16   ? Element::BF16
           : type == Type::FP16 ? Element::FP16
           : type == Type::E4M3 ? Element::E4M3
           : type == Type::E5M2 ? Element::E5M2
                                : Element::E2M1;
}

template <auto TYPE, bool K_MAJOR> Operand operand(u64 descriptor) {
    using Type = decltype(TYPE);
    static_assert(TYPE != Type::FP32, "wgmma takes 8-bit or 16-bit elements");
    static_assert(K_MAJOR || TYPE == Type::BF16 || TYPE == Type::FP16, "wgmma transposes only 16-bit elements");
    return {descriptor, element_of(TYPE), K_MAJOR};
}

template <int N, auto A, bool A_K_MAJOR, auto B, bool B_K_MAJOR>
void wgmma(float (&d)[N / 2], const u32 *a_fragment, u64 a, u64 b, bool accumulate) {
    using Type = decltype(A);
    static_assert(N >= 8 && N <= 256 && N % 8 == 0, "wgmma's N is a multiple of 8 up to 256");
    static_assert(A == B || ((A == Type::E4M3 || A == Type::E5M2) && (B == Type::E4M3 || B == Type::E5M2)),
                  "wgmma mixes only 8-bit types");
    start_mma(d, N, a_fragment, operand<A, A_K_MAJOR>(a), operand<B, B_K_MAJOR>(b), accumulate);
}

template <class Parameter> Parameter parameter_of(void (*kernel)(Parameter));

template <auto KERNEL> constexpr Entry entry(u32 max_threads = 0, u32 min_blocks = 0) {
    using Parameter = decltype(parameter_of(KERNEL));
    return {[](const void *parameter) { KERNEL(*static_cast<const Parameter *>(parameter)); }, sizeof(Parameter),
            max_threads, min_blocks};
}
} // namespace emulator

// The prelude defines these after this header.
extern const bool ROW_K_MAJOR, COLUMN_K_MAJOR;

template <auto A, auto B, int COUNT> void mma(float (&d)[COUNT], u64 a, u64 b, bool accumulate) {
    emulator::wgmma<2 * COUNT, A, ROW_K_MAJOR, B, COLUMN_K_MAJOR>(d, nullptr, a, b, accumulate);
}
template <auto A, auto B, int COUNT> void mma(float (&d)[COUNT], const u32 (&a)[4], u64 b, bool accumulate) {
    emulator::wgmma<2 * COUNT, A, true, B, COLUMN_K_MAJOR>(d, a, 0, b, accumulate);
}

template <auto A, auto B> void warp_mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    emulator::multiply_in_warp({d, a, b, emulator::element_of(A), emulator::element_of(B)});
}
template <auto A, auto B, auto SCALE>
void block_scaled_mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2], u32 a_scales, u32 b_scales) {
    using Type = decltype(A);
    constexpr u32 COUNT = SCALE == Type::E4M3 ? 4 : A == Type::E2M1 ? 2 : 1;
    emulator::multiply_in_warp({d, a, b, emulator::element_of(A), emulator::element_of(B), COUNT, a_scales, b_scales});
}
template <int SCALES> void tensor_mma(u32 sums, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool add) {
    emulator::start_tensor_mma({sums, {a, b}, instruction, {a_scales, b_scales}, SCALES, add});
}
template <bool TRANSPOSE, int COUNT> void load_matrices(u32 (&m)[COUNT], u32 row) {
    emulator::load_matrix_rows(m, COUNT, row, TRANSPOSE);
}
template <int PENDING> void wait_for_copy_groups() { emulator::wait_for_committed_copies(PENDING); }

template <u32 MASK> u32 select_bits(u32 ones, u32 zeros) { return (ones & MASK) | (zeros & ~MASK); }
inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u32 bytes = __byte_perm(low, high, selectors);
    for (int i = 0; i < 4; i++)
        if (selectors >> 4 * i & 8) bytes = (bytes & ~(0xFFU << 8 * i)) | (bytes >> (8 * i + 7) & 1) * 0xFFU << 8 * i;
    return bytes;
}
template <int HALF> u16 half_of(u32 pair) { return u16(pair >> 16 * HALF); }
inline u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }
inline int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }
inline float load_shared(u32 from) { return emulator::load<float>(from); }
inline float2 load_shared2(u32 from) { return emulator::load<float2>(from); }
inline float4 load_shared4(u32 from) { return emulator::load<float4>(from); }
inline uint2 load_shared_word_pair(u32 from) { return emulator::load<uint2>(from); }
inline uint4 load_shared_words(u32 from) { return emulator::load<uint4>(from); }
template <int BYTES> u32 load_shared_bytes(u32 from) {
    return BYTES == 1 ? emulator::load<u8>(from) : BYTES == 2 ? emulator::load<u16>(from) : emulator::load<u32>(from);
}
inline void store_shared(u32 to, float v) { emulator::store(to, v); }
template <int BYTES> void store_shared_bytes(u32 to, u32 v) {
    if constexpr (BYTES == 1) emulator::store(to, u8(v));
    if constexpr (BYTES == 2) emulator::store(to, u16(v));
}
inline void store_shared4(u32 to, const u32 (&v)[4]) { emulator::store(to, uint4{v[0], v[1], v[2], v[3]}); }

template <int WORDS> void load_global(u32 *v, const void *from, u64) {
    for (int i = 0; i < WORDS; i++) v[i] = static_cast<const emulator::Aligned<WORDS> *>(from)->words[i];
}
template <int WORDS> void store_global(void *to, const u32 *v, u64) {
    for (int i = 0; i < WORDS; i++) static_cast<emulator::Aligned<WORDS> *>(to)->words[i] = v[i];
}

template <int BYTES> u32 load_once(const void *from, u64) {
    return BYTES == 1   ? *static_cast<const u8 *>(from)
           : BYTES == 2 ? *static_cast<const u16 *>(from)
                        : *static_cast<const u32 *>(from);
}
inline void load_unit_once(u32 *v, const void *from, u64 policy) { load_global<4>(v, from, policy); }

inline void copy_cached_unit_if(bool wanted, u32 to, const void *from, bool exists) {
    if (wanted) copy_unit_async(to, from, exists);
}
inline void copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier, u64) { copy_bulk(to, from, bytes, barrier); }
inline void copy_unit_async(u32 to, const void *from, bool exists, u64) { copy_unit_async(to, from, exists); }

template <int COUNT> void grow_registers() { emulator::set_registers(COUNT, true); }
template <int COUNT> void shrink_registers() { emulator::set_registers(COUNT, false); }
template <int PENDING> void tma_store_wait() { emulator::wait_for_stores(PENDING); }
template <int PENDING> void mma_wait() { emulator::wait_for_mmas(PENDING); }
template <bool TRANSPOSE> void store_matrices(u32 row, u32 m0, u32 m1, u32 m2, u32 m3) {
    emulator::store_matrix_rows(row, {m0, m1, m2, m3}, TRANSPOSE);
}

// Kernels never overlap, memory is sequentially consistent, and the host compiler sees the accumulators escape.
inline void let_main_kernel_start() {}
inline void copy_async_if(bool wanted, u32 to, const void *from, u32 bytes = 4) {
    if (wanted) copy_async(to, from, bytes);
}
inline void prefetch_into_l2(const void *) {}
inline void end_fetch(u32) {}
inline void tensor_fence_before_sync() {}
inline void tensor_fence_after_sync() {}
inline void barrier_wait_cluster(u32 barrier, u32 parity) { barrier_wait(barrier, parity); }
template <class T> void keep_in_register(T &) {}
template <class T, int COUNT> void pin_registers(T (&)[COUNT]) {}
inline void pinned_fma(float &sum, float scale, float partial) { sum = fmaf(scale, partial, sum); }

#endif
