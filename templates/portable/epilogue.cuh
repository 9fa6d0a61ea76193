// From sums to D. They go through shared memory, in place of the stages, where the slices of K meet in a fixed order
// and each thread gets four neighbours in a row. Then come scales, alpha and C, rounding and the store.
#ifndef BSM_PORTABLE_EPILOGUE_CUH
#define BSM_PORTABLE_EPILOGUE_CUH

#include "portable/scheduler.cuh"

DEVICE u32 sum_at(u32 slice, u32 m, u32 n) { return shared_base() + 4 * ((slice * A::EXTENT + m) * SUMS_PITCH + n); }

DEVICE void share_sums(const Accumulator &sum) {
    __syncthreads();
    sum.for_each([&](int slab, int octet, int i) {
        store_shared(sum_at(slice_of_warp(), sum.m_of(octet, i), sum.n_of(slab, i)), sum.values[slab][octet][i]);
    });
    __syncthreads();
}

// A thread's four columns of D, and what they have in common from row to row.
class Columns {
    const Args &args;
    const Tile &tile;
    const int first;
    float factors[4], biases[4];

    DEVICE bool has(int i) const { return first + i >= tile.begin_along(1) && first + i < tile.end_along(args, 1); }
    DEVICE i64 start_of(const bsm_view &matrix, int row) const {
        return tile.group * matrix.group_stride + row * matrix.row_stride;
    }
    DEVICE float factor_of(int side, int row) const {
        const bsm_view &scales = args.factors[side];
        const bool is_empty = CUT == 2 && tile.begin == tile.end; // and then its scales may be anything
        return HAS_FACTORS && scales.data && !is_empty ? read_element<FP32>(scales.data, start_of(scales, row)) : 1;
    }
    DEVICE float addend_of(int m, int i) const {
        if (args.beta == 0 || !has(i)) return 0;
        return args.beta * read_element<D_TYPE>(args.c.data, start_of(args.c, m) + first + i);
    }

  public:
    DEVICE Columns(const Args &args, const Tile &tile, u32 column)
        : args(args), tile(tile), first(tile.first[1] + column) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            factors[i] = has(i) ? factor_of(1, first + i) : 1;
            biases[i] = ADDEND == VECTOR ? addend_of(0, i) : 0;
        }
    }

    DEVICE void finish(int m, float (&values)[4]) const {
        const float row_factor = factor_of(0, m);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if constexpr (HAS_FACTORS) values[i] = values[i] * factors[i] * row_factor;
            values[i] *= args.alpha;
            if constexpr (ADDEND != NO_ADDEND) values[i] += ADDEND == VECTOR ? biases[i] : addend_of(m, i);
        }
    }

    DEVICE void store(int m, const float (&v)[4]) const {
        const i64 index = start_of(args.d, m) + first;
        if (!D_IS_ALIGNED || !has(0) || !has(3)) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (has(i)) write_element<D_TYPE>(args.d.data, index + i, v[i]);
        } else if constexpr (D_TYPE == FP32) {
            static_cast<float4 *>(args.d.data)[index >> 2] = {v[0], v[1], v[2], v[3]};
        } else {
            static_cast<uint2 *>(args.d.data)[index >> 2] = {pack<D_TYPE>(v[0], v[1]), pack<D_TYPE>(v[2], v[3])};
        }
    }
};

DEVICE void store_sums(const Args &args, const Tile &tile) {
    constexpr int ACROSS = B::EXTENT / 4;
    const u32 column = threadIdx.x % ACROSS * 4;
    const Columns columns(args, tile, column);
    const int rows = min(A::EXTENT, tile.end_along(args, 0) - tile.first[0]);
#pragma unroll 2
    for (int row = threadIdx.x / ACROSS; row < rows; row += THREADS / ACROSS) {
        const int m = tile.first[0] + row;
        if (m < tile.begin_along(0)) continue;
        float4 total = load_shared4(sum_at(0, row, column));
#pragma unroll
        for (int slice = 1; slice < SLICES; slice++) {
            const float4 part = load_shared4(sum_at(slice, row, column));
            total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        }
        float values[] = {total.x, total.y, total.z, total.w};
        columns.finish(m, values);
        columns.store(m, values);
    }
    __syncthreads();
}

#endif
