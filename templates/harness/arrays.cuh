// How the harness reads and writes arrays of any type and layout.
#ifndef BSM_HARNESS_ARRAYS_CUH
#define BSM_HARNESS_ARRAYS_CUH

#include "harness/args.h"
#include "types.cuh"

struct Encoding {
    int bits, mantissa_bits, bias;
    u32 largest; // finite, without the sign
};

DEVICE Encoding encoding_of(int type) {
    switch (type) {
    case BF16:
        return {16, 7, 127, 0x7F7F};
    case FP16:
        return {16, 10, 15, 0x7BFF};
    case E4M3:
        return {8, 3, 7, 0x7E};
    case E5M2:
        return {8, 2, 15, 0x7B};
    case E2M1:
        return {4, 1, 1, 7};
    case E8M0:
        return {8, 0, 127, 0xFE};
    case INT4: // of the integers, only the bits count
        return {4, 0, 0, 15};
    case BYTE:
        return {8, 0, 0, 255};
    default:
        return {32, 23, 127, 0x7F7FFFFF};
    }
}

DEVICE float power_of_two(int exponent) { return __uint_as_float(u32(exponent + 127) << 23); }

// Infinities decode to NaN.
DEVICE float decode(u32 bits, const Encoding &e) {
    if (e.bias == 0) return bits;
    const u32 sign = 1u << (e.mantissa_bits ? e.bits - 1 : e.bits), magnitude = bits & (sign - 1);
    if (magnitude > e.largest) return __uint_as_float(0x7FFFFFFF);
    if (e.mantissa_bits == 0 && bits == 0) return 0x1p-127f;
    const float value = __uint_as_float(magnitude << (23 - e.mantissa_bits)) * power_of_two(127 - e.bias);
    return bits & sign ? -value : value;
}

DEVICE i64 index_of(const bsm_array &array, i64 group, i64 row, i64 column) {
    const i64 first = group * array.group_stride;
    if (array.layout == TILED_128X4)
        return first + row / 128 * array.row_stride + column / 4 * 512 + row % 32 * 16 + row % 128 / 32 * 4 +
               column % 4;
    if (array.layout == TILED_8X4)
        return first + row / 8 * array.row_stride + column / 4 * 32 + row % 8 * 4 + column % 4;
    return first + row * array.row_stride + column * array.column_stride;
}

DEVICE i64 shuffled_row(i64 row) { return row / 32 * 32 + row % 4 * 8 + row % 32 / 4; }

DEVICE u32 read_bits(const bsm_array &array, i64 group, i64 row, i64 column) {
    const int bits = encoding_of(array.type).bits;
    const i64 at = index_of(array, group, row, column);
    if (bits == 4) return static_cast<const u8 *>(array.data)[at / 2] >> at % 2 * 4 & 15;
    if (bits == 8) return static_cast<const u8 *>(array.data)[at];
    if (bits == 16) return static_cast<const u16 *>(array.data)[at];
    return static_cast<const u32 *>(array.data)[at];
}

DEVICE float read(const bsm_array &array, i64 group, i64 row, i64 column) {
    return decode(read_bits(array, group, row, column), encoding_of(array.type));
}

DEVICE int zero_point_of(const bsm_array &zero_points, i64 group, i64 row, i64 column) {
    return zero_points.data ? read_bits(zero_points, group, row, column) & 15 : 8;
}

// Elements of four bits are written two at a time.
DEVICE void write_bits(const bsm_array &array, i64 group, i64 row, i64 column, u32 code) {
    const int bits = encoding_of(array.type).bits;
    const i64 at = index_of(array, group, row, column);
    if (bits <= 8) static_cast<u8 *>(array.data)[bits == 4 ? at / 2 : at] = code;
    if (bits == 16) static_cast<u16 *>(array.data)[at] = code;
    if (bits == 32) static_cast<u32 *>(array.data)[at] = code;
}

// Calls visit(group, row, column) over the grid. A warp takes a run of one row at a time, which keeps divisions rare.
template <class Visit> DEVICE void for_each_element(i64 groups, i64 rows, i64 columns, Visit visit) {
    const i64 warps = i64(gridDim.x) * blockDim.x / 32, runs = (columns + BSM_HARNESS_RUN - 1) / BSM_HARNESS_RUN;
    for (i64 run = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32; run < groups * rows * runs; run += warps) {
        const i64 line = run / runs, group = line / rows, row = line % rows, first = run % runs * BSM_HARNESS_RUN;
        const i64 end = first + BSM_HARNESS_RUN < columns ? first + BSM_HARNESS_RUN : columns;
        for (i64 column = first + threadIdx.x % 32; column < end; column += 32) visit(group, row, column);
    }
}

#endif
