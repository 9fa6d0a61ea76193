// CUDA's keywords, types and built-in functions. Like NVRTC, it brings in no C library header.
#ifndef BSM_EMULATOR_BUILTINS_H
#define BSM_EMULATOR_BUILTINS_H

#include "instructions.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

static const emulator::Index &threadIdx = emulator::place.thread, &blockIdx = emulator::place.block;
static const emulator::Index &blockDim = emulator::place.block_size, &gridDim = emulator::place.grid_size;

namespace emulator {
template <class T> struct alignas(2 * sizeof(T)) Vector2 { T x, y; };
template <class T> struct alignas(4 * sizeof(T)) Vector4 { T x, y, z, w; };
template <class T> struct Same { using Type = T; };
template <class T> T exchange(T *at, T value) {
    const T old = *at;
    *at = value;
    return old;
}
} // namespace emulator

using size_t = decltype(sizeof 0);
using float2 = emulator::Vector2<float>;
using float4 = emulator::Vector4<float>;
using uint2 = emulator::Vector2<u32>;
using uint4 = emulator::Vector4<u32>;
using int2 = emulator::Vector2<int>;
using int4 = emulator::Vector4<int>;
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(u32 x, u32 y) { return {x, y}; }
inline uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }

extern "C" {
float fmaf(float, float, float), fminf(float, float), fmaxf(float, float), powf(float, float), ldexpf(float, int);
float fabsf(float), sqrtf(float), expf(float), log1pf(float), exp2f(float), logf(float), log2f(float), sinf(float),
    cosf(float);
float rintf(float), floorf(float), ceilf(float), truncf(float), copysignf(float, float);
double fma(double, double, double), fmin(double, double), fmax(double, double), ldexp(double, int);
double fabs(double), sqrt(double), exp2(double), log2(double), rint(double), floor(double), ceil(double);
double exp(double), erf(double), tanh(double);
float erff(float);
int printf(const char *, ...);
}
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }

// CUDA's min and max take mixed types, and prefer a number to a NaN.
template <class A, class B, class R = decltype(A() + B())> R min(A a, B b) { return R(a) < R(b) || b != b ? a : b; }
template <class A, class B, class R = decltype(A() + B())> R max(A a, B b) { return R(a) > R(b) || b != b ? a : b; }

inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(i64 bits) { return __builtin_bit_cast(double, bits); }
inline i64 __double_as_longlong(double value) { return __builtin_bit_cast(i64, value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; } // The host compiler fuses nothing at -O1.
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }
inline u32 __funnelshift_l(u32 low, u32 high, u32 by) { return (u64(high) << 32 | low) << by % 32 >> 32; }
inline u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }
inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int __clz(u32 bits) { return bits ? __builtin_clz(bits) : 32; }
inline u32 __byte_perm(u32 low, u32 high, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; i++) result |= u32((u64(high) << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return result;
}
inline u32 __vmaxu2(u32 a, u32 b) { return max(a & 0xFFFF, b & 0xFFFF) | max(a >> 16, b >> 16) << 16; }
inline u32 __viaddmax_u16x2(u32 a, u32 b, u32 c) {
    return __vmaxu2(((a + b) & 0xFFFF) | ((a >> 16) + (b >> 16)) << 16, c);
}
inline u32 __dp2a_lo(u32 halves, u32 bytes, u32 sum) {
    return sum + (halves & 0xFFFF) * (bytes & 0xFF) + (halves >> 16) * (bytes >> 8 & 0xFF);
}
inline u32 __vabsdiffu4(u32 a, u32 b) {
    u32 result = 0;
    for (int at = 0; at < 32; at += 8) result |= u32(__builtin_abs(int(a >> at & 0xFF) - int(b >> at & 0xFF))) << at;
    return result;
}
template <class T> T __ldg(const T *from) { return *from; }

// One thread runs at a time, so plain operations are atomic.
template <class T> T atomicAdd(T *at, typename emulator::Same<T>::Type x) { return emulator::exchange(at, *at + x); }
template <class T> T atomicAnd(T *at, typename emulator::Same<T>::Type x) { return emulator::exchange(at, *at & x); }
template <class T> T atomicOr(T *at, typename emulator::Same<T>::Type x) { return emulator::exchange(at, *at | x); }
template <class T> T atomicMin(T *at, typename emulator::Same<T>::Type x) {
    return emulator::exchange(at, min(*at, x));
}
template <class T> T atomicMax(T *at, typename emulator::Same<T>::Type x) {
    return emulator::exchange(at, max(*at, x));
}

inline void __threadfence_block() {}
inline void __syncthreads() { emulator::sync_threads(); }
inline bool __syncthreads_or(bool own) { return emulator::sync_threads_or(own); }
inline void __syncwarp(u32 lanes = ~0U) { emulator::sync_warp(lanes); }

template <class T> T __shfl_sync(u32 lanes, T value, u32 from_lane, u32 width = 32) {
    u64 bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator::shuffle(lanes, bits, threadIdx.x % 32 / width * width + from_lane % width);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}
template <class T> T __shfl_up_sync(u32 lanes, T value, u32 by) {
    return __shfl_sync(lanes, value, threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T> T __shfl_xor_sync(u32 lanes, T value, u32 flip) {
    return __shfl_sync(lanes, value, threadIdx.x ^ flip);
}
inline u32 __reduce_max_sync(u32 lanes, u32 value) {
    for (u32 flip = 1; flip < 32; flip *= 2) value = max(value, __shfl_xor_sync(lanes, value, flip));
    return value;
}
inline u32 __reduce_add_sync(u32 lanes, u32 value) {
    for (u32 flip = 1; flip < 32; flip *= 2) value += __shfl_xor_sync(lanes, value, flip);
    return value;
}
inline bool __all_sync(u32 lanes, bool holds) { return !__reduce_max_sync(lanes, !holds); }

#endif
