// Test data, a float64 reference and the comparison. It shares no code with the kernels that it judges.
#include "harness_args.h"
#include "types.cuh"

struct Encoding {
    int bytes, mantissa_bits, bias;
    u32 largest; // finite, without the sign
};

DEVICE Encoding encoding_of(int type) {
    switch (type) {
    case BF16:
        return {2, 7, 127, 0x7F7F};
    case FP16:
        return {2, 10, 15, 0x7BFF};
    case E4M3:
        return {1, 3, 7, 0x7E};
    case E5M2:
        return {1, 2, 15, 0x7B};
    default:
        return {4, 23, 127, 0x7F7FFFFF};
    }
}

DEVICE float power_of_two(int exponent) { return __uint_as_float(u32(exponent + 127) << 23); }

// Infinities decode to NaN.
DEVICE float decode(u32 bits, const Encoding &e) {
    const u32 sign = 1u << (8 * e.bytes - 1), magnitude = bits & (sign - 1);
    if (magnitude > e.largest) return __uint_as_float(0x7FFFFFFF);
    const float value = __uint_as_float(magnitude << (23 - e.mantissa_bits)) * power_of_two(127 - e.bias);
    return bits & sign ? -value : value;
}

// Rounds ties away from zero and saturates, which is good enough for making up data.
DEVICE u32 encode(float value, const Encoding &e) {
    const int dropped = 23 - e.mantissa_bits;
    const u32 bits = __float_as_uint(fabsf(value) * power_of_two(e.bias - 127));
    return min((bits + (1u << dropped >> 1)) >> dropped, e.largest) | u32(value < 0) << (8 * e.bytes - 1);
}

DEVICE i64 index_of(const bsm_array &array, i64 group, i64 row, i64 column) {
    return group * array.group_stride + row * array.row_stride + column * array.column_stride;
}

DEVICE float read(const bsm_array &array, i64 group, i64 row, i64 column) {
    const Encoding e = encoding_of(array.type);
    const i64 at = index_of(array, group, row, column);
    if (e.bytes == 1) return decode(static_cast<const u8 *>(array.data)[at], e);
    if (e.bytes == 2) return decode(static_cast<const u16 *>(array.data)[at], e);
    return decode(static_cast<const u32 *>(array.data)[at], e);
}

DEVICE void write(const bsm_array &array, i64 group, i64 row, i64 column, float value) {
    const Encoding e = encoding_of(array.type);
    const i64 at = index_of(array, group, row, column);
    if (e.bytes == 1) static_cast<u8 *>(array.data)[at] = encode(value, e);
    if (e.bytes == 2) static_cast<u16 *>(array.data)[at] = encode(value, e);
    if (e.bytes == 4) static_cast<u32 *>(array.data)[at] = encode(value, e);
}

// Calls visit(group, row, column) over the grid. A warp takes a row at a time, which keeps divisions rare.
template <class Visit> DEVICE void for_each_element(i64 groups, i64 rows, i64 columns, Visit visit) {
    const i64 warps = i64(gridDim.x) * blockDim.x / 32;
    for (i64 line = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32; line < groups * rows; line += warps) {
        const i64 group = line / rows, row = line % rows;
        for (i64 column = threadIdx.x % 32; column < columns; column += 32) visit(group, row, column);
    }
}

DEVICE u64 scramble(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ x >> 27) * 0x94D049BB133111EBull;
    return x ^ x >> 31;
}

// An element's value depends on its coordinates alone, whatever the layout and the number of rows.
extern "C" __global__ __launch_bounds__(BSM_HARNESS_THREADS) void fill(const __grid_constant__ bsm_fill_args args) {
    const bsm_array &array = args.array;
    for_each_element(array.groups, array.rows, array.columns, [&](i64 group, i64 row, i64 column) {
        const u64 bits = scramble(scramble(args.seed + group) + (u64(row) << 32 | column));
        const float u = float((bits >> 40) + 1) * 0x1p-24f, v = float(bits & 0xFFFFFF) * 0x1p-24f;
        const float normal = sqrtf(-2 * logf(u)) * cosf(6.2831853f * v);
        write(array, group, row, column,
              args.is_scale ? args.mean * exp2f(2 * v - 1) : args.mean + args.deviation * normal);
    });
}

DEVICE double dequantize(const bsm_reference_operand &operand, i64 group, i64 row, i64 k) {
    if (row >= operand.values.rows || k >= operand.values.columns) return 0;
    const double value = read(operand.values, group, row, k);
    if (!operand.scales.data) return value;
    return value * read(operand.scales, group, u32(row) / u32(operand.block_rows), u32(k) / u32(operand.block_k));
}

constexpr int TILE = BSM_REFERENCE_TILE, DEPTH = BSM_REFERENCE_DEPTH, SPREAD = 16, EACH = TILE / SPREAD;

struct ReferenceTiles {
    double values[2][DEPTH][TILE + 1];
    float squares[2][DEPTH][TILE + 1];
};
static_assert(sizeof(ReferenceTiles) == BSM_REFERENCE_SHARED_BYTES && SPREAD * SPREAD == BSM_HARNESS_THREADS);

// One block for each 64x64 outputs.
extern "C" __global__
__launch_bounds__(BSM_HARNESS_THREADS) void reference(const __grid_constant__ bsm_reference_args args) {
    ReferenceTiles &tiles = *reinterpret_cast<ReferenceTiles *>(shared_memory());
    const i64 rows = args.operands[0].values.rows - args.first_row, columns = args.operands[1].values.rows;
    const i64 down = (rows + TILE - 1) / TILE, across = (columns + TILE - 1) / TILE;
    const i64 group = blockIdx.x / (down * across);
    const i64 first[2] = {args.first_row + blockIdx.x / across % down * TILE, blockIdx.x % across * TILE};
    const int y = threadIdx.x / SPREAD, x = threadIdx.x % SPREAD;

    double sums[EACH][EACH] = {};
    float squares[EACH][EACH] = {};
    for (i64 k = 0; k < args.operands[0].values.columns; k += DEPTH) {
        __syncthreads();
#pragma unroll
        for (int side = 0; side < 2; side++) {
#pragma unroll 1
            for (int row = y; row < TILE; row += SPREAD) {
                const double value = dequantize(args.operands[side], group, first[side] + row, k + x);
                tiles.values[side][x][row] = value;
                tiles.squares[side][x][row] = float(value * value);
            }
        }
        __syncthreads();
#pragma unroll 2
        for (int d = 0; d < DEPTH; d++) {
#pragma unroll
            for (int e = 0; e < EACH * EACH; e++) {
                const int i = e / EACH, j = e % EACH;
                sums[i][j] += tiles.values[0][d][y + i * SPREAD] * tiles.values[1][d][x + j * SPREAD];
                squares[i][j] += tiles.squares[0][d][y + i * SPREAD] * tiles.squares[1][d][x + j * SPREAD];
            }
        }
    }

#pragma unroll
    for (int e = 0; e < EACH * EACH; e++) {
        const int i = e / EACH, j = e % EACH;
        const i64 m = first[0] + y + i * SPREAD, n = first[1] + x + j * SPREAD;
        if (m - args.first_row >= rows || n >= columns) continue;
        const float addend = args.c.data ? args.beta * read(args.c, group, m, n) : 0;
        const float slack =
            args.slack_per_norm * sqrtf(squares[i][j]) + args.slack_per_value * fabsf(float(sums[i][j]));
        args.expected[(group * rows + m - args.first_row) * columns + n] = {
            float(args.alpha * sums[i][j] + addend), fabsf(args.alpha) * slack + 0x1p-22f * fabsf(addend)};
    }
}

DEVICE void count_stray(const bsm_compare_args &args, i64 from, i64 to, i64 thread, i64 threads) {
    for (i64 at = from + thread; at < to; at += threads)
        if (static_cast<const u8 *>(args.d.data)[at] != BSM_POISON) atomicAdd(&args.verdict->stray, 1ull);
}

// Judges every output, and every byte of the guards and the padding round them.
extern "C" __global__
__launch_bounds__(BSM_HARNESS_THREADS) void compare(const __grid_constant__ bsm_compare_args args) {
    const bsm_array &d = args.d;
    const i64 rows = d.rows - args.first_row, bytes = encoding_of(d.type).bytes;
    u64 wrong = 0, first_wrong = ~0ull;
    float worst = 0;
    for_each_element(d.groups, rows, d.columns, [&](i64 group, i64 row, i64 column) {
        const u64 number = (group * rows + row) * d.columns + column;
        const bsm_expected expected = args.expected[number];
        const float error = fabsf(read(d, group, args.first_row + row, column) - expected.value);
        const float allowed = expected.slack + args.rounding * (fabsf(expected.value) + expected.slack) + args.tiniest;
        if (error <= allowed)
            worst = fmaxf(worst, error / allowed);
        else if (wrong++ == 0)
            first_wrong = number;
    });
    if (wrong) atomicAdd(&args.verdict->wrong, wrong);
    if (wrong) atomicMin(&args.verdict->first_wrong, first_wrong);
    if (__float_as_uint(worst) > args.verdict->worst) atomicMax(&args.verdict->worst, __float_as_uint(worst));

    for_each_element(d.groups, d.rows, 32, [&](i64 group, i64 row, i64 lane) {
        if (row + 1 == d.rows && group + 1 == d.groups) return;
        const i64 next = row + 1 < d.rows ? index_of(d, group, row + 1, 0) : index_of(d, group + 1, 0, 0);
        count_stray(args, index_of(d, group, row, d.columns) * bytes, next * bytes, lane, 32);
    });
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, threads = i64(gridDim.x) * blockDim.x;
    const i64 end = d.rows && d.columns ? index_of(d, d.groups - 1, d.rows - 1, d.columns) * bytes : 0;
    count_stray(args, -args.guard_bytes, 0, thread, threads);
    count_stray(args, end, args.span_bytes, thread, threads);
}
