// The vocabulary of preludes. The generator lists the same names in the same order.
#ifndef BSM_TYPES_CUH
#define BSM_TYPES_CUH

#include "arch/common.cuh"

enum Type { BF16, FP16, FP32, E4M3, E5M2, E2M1, E8M0, INT32 };
enum Layout { ROW_MAJOR, COLUMN_MAJOR, SHUFFLED, TILED_128X4, TILED_8X4 };
enum Scaling { UNSCALED, PER_TENSOR, PER_ROW, PER_BLOCK };
enum Grouping { UNGROUPED, BATCH, CONTIGUOUS, MASKED, OFFSETS };
enum Addend { NO_ADDEND, VECTOR, MATRIX };

template <Type TYPE>
constexpr int BITS_OF = TYPE == FP32                   ? 32
                        : TYPE == BF16 || TYPE == FP16 ? 16
                        : TYPE == E2M1                 ? 4
                                                       : 8;

template <Type TYPE> DEVICE u32 pack(float low, float high) {
    return TYPE == BF16 ? pack_bf16(low, high) : pack_fp16(low, high);
}

template <Type TYPE> DEVICE float read_element(const void *array, i64 index) {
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
