// A tile's scales and bias, as epilogue/four_columns.cuh takes them, straight from global memory.
#ifndef BSM_PORTABLE_VECTORS_CUH
#define BSM_PORTABLE_VECTORS_CUH

#include "epilogue/four_columns.cuh"
#include "portable/tile.cuh"

struct Vectors {
    const Args &args;
    const Tile &tile;

    template <int SIDE> DEVICE float scale(int place) const {
        const bsm_view &view = args.epilogue_scales[SIDE];
        const bool is_empty = RAGGED_DIM == DIM_K && tile.begin == tile.end; // and then its scales may be anything
        if (is_empty || (SCALES_ARE_OPTIONAL && !view.data)) return 1;
        const u32 row = source_row<SIDE>(args, row_at<SIDE>(args, tile, place));
        return read_element<FP32>(view.data, tile.group * view.group_stride + row * view.row_stride);
    }

    DEVICE float bias(int place) const {
        const i64 index = tile.group * args.bias.group_stride + row_at<1>(args, tile, place);
        return args.beta != 0 ? args.beta * read_element<ADDEND_TYPE>(args.bias.data, index) : 0;
    }

    // Starts to bring into L2 what one row's four columns will need. It is safe before the previous kernel has ended.
    // L2 takes prefetches of one line in turn, a nanosecond each, so few threads ask for what many share.
    DEVICE void prefetch(int row, int column) const {
        const auto fetch = [&](const bsm_view &view, i64 index, int bits) {
            if (view.data)
                prefetch_into_l2(static_cast<const u8 *>(view.data) +
                                 (tile.group * view.group_stride + index) * (bits / 8));
        };
        const bsm_view &of_a = args.epilogue_scales[0], &of_b = args.epilogue_scales[1];
        if (HAS_EPILOGUE_SCALES<0> && tile.first[1] + column == 0)
            fetch(of_a, (tile.first[0] + row) * of_a.row_stride, 32);
#pragma unroll
        for (int i = 0; i < 4 * SUMS_PER_OUTPUT && row == 0; i += 4) {
            const int n = min(row_at<1>(args, tile, place_of_sum(column, i)), args.sides[1] - 1);
            if (HAS_EPILOGUE_SCALES<1> && (n == 0 || of_b.row_stride)) fetch(of_b, n * of_b.row_stride, 32);
            if (HAS_BIAS && args.beta != 0) fetch(args.bias, n, BITS_OF<ADDEND_TYPE>);
        }
    }
};

#endif
