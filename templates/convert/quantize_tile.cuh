// From a tile in registers to its scales and codes.
#ifndef BSM_CONVERT_QUANTIZE_TILE_CUH
#define BSM_CONVERT_QUANTIZE_TILE_CUH

#include "convert/formulas.cuh"

using Tile = Run<WIDE_TYPE>[RUNS];

constexpr bool MICROSCALED = SCALE_TYPE != FP32;
constexpr bool TWO_PASSES = !STATIC_SCALE && (BLOCK_ROWS == 0 || SCALE_TYPE == E4M3);

DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first) {
#pragma unroll
    for (int r = 0; r < RUNS; r++) tile[r].load(args, first.of_run(r));
}

// ---- Peaks, as the bits of an fp32 magnitude, which integers order rightly

template <int COUNT, bool NAN_WINS> DEVICE u32 peak_of(const Run<WIDE_TYPE> *runs) {
    const auto larger = [](u32 a, u32 b) {
        if constexpr (WIDE_TYPE == BF16) return larger_bf16(a, b, NAN_WINS);
        if constexpr (WIDE_TYPE == FP16) return larger_fp16(a, b, NAN_WINS);
        return __float_as_uint(larger_fp32(__uint_as_float(a), __uint_as_float(b), NAN_WINS));
    };
    constexpr int WORDS = Run<WIDE_TYPE>::WORDS;
    Run<WIDE_TYPE> peak = {NAN_WINS ? runs->words[0] : 0};
#pragma unroll
    for (int w = NAN_WINS; w < COUNT * WORDS; w++)
        peak.words[0] = larger(peak.words[0], runs[w / WORDS].words[w % WORDS]);
    if constexpr (WIDE_TYPE != FP32) peak.words[0] = larger(peak.words[0], peak.words[0] >> 16);
    return __float_as_uint(peak[0]) & 0x7FFFFFFF;
}

// Over each COUNT threads in a row.
template <int COUNT> DEVICE u32 peak_among(u32 peak) {
    if constexpr (COUNT < 32) {
#pragma unroll
        for (int flip = 1; flip < COUNT; flip *= 2) peak = max(peak, __shfl_xor_sync(~0u, peak, flip));
        return peak;
    }
    peak = __reduce_max_sync(~0u, peak);
    if constexpr (COUNT > 32) {
        u32 *peaks = reinterpret_cast<u32 *>(shared_memory());
        __syncthreads();
        if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = peak;
        __syncthreads();
        peak = __reduce_max_sync(~0u, peaks[(threadIdx.x / COUNT * COUNT + threadIdx.x * 32 % COUNT) / 32]);
    }
    return peak;
}

// A thread's, over every `stride`th tile from `number` on.
DEVICE u32 peak_of_tiles(const bsm_convert_args &args, u32 number, u32 stride) {
    u32 peak = 0;
#pragma unroll 1
    for (; number < args.tiles; number += stride) {
        Tile tile;
        load(tile, args, place_in(args, number));
        peak = max(peak, peak_of<RUNS, false>(tile));
    }
    return peak;
}

// ---- Scales

// `peak` matters only with two passes. One thread then also writes the scale out.
DEVICE auto scale_of_tensor(const bsm_convert_args &args, float peak) {
    const bool writes = TWO_PASSES && blockIdx.x == 0 && threadIdx.x == 0;
    if constexpr (SCALE_TYPE == E4M3) {
        const GlobalScale global =
            TWO_PASSES ? GlobalScale::of_peak(peak) : GlobalScale::of_scale(args.tensor_scale ? *args.tensor_scale : 1);
        if (writes) *args.tensor_scale = INVERSE_GLOBAL ? global.inverse : global.factor;
        return global;
    } else if constexpr (BLOCK_ROWS == 0) {
        const Fp32Scale scale =
            TWO_PASSES ? Fp32Scale::of_peak(peak) : Fp32Scale::of_scale(fmaxf(*args.tensor_scale, FP32_MIN));
        if (writes) *args.tensor_scale = __uint_as_float(scale.stored);
        return scale;
    } else {
        return nullptr;
    }
}

// Of the block that this thread shares with SHARERS - 1 neighbours, the first of which writes it out.
template <int SHARERS, class TensorScale>
DEVICE auto scale_of_block(const bsm_convert_args &args, Place at, u32 own_peak, TensorScale tensor_scale) {
    const float peak = __uint_as_float(peak_among<SHARERS>(own_peak));
    const auto scale = [&] {
        if constexpr (SCALE_TYPE == E4M3)
            return nvfp4_scale_of(peak, tensor_scale);
        else if constexpr (SCALE_TYPE == E8M0)
            return mx_scale_of(peak);
        else
            return Fp32Scale::of_peak(peak);
    }();
    const Place block = block_of(at.stored<D_SHUFFLED>());
    StoredScale *to = scale_at<D_SCALES_LIE>(args.d_scales, block.row, block.column);
    if (threadIdx.x % SHARERS == 0 && block.row < args.scale_rows && block.column < args.scale_columns)
        *to = is_inside(args, at) ? scale.stored : 0;
    return scale;
}

// ---- Tiles

template <class Scale> DEVICE void store(const Tile &tile, const bsm_convert_args &args, Place first, Scale scale) {
#pragma unroll
    for (int r = 0; r < RUNS; r++) encode(tile[r], scale).store(args, first.of_run(r));
}

// The tile holds the rows' start on entry, and their end once the peak is known, so the stores go backwards.
DEVICE void quantize_long_rows(Tile &tile, const bsm_convert_args &args, Place first) {
    u32 peak = peak_of<RUNS, false>(tile), column = 0;
#pragma unroll 1
    while (column + TILE_COLUMNS < args.columns) {
        column += TILE_COLUMNS;
        load(tile, args, {first.row, first.column + column});
        peak = max(peak, peak_of<RUNS, false>(tile));
    }
    const auto scale = scale_of_block<LANES>(args, first, peak, GlobalScale{});
#pragma unroll 1
    for (;;) {
        store(tile, args, {first.row, first.column + column}, scale);
        if (column == 0) return;
        column -= TILE_COLUMNS;
        load(tile, args, {first.row, first.column + column});
    }
}

template <class TensorScale>
DEVICE void quantize_tile(Tile &tile, const bsm_convert_args &args, Place first, TensorScale tensor_scale) {
    if constexpr (BLOCK_ROWS == 0) {
        store(tile, args, first, tensor_scale);
    } else if constexpr (LONG_ROWS) {
        quantize_long_rows(tile, args, first);
    } else if constexpr (ALONG_ROWS || BLOCK_ROWS > 1) {
        const u32 peak = peak_of<RUNS, false>(tile);
        store(tile, args, first, scale_of_block<(ALONG_ROWS ? LANES : THREADS)>(args, first, peak, tensor_scale));
    } else {
#pragma unroll
        for (int r = 0; r < RUNS; r++) {
            const Place at = first.of_run(r);
            const u32 peak = peak_of<1, MICROSCALED>(tile + r);
            encode(tile[r], scale_of_block<BLOCK_COLUMNS / RUN>(args, at, peak, tensor_scale)).store(args, at);
        }
    }
}

#endif
