// A thread's four columns of D, one row at a time, as epilogue/steps.cuh takes them.
#ifndef BSM_PORTABLE_COLUMNS_CUH
#define BSM_PORTABLE_COLUMNS_CUH

#include "epilogue/steps.cuh"
#include "portable/tile.cuh"

class Columns {
    const Args &args;
    const Tile &tile;
    const int first;
    float scales[4], biases[4];
    int m;
    float values[4];

    DEVICE bool has(int i) const { return first + i >= tile.begin_along(1) && first + i < tile.end_along(args, 1); }
    DEVICE i64 start_of(const bsm_view &matrix, int row) const {
        return tile.group * matrix.group_stride + row * matrix.row_stride;
    }
    template <int SIDE> DEVICE float scale_of(int row) const {
        const bsm_view &view = args.epilogue_scales[SIDE];
        const bool is_empty = RAGGED_DIM == DIM_K && tile.begin == tile.end; // and then its scales may be anything
        const bool exists = EPILOGUE_SCALING[SIDE] != UNSCALED && (!SCALES_ARE_OPTIONAL || view.data);
        return exists && !is_empty ? read_element<FP32>(view.data, start_of(view, row)) : 1;
    }
    template <Type TYPE> DEVICE float element_of(const bsm_view &matrix, int row, int i) const {
        return has(i) ? read_element<TYPE>(matrix.data, start_of(matrix, row) + first + i) : 0;
    }
    template <class Step, class Operand> DEVICE void with(Step step, Operand operand) {
#pragma unroll
        for (int i = 0; i < 4; i++) step(values[i], operand(i));
    }

  public:
    DEVICE Columns(const Args &args, const Tile &tile, u32 column)
        : args(args), tile(tile), first(tile.first[1] + column) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            scales[i] = has(i) ? scale_of<1>(first + i) : 1;
            biases[i] = HAS_BIAS && args.beta != 0 ? args.beta * element_of<BIAS_TYPE>(args.bias, 0, i) : 0;
        }
    }

    template <class Step> DEVICE void each(Step step) {
#pragma unroll
        for (float &value : values) step(value);
    }
    template <int SIDE, class Step> DEVICE void with_scales(Step step) {
        const float of_row = SIDE == 0 ? scale_of<0>(m) : 0;
        with(step, [&](int i) { return SIDE == 0 ? of_row : scales[i]; });
    }
    template <class Step> DEVICE void with_bias(Step step) {
        with(step, [&](int i) { return biases[i]; });
    }
    template <class Step> DEVICE void with_residual(Step step) {
        with(step, [&](int i) { return element_of<RESIDUAL_TYPE>(args.residual, m, i); });
    }

    template <Type TYPE> DEVICE void store() const {
        const auto &v = values;
        const i64 index = start_of(args.d, m) + first;
        if (!D_IS_ALIGNED || !has(0) || !has(3)) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (has(i)) write_element<TYPE>(args.d.data, index + i, v[i]);
        } else if constexpr (TYPE == FP32) {
            static_cast<float4 *>(args.d.data)[index >> 2] = {v[0], v[1], v[2], v[3]};
        } else {
            static_cast<uint2 *>(args.d.data)[index >> 2] = {pack<TYPE>(v[0], v[1]), pack<TYPE>(v[2], v[3])};
        }
    }

    // Starts to bring into L2 what one row's four columns will need. It is safe before the previous kernel has ended.
    // L2 takes prefetches of one line in turn, a nanosecond each, so few threads ask for what many share.
    static DEVICE void prefetch(const Args &args, const Tile &tile, int m, u32 column) {
        const int n = min(tile.first[1] + int(column), args.sides[1] - 1);
        const auto fetch = [&](const bsm_view &view, i64 index, int bits) {
            if (view.data)
                prefetch_into_l2(static_cast<const u8 *>(view.data) +
                                 (tile.group * view.group_stride + index) * (bits / 8));
        };
        const bsm_view &of_a = args.epilogue_scales[0], &of_b = args.epilogue_scales[1];
        if (EPILOGUE_SCALING[0] != UNSCALED && n == 0) fetch(of_a, m * of_a.row_stride, 32);
        if (m != tile.first[0]) return;
        if (EPILOGUE_SCALING[1] != UNSCALED && (n == 0 || of_b.row_stride)) fetch(of_b, n * of_b.row_stride, 32);
        if (HAS_BIAS && args.beta != 0) fetch(args.bias, n, BITS_OF<BIAS_TYPE>);
    }

    // Takes one row's sums through the epilogue's steps, and stores them.
    DEVICE void finish(int row, float4 sums) {
        m = row;
        values[0] = sums.x, values[1] = sums.y, values[2] = sums.z, values[3] = sums.w;
        apply_epilogue(*this, args.alpha, args.beta);
        store<D_TYPE>();
    }
};

#endif
