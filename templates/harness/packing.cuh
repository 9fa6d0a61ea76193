// Packed weights, as docs/packing.md defines them. It shares no code with the kernels that write or read them.
#ifndef BSM_HARNESS_PACKING_CUH
#define BSM_HARNESS_PACKING_CUH

#include "harness/arrays.cuh"

// Past the edge, everything is zero.
DEVICE u32 bits_at(const bsm_packing_args &args, const bsm_array &array, i64 group, i64 row, i64 column) {
    if (row >= array.rows || column >= array.columns) return 0;
    return read_bits(array, group, args.from.codes.layout == SHUFFLED ? shuffled_row(row) : row, column);
}

DEVICE u32 code_at(const bsm_packing_args &args, i64 group, i64 row, i64 k) {
    const bsm_array &codes = args.from.codes;
    const u32 code = bits_at(args, codes, group, row, k);
    const bool is_zigzag = codes.type == INT4 && args.beside_fp8 && !args.from.zero_points.data;
    if (!is_zigzag || row >= codes.rows || k >= codes.columns) return code;
    return code >= 8 ? 2 * (code - 8) : 2 * (8 - code) - 1;
}

DEVICE u32 scatter_nibble(const bsm_packing_args &args, u32 code, int reg, int place) {
    const bool is_int4 = args.from.codes.type == INT4;
    if (args.beside_fp8 && is_int4) return code << (8 * place + 4 * (reg / 2));
    if (args.beside_fp8)
        return (code & 7) << (4 * place + 16 * (reg / 2)) | code >> 3 << (8 * place + 7 - 4 * (reg / 2));
    if (is_int4) return code << (16 * place + 4 * reg);
    const u32 sign = code >> 3, magnitude = code & 7;
    const u32 low = reg == 0   ? sign << 15 | magnitude << 6
                    : reg == 1 ? sign << 5 | magnitude << 28
                    : reg == 2 ? sign << 2 | magnitude << 25
                               : sign << 3 | (magnitude & 1) << 4 | magnitude >> 1;
    return place ? low << 16 | low >> 16 : low;
}

// `at` counts words from the start of a half.
DEVICE u32 word_of_codes(const bsm_packing_args &args, i64 group, i64 first_row, i64 first_k, int at) {
    const int bits = encoding_of(args.from.codes.type).bits, run = args.beside_fp8 ? 4 : 2;
    const int lane = at / 4 % 32, slab = at / (32 * bits), word = at % (32 * bits) / 128 * 4 + at % 4;
    u32 result = 0;
    for (int element = word * 32 / bits; element < (word + 1) * 32 / bits; element++) {
        const int fragment = element / (4 * run), place = element % run, number = element / run % 4;
        const int reg = bits == 4 && args.beside_fp8 ? number % 2 * 2 + number / 2 : number;
        const i64 row = first_row + 16 * slab + reg % 2 * 8 + lane / 4;
        const i64 k = first_k + (8 * fragment + 4 * (reg / 2) + lane % 4) * run + place;
        const u32 code = code_at(args, group, row, k);
        result |= bits == 4 ? scatter_nibble(args, code, reg, place) : code << element * bits % 32;
    }
    return result;
}

// `at` counts bytes from the start of the scales of `count` groups.
DEVICE u32 byte_of_scales(const bsm_packing_args &args, i64 group, i64 first_row, i64 first_column, int count, int at) {
    const int bytes = encoding_of(args.from.scales.type).bits / 8, zero_points_at = 64 * count * bytes;
    const int pair = at < zero_points_at ? at / bytes / 2 : at - zero_points_at;
    const i64 upper = first_row + pair / count / 8 * 16 + pair / count % 8, column = first_column + pair % count;
    if (at < zero_points_at)
        return bits_at(args, args.from.scales, group, upper + at / bytes % 2 * 8, column) >> at % bytes * 8 & 255;
    return (bits_at(args, args.from.zero_points, group, upper, column) & 15) |
           (bits_at(args, args.from.zero_points, group, upper + 8, column) & 15) << 4;
}

DEVICE u32 packed_word(const bsm_packing_args &args, i64 group, i64 strip, i64 at) {
    const int count = args.block_k ? max(64 / args.block_k, 1) : 1,
              blocks = args.block_k ? 128 / args.block_k / count : 0;
    const int half_bytes = 512 * encoding_of(args.from.codes.type).bits;
    const int block_bytes =
        !args.from.scales.data
            ? 0
            : count * (8 * encoding_of(args.from.scales.type).bits + (args.from.zero_points.data ? 32 : 0));
    const auto word_of_scales = [&](i64 block, int within) {
        u32 word = 0;
        for (int i = 0; i < 4; i++)
            word |= byte_of_scales(args, group, 64 * strip, block * count, count, within + i) << 8 * i;
        return word;
    };
    const int head = args.block_k ? 0 : block_bytes, second_half = half_bytes + blocks * block_bytes;
    if (at < head) return word_of_scales(0, at);
    const i64 step = (at - head) / (second_half + half_bytes);
    const int within = (at - head) % (second_half + half_bytes);
    if (within < half_bytes) return word_of_codes(args, group, 64 * strip, 128 * step, within / 4);
    if (within >= second_half)
        return word_of_codes(args, group, 64 * strip, 128 * step + 64, (within - second_half) / 4);
    return word_of_scales(step * blocks + (within - half_bytes) / block_bytes, (within - half_bytes) % block_bytes);
}

KERNEL expect_packed(const bsm_packing_args &args) {
    const i64 across = args.to.columns / 4, threads = i64(gridDim.x) * blockDim.x;
    for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < args.to.groups * args.to.rows * across; i += threads) {
        const i64 group = i / across / args.to.rows, strip = i / across % args.to.rows, at = i % across * 4;
        static_cast<u32 *>(args.to.data)[index_of(args.to, group, strip, at) / 4] = packed_word(args, group, strip, at);
    }
}

#endif
