// Test data, a float64 reference and the comparison. It shares no code with the kernels that it checks.
#ifndef BSM_HARNESS_GEMM_CUH
#define BSM_HARNESS_GEMM_CUH

#include "harness/activations.cuh"
#include "harness/arrays.cuh"

// Rounds ties away from zero and saturates, which is good enough for making up data.
DEVICE u32 encode(float value, const Encoding &e) {
    const int dropped = 23 - e.mantissa_bits;
    const u32 bits = __float_as_uint(fabsf(value) * power_of_two(e.bias - 127));
    return min((bits + (1u << dropped >> 1)) >> dropped, e.largest) | u32(value < 0) << (e.bits - 1);
}

DEVICE u64 scramble(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ x >> 27) * 0x94D049BB133111EBull;
    return x ^ x >> 31;
}

// It depends on the coordinates alone, whatever the layout and the number of rows.
DEVICE u32 make_up(const bsm_fill_args &args, i64 group, i64 row, i64 column) {
    const u64 bits = scramble(scramble(args.seed + group) + (u64(row) << 32 | column));
    const float u = float((bits >> 40) + 1) * 0x1p-24f, v = float(bits & 0xFFFFFF) * 0x1p-24f;
    const Encoding e = encoding_of(args.array.type);
    const float normal = args.mean + args.deviation * sqrtf(-2 * logf(u)) * cosf(6.2831853f * v);
    if (args.array.type == BYTE) return bits & 15; // a zero point
    if (args.array.type == INT4) return max(0, min(int(rintf(normal)) + 8, 15));
    if (!args.is_scale) return encode(normal, e);
    return encode(args.mean * exp2f(2 * v - 1) * power_of_two(args.tilt * int(column * 5 % 9 - 4) / 4), e);
}

KERNEL fill(const bsm_fill_args &args) {
    const bsm_array &array = args.array;
    const int bits = encoding_of(array.type).bits, together = bits == 4 ? 2 : 1;
    for_each_element(array.groups, array.rows, array.columns / together, [&](i64 group, i64 row, i64 number) {
        const i64 column = number * together;
        const u32 second = bits == 4 ? make_up(args, group, row, column + 1) << 4 : 0;
        write_bits(array, group, row, column, make_up(args, group, row, column) | second);
    });
}

DEVICE double dequantize(const bsm_reference_operand &operand, i64 group, i64 row, i64 k) {
    if (operand.row_tokens) {
        const i64 token = operand.row_tokens[row];
        row = token >= 0 && token < operand.values.rows ? token : operand.values.rows - 1;
    }
    if (operand.values.layout == SHUFFLED) row = shuffled_row(row);
    double value = read(operand.values, group, row, k);
    if (!operand.scales.data) return value;
    const u32 block[] = {u32(row) / u32(operand.block_rows), u32(k) / u32(operand.block_k)};
    if (operand.values.type == INT4) value -= zero_point_of(operand.zero_points, group, block[0], block[1]);
    value *= read(operand.scales, group, block[0], block[1]);
    if (!operand.is_rounded) return value;
    const u32 rounded = operand.scales.type == BF16 ? pack_bf16(value, 0) : pack_fp16(value, 0);
    return decode(rounded, encoding_of(operand.scales.type));
}

constexpr int TILE = BSM_REFERENCE_TILE, DEPTH = BSM_REFERENCE_DEPTH, SPREAD = 16, EACH = TILE / SPREAD;

struct ReferenceTiles {
    double values[2][DEPTH][TILE + 1];
    float squares[2][DEPTH][TILE + 1];
};
static_assert(sizeof(ReferenceTiles) == BSM_REFERENCE_SHARED_BYTES && SPREAD * SPREAD == BSM_HARNESS_THREADS);

// One block for each 64x64 outputs.
KERNEL reference(const bsm_reference_args &args) {
    ReferenceTiles &tiles = *reinterpret_cast<ReferenceTiles *>(shared_memory());
    const bsm_reference_box *found = args.boxes;
    for (i64 left = args.box_count; left > 1; left -= left / 2)
        if (found[left / 2].first_block <= blockIdx.x) found += left / 2;
    const bsm_reference_box &box = *found;
    const u32 block = blockIdx.x - box.first_block, across = (box.end[1] - box.first[1] + TILE - 1) / TILE;
    const i64 group = box.group,
              first[2] = {box.first[0] + block / across * TILE, box.first[1] + block % across * TILE};
    const int y = threadIdx.x / SPREAD, x = threadIdx.x % SPREAD;

    double sums[EACH][EACH] = {};
    float squares[EACH][EACH] = {};
    for (i64 k = box.first[2]; k < box.end[2]; k += DEPTH) {
        __syncthreads();
#pragma unroll 1
        for (int line = y; line < 2 * TILE; line += SPREAD) {
            const int side = line / TILE, row = line % TILE;
            const i64 at = (side ? first[1] : first[0]) + row;
            const bool inside = at < box.end[side] && k + x < box.end[2];
            const double value = inside ? dequantize(args.operands[side], group, at, k + x) : 0;
            tiles.values[side][x][row] = value;
            tiles.squares[side][x][row] = float(value * value);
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

    struct {
        double sum;
        float square;
    } results[EACH * EACH]; // in local memory, so that the last loop is compiled once
#pragma unroll
    for (int e = 0; e < EACH * EACH; e++) results[e] = {sums[e / EACH][e % EACH], squares[e / EACH][e % EACH]};
#pragma unroll 1
    for (int e = 0; e < EACH * EACH; e++) {
        const int i = e / EACH, j = e % EACH;
        const i64 m = first[0] + y + i * SPREAD, n = first[1] + x + j * SPREAD;
        if (m >= box.end[0] || n >= box.end[1]) continue;
        const float alpha = args.global_scale.data ? read(args.global_scale, group, n, 0) : args.alpha;
        const float bias = args.bias.data ? args.beta * read(args.bias, group, 0, n) : 0;
        const float slack =
            args.slack_per_norm * sqrtf(results[e].square) + args.slack_per_value * fabsf(float(results[e].sum));
        args.expected[box.expected_at + m * args.operands[1].values.rows + n] = {
            float(alpha * results[e].sum + bias), fabsf(alpha) * slack + 0x1p-22f * fabsf(bias)};
    }
}

KERNEL take_later_steps(const bsm_later_steps_args &args) {
    const bsm_expected_outputs &d = args.outputs;
    for_each_element(d.groups, d.rows - d.first_row, d.columns, [&](i64 group, i64 row, i64 column) {
        bsm_expected *sum = &expected_at(d, group, row, column), x = *sum;
        if (has_mark(x, BSM_ANYTHING) || has_mark(x, BSM_POISON)) return;
        if (d.gate)
            x = gated(args.activation, args.clamp, x, sum[d.gate == INTERLEAVED ? 1 : d.columns]);
        else if (args.activation)
            x = activated(args.activation, x);
        const float residual =
            args.residual.data ? args.residual_factor * read(args.residual, group, d.first_row + row, column) : 0;
        *sum = {x.value + residual, x.slack + (residual != 0 ? 0x1p-22f * (fabsf(residual) + fabsf(x.value)) : 0)};
    });
}

KERNEL expect_combined(const bsm_combine_reference_args &args) {
    const i64 choices = args.positions.columns, terms = args.outputs.rows == args.rows.rows ? 1 : choices;
    for_each_element(1, args.outputs.rows, args.outputs.columns, [&](i64, i64 row, i64 column) {
        double sum = 0, size = 0;
        for (i64 choice = row * terms; choice < (row + 1) * terms; choice++) {
            const i64 token = choice / choices, slot = choice % choices;
            const int position = read_bits(args.positions, 0, token, slot);
            const bool has_weight = args.weights.data && slot < args.weights.columns;
            const double weight = has_weight ? double(args.routed_scale) * read(args.weights, 0, token, slot) : 1;
            const double term = position < 0 ? 0 : weight * read(args.rows, 0, position, column);
            sum += term, size += fabs(term);
        }
        expected_at(args.outputs, 0, row, column) = {float(sum), float(0x1p-23 * (terms + 1) * size)};
    });
}

KERNEL expect_weighted_sum(const bsm_weighted_sum_args &args) {
    const i64 choices = args.rows.rows / args.outputs.rows;
    for_each_element(1, args.outputs.rows, args.outputs.columns, [&](i64, i64 token, i64 column) {
        double sum = 0, slack = 0;
        for (i64 slot = 0; slot < choices; slot++) {
            const bsm_expected term = expected_at(args.rows, 0, token * choices + slot, column);
            if (has_mark(term, BSM_POISON)) continue;
            const bool has_weight = slot < args.weights.columns;
            const double weight = has_weight ? double(args.routed_scale) * read(args.weights, 0, token, slot) : 1;
            sum += weight * term.value;
            slack += fabs(weight) * (term.slack + 0x1p-23 * (choices + 3) * fabs(term.value));
        }
        expected_at(args.outputs, 0, token, column) = {float(sum), float(slack)};
    });
}

DEVICE void count_stray(const bsm_compare_args &args, const void *data, i64 from, i64 to, i64 thread, i64 threads) {
    for (i64 at = from + thread; at < to; at += threads)
        if (static_cast<const u8 *>(data)[at] != BSM_POISON) atomicAdd(&args.mismatches->stray, 1ull);
}

// An infinite output stands for every value of its sign beyond the type's largest.
DEVICE float error_of(u32 output, int type, float expected) {
    const Encoding e = encoding_of(type);
    const u32 sign = 1u << (e.bits - 1);
    if ((output & ~sign) != e.largest + 1) return fabsf(decode(output, e) - expected);
    const float shortfall = decode(e.largest, e) - (output & sign ? -expected : expected);
    return shortfall < 0 ? 0 : shortfall;
}

// Checks every output, and every byte of the guards and the padding round them.
KERNEL compare(const bsm_compare_args &args) {
    const bsm_array &d = args.d;
    const i64 rows = d.rows - args.expected.first_row, bytes = encoding_of(d.type).bits / 8;
    u64 wrong = 0, first_wrong = ~0ull;
    float worst = 0;
    for_each_element(d.groups, rows, d.columns, [&](i64 group, i64 row, i64 column) {
        const u64 number = (group * rows + row) * d.columns + column;
        const bsm_expected expected = expected_at(args.expected, group, row, column);
        const i64 at = index_of(d, group, args.expected.first_row + row, column) * bytes;
        if (has_mark(expected, BSM_ANYTHING)) return;
        if (has_mark(expected, BSM_POISON)) return count_stray(args, d.data, at, at + bytes, 0, 1);
        const float error =
            error_of(read_bits(d, group, args.expected.first_row + row, column), d.type, expected.value);
        const float allowed = expected.slack + args.rounding * (fabsf(expected.value) + expected.slack) + args.tiniest;
        if (error <= allowed)
            worst = fmaxf(worst, error / allowed);
        else if (wrong++ == 0)
            first_wrong = number;
    });
    if (wrong) atomicAdd(&args.mismatches->wrong, wrong);
    if (wrong) atomicMin(&args.mismatches->first_wrong, first_wrong);
    if (__float_as_uint(worst) > args.mismatches->worst) atomicMax(&args.mismatches->worst, __float_as_uint(worst));

    for_each_element(d.groups, d.rows, 32, [&](i64 group, i64 row, i64 lane) {
        if (row + 1 == d.rows && group + 1 == d.groups) return;
        const i64 next = row + 1 < d.rows ? index_of(d, group, row + 1, 0) : index_of(d, group + 1, 0, 0);
        count_stray(args, d.data, index_of(d, group, row, d.columns) * bytes, next * bytes, lane, 32);
    });
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, threads = i64(gridDim.x) * blockDim.x;
    const i64 end = d.rows && d.columns ? index_of(d, d.groups - 1, d.rows - 1, d.columns) * bytes : 0;
    count_stray(args, d.data, -args.guard_bytes, 0, thread, threads);
    count_stray(args, d.data, end, args.span_bytes, thread, threads);
    count_stray(args, args.past_workspace, 0, args.past_workspace ? BSM_WORKSPACE_GUARD_BYTES : 0, thread, threads);
}

// The plain kernel of the serving method. It negates bf16 values and, like attention, lets no kernel start early.
KERNEL negate(const bsm_negate_args &args) {
    constexpr u32 SIGNS = 0x80008000;
    uint4 *vectors = static_cast<uint4 *>(args.values);
    for (i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x; at < args.bytes / 16; at += i64(gridDim.x) * blockDim.x) {
        const uint4 vector = vectors[at];
        vectors[at] = {vector.x ^ SIGNS, vector.y ^ SIGNS, vector.z ^ SIGNS, vector.w ^ SIGNS};
    }
}

#endif
