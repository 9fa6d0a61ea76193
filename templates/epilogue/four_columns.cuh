// The epilogue of a thread that has four neighbouring columns of D, and takes them one row at a time. It serves every
// kernel whose sums meet in shared memory. Neighbouring lanes have neighbouring columns.
//
// `Vectors` gives scale<SIDE>(place) and bias(place), for a place among the tile's rows of A or of B.
#ifndef BSM_EPILOGUE_FOUR_COLUMNS_CUH
#define BSM_EPILOGUE_FOUR_COLUMNS_CUH

#include "epilogue/steps.cuh"

constexpr int ROW_THREADS = TILE_OUTPUTS / 4;

// Where sum i of a thread lies among the tile's rows of B. Each four are neighbours.
DEVICE int place_of_sum(int column, int i) {
    return GATE == HALVES ? column + i % 4 + i / 4 * TILE_OUTPUTS : SUMS_PER_OUTPUT * column + i;
}

// A thread's sums in one row.
struct RowSums {
    float4 fours[SUMS_PER_OUTPUT];

    // read(place) gives four neighbours.
    template <class Read> DEVICE RowSums(int column, Read read) {
#pragma unroll
        for (int i = 0; i < SUMS_PER_OUTPUT; i++) fours[i] = read(place_of_sum(column, 4 * i));
    }
};

// Adds up four neighbouring sums of several parts of K, always in the same order.
template <int PARTS> DEVICE float4 total_of(u32 first, u32 distance) {
    float4 total = load_shared4(first);
#pragma unroll
    for (int i = 1; i < PARTS; i++) {
        const float4 part = load_shared4(first + i * distance);
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    return total;
}

template <class Args, class Tile, class Vectors> class FourColumns {
    static constexpr int SUMS = 4 * SUMS_PER_OUTPUT;

    const Args &args;
    const Tile &tile;
    const Vectors vectors;
    const int column, first; // within the tile, and within D
    float scales[SUMS], biases[SUMS];
    int row;
    float values[SUMS];

    DEVICE bool has(int i) const {
        return first + i >= tile.begin_along(1) && first + i < outputs_of(tile.end_along(args, 1));
    }
    DEVICE i64 start_in(const bsm_view &matrix) const {
        return tile.group * matrix.group_stride + (tile.first[0] + row) * matrix.row_stride + first;
    }
    template <int COUNT, class Step, class Operand> DEVICE void with(Step step, Operand operand) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) step(values[i], operand(i));
    }

    template <Type TYPE> DEVICE void store() const {
        const auto &v = values;
        const i64 index = start_in(args.d);
        if constexpr (IS_QUANTIZED<TYPE>) {
            quantize_and_store<TYPE, Quantizer<TYPE>::BLOCK ? Quantizer<TYPE>::BLOCK / 4 : 1>(largest<TYPE>());
        } else if (!D_IS_ALIGNED || !has(0) || !has(3)) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (has(i)) write_element<TYPE>(args.d.data, index + i, v[i]);
        } else if constexpr (TYPE == FP32) {
            static_cast<float4 *>(args.d.data)[index >> 2] = {v[0], v[1], v[2], v[3]};
        } else {
            static_cast<uint2 *>(args.d.data)[index >> 2] = {pack<TYPE>(v[0], v[1]), pack<TYPE>(v[2], v[3])};
        }
    }

  public:
    DEVICE FourColumns(const Args &args, const Tile &tile, Vectors vectors, int column)
        : args(args), tile(tile), vectors(vectors), column(column), first(outputs_of(tile.first[1]) + column) {
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            const int place = place_of_sum(column, i);
            const bool exists = has(GATE == NO_GATE ? i : 0);
            scales[i] = HAS_EPILOGUE_SCALES<1> && exists ? vectors.template scale<1>(place) : 1;
            biases[i] = HAS_BIAS && exists ? vectors.bias(place) : 0;
        }
    }

    // Takes one of the tile's rows through the steps.
    DEVICE float4 apply(int tile_row, const RowSums &sums) {
        row = tile_row;
#pragma unroll
        for (int i = 0; i < SUMS; i += 4) {
            const float4 four = sums.fours[i / 4];
            values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
        }
        apply_epilogue(*this, args.alpha, args.epilogue);
        return {values[0], values[1], values[2], values[3]};
    }

    DEVICE void store_row(int tile_row, float4 outputs) {
        row = tile_row;
        values[0] = outputs.x, values[1] = outputs.y, values[2] = outputs.z, values[3] = outputs.w;
        store<D_TYPE>();
    }

    DEVICE void finish(int tile_row, const RowSums &sums) { store_row(tile_row, apply(tile_row, sums)); }

    // Of the outputs that apply() has just made
    template <Type TYPE> DEVICE float largest() const {
        constexpr auto larger = Quantizer<TYPE>::larger;
        const auto &v = values;
        return has(0) ? larger(larger(0, v[0]), larger(v[1], larger(v[2], v[3]))) : 0;
    }

    // Between them, LANES neighbours must have the largest of the whole block.
    template <Type TYPE, int LANES> DEVICE void quantize_and_store(float largest) const {
        const Quantizer<TYPE> quantizer(args.epilogue);
        const auto &v = values;
        const auto scale = quantizer.template scale_of<LANES>(largest);
        if (!has(0)) return;
        if (quantizer.starts_block(first)) quantizer.store_scale(scale, tile.group, tile.first[0] + row, first);
        const u32 low = quantizer.encode(scale, v[0], v[1]), high = quantizer.encode(scale, v[2], v[3]);
        quantizer.template write<2>(args.d.data, start_in(args.d), low | high << 2 * BITS_OF<TYPE>);
    }

    // What steps.cuh calls

    template <class Step> DEVICE void each(Step step) {
#pragma unroll
        for (float &value : values) step(value);
    }
    template <int SIDE, class Step> DEVICE void with_scales(Step step) {
        const float of_row = SIDE == 0 ? vectors.template scale<0>(row) : 0;
        with<SUMS>(step, [&](int i) { return SIDE == 0 ? of_row : scales[i]; });
    }
    template <class Step> DEVICE void with_bias(Step step) {
        with<SUMS>(step, [&](int i) { return biases[i]; });
    }
    template <class Gate> DEVICE void combine(Gate gate) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            values[i] = GATE == HALVES ? gate(values[i], values[4 + i]) : gate(values[2 * i], values[2 * i + 1]);
    }
    template <class Step> DEVICE void with_residual(Step step) {
        const bsm_view &residual = args.epilogue.residual;
        with<4>(step,
                [&](int i) { return has(i) ? read_element<ADDEND_TYPE>(residual.data, start_in(residual) + i) : 0; });
    }
};

#endif
