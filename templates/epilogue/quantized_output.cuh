// The last step of an epilogue that quantizes D. It follows the quantizer's formulas, from values that are still fp32.
#ifndef BSM_EPILOGUE_QUANTIZED_OUTPUT_CUH
#define BSM_EPILOGUE_QUANTIZED_OUTPUT_CUH

#include "args.h"
#include "formats/quantization.cuh"

template <Type TYPE> class Quantizer {
    static_assert(TYPE == CODE_TYPE && (STATIC_SCALE || (BLOCK_COLUMNS > 0 && SCALE_TYPE != E4M3)));

    const bsm_view &scales;
    const float of_tensor;

  public:
    static constexpr int BLOCK = BLOCK_COLUMNS; // 0 if the tensor has one scale
    static constexpr int PAIR_BYTES = BITS_OF<TYPE> / 4;

    DEVICE explicit Quantizer(const bsm_epilogue_args &args)
        : scales(args.d_scales), of_tensor(STATIC_SCALE && args.d_tensor_scale ? *args.d_tensor_scale : 1) {}

    // The larger magnitude, with any sign. Only a microscale takes notice of a NaN.
    static DEVICE float larger(float a, float b) { return larger_fp32(a, b, SCALE_TYPE != FP32); }

    template <int LANES> static DEVICE float largest_among(float own) {
        const u32 neighbours = ~0u >> (32 - LANES) << (threadIdx.x & (32 - LANES));
#pragma unroll
        for (int flip = 1; flip < LANES; flip *= 2) own = larger(own, __shfl_xor_sync(neighbours, own, flip));
        return own;
    }

    // The scale of a block that SHARERS neighbouring lanes hold, given the largest of this lane's values.
    template <int SHARERS> DEVICE auto scale_of(float largest) const {
        if constexpr (BLOCK == 0)
            return Fp32Scale::of_scale(fmaxf(of_tensor, FP32_MIN));
        else
            return scale_of_amax(fabsf(largest_among<SHARERS>(largest)), GlobalScale::of_scale(of_tensor));
    }

    static DEVICE bool starts_block(u32 column) { return (column & (BLOCK - 1)) == 0; }

    template <class Scale> DEVICE void store_scale(const Scale &scale, int group, int row, u32 column) const {
        if constexpr (BLOCK > 0)
            scale_at<D_SCALE_LAYOUT>(scales, row, column / BLOCK)[group * scales.group_stride] = scale.stored;
    }

    template <class Scale> static DEVICE u32 encode(const Scale &scale, float first, float second) {
        return encode_pair(scale, first, second);
    }

    // `index` counts elements, and is a multiple of as many as are written.
    template <int PAIRS> static DEVICE void write(void *d, i64 index, u32 codes) {
        using Unit = typename Unsigned<8 * PAIRS * PAIR_BYTES>::Type;
        static_cast<Unit *>(d)[u64(index) / (2 * PAIRS)] = codes;
    }
};

#endif
