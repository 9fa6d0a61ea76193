// Reading and writing elements. The generator writes the enums from its own tables.
#ifndef BSM_TYPES_CUH
#define BSM_TYPES_CUH

#include "arch/common.cuh"
#include "enums.cuh"

template <Type TYPE> constexpr int BITS_OF = TYPE_BITS[TYPE];

template <int BITS> struct Unsigned { using Type = u8; };
template <> struct Unsigned<16> { using Type = u16; };
template <> struct Unsigned<32> { using Type = u32; };

template <Type TYPE> DEVICE u32 pack(float low, float high) {
    static_assert(TYPE == BF16 || TYPE == FP16);
    return TYPE == BF16 ? pack_bf16(low, high) : pack_fp16(low, high);
}

template <Type TYPE> DEVICE float read_element(const void *array, i64 index) {
    static_assert(TYPE == FP32 || TYPE == BF16 || TYPE == FP16);
    if constexpr (TYPE == FP32) return static_cast<const float *>(array)[index];
    const u16 bits = static_cast<const u16 *>(array)[index];
    return TYPE == BF16 ? __uint_as_float(u32(bits) << 16) : widen_fp16(bits);
}

template <Type TYPE> DEVICE void write_element(void *array, i64 index, float value) {
    if constexpr (TYPE == FP32)
        static_cast<float *>(array)[index] = value;
    else
        static_cast<u16 *>(array)[index] = u16(pack<TYPE>(value, 0));
}

// `index` is even.
template <Type TYPE> DEVICE void write_pair(void *array, i64 index, float first, float second) {
    if constexpr (TYPE == FP32)
        *reinterpret_cast<float2 *>(static_cast<float *>(array) + index) = float2{first, second};
    else
        *reinterpret_cast<u32 *>(static_cast<u16 *>(array) + index) = pack<TYPE>(first, second);
}

#endif
