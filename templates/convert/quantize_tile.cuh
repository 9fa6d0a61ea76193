// From a tile in registers to its scales and codes.
#ifndef BSM_CONVERT_QUANTIZE_TILE_CUH
#define BSM_CONVERT_QUANTIZE_TILE_CUH

#include "convert/tiles.cuh"

constexpr bool QUANTIZES = CODE_TYPE != UNQUANTIZED_TYPE, MICROSCALED = SCALE_TYPE != FP32;
constexpr bool TWO_PASSES = QUANTIZES && !STATIC_SCALE && (BLOCK_ROWS == 0 || SCALE_TYPE == E4M3);

// plain_input.cuh, norm.cu, gate.cu and dispatch.cu each define this.
DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first);

// ---- Amaxes, as the bits of an fp32 magnitude, which integers order rightly

template <int COUNT, bool NAN_WINS> DEVICE u32 amax_of(const Vector<UNQUANTIZED_TYPE> *vectors) {
    const auto larger = [](u32 a, u32 b) {
        if constexpr (UNQUANTIZED_TYPE == BF16) return larger_bf16(a, b, NAN_WINS);
        if constexpr (UNQUANTIZED_TYPE == FP16) return larger_fp16(a, b, NAN_WINS);
        return __float_as_uint(larger_fp32(__uint_as_float(a), __uint_as_float(b), NAN_WINS));
    };
    constexpr int WORDS = Vector<UNQUANTIZED_TYPE>::WORDS;
    Vector<UNQUANTIZED_TYPE> amax = {NAN_WINS ? vectors->words[0] : 0};
#pragma unroll
    for (int w = NAN_WINS; w < COUNT * WORDS; w++)
        amax.words[0] = larger(amax.words[0], vectors[w / WORDS].words[w % WORDS]);
    if constexpr (UNQUANTIZED_TYPE != FP32) amax.words[0] = larger(amax.words[0], amax.words[0] >> 16);
    return __float_as_uint(amax[0]) & 0x7FFFFFFF;
}

// Over each COUNT threads in a row.
template <int COUNT> DEVICE u32 amax_among(u32 amax) {
    if constexpr (COUNT < 32) {
#pragma unroll
        for (int flip = 1; flip < COUNT; flip *= 2) amax = max(amax, __shfl_xor_sync(~0u, amax, flip));
        return amax;
    }
    amax = __reduce_max_sync(~0u, amax);
    if constexpr (COUNT > 32) {
        u32 *amaxes = reinterpret_cast<u32 *>(shared_memory());
        __syncthreads();
        if (threadIdx.x % 32 == 0) amaxes[threadIdx.x / 32] = amax;
        __syncthreads();
        amax = __reduce_max_sync(~0u, amaxes[(threadIdx.x / COUNT * COUNT + threadIdx.x * 32 % COUNT) / 32]);
    }
    return amax;
}

// A thread's, over every `stride`th tile from `number` on.
DEVICE u32 amax_of_tiles(const bsm_convert_args &args, u32 number, u32 stride) {
    u32 amax = 0;
#pragma unroll 1
    for (; number < args.tiles; number += stride) {
        Tile tile;
        load(tile, args, place_in(args, number));
        amax = max(amax, amax_of<VECTORS, false>(tile));
    }
    return amax;
}

// ---- Scales

// `amax` matters only with two passes. One thread then also writes the scale out.
DEVICE auto scale_of_tensor(const bsm_convert_args &args, float amax) {
    const bool writes = TWO_PASSES && blockIdx.x == 0 && threadIdx.x == 0;
    if constexpr (SCALE_TYPE == E4M3) {
        const GlobalScale global =
            TWO_PASSES ? GlobalScale::of_amax(amax) : GlobalScale::of_scale(args.tensor_scale ? *args.tensor_scale : 1);
        if (writes) *args.tensor_scale = INVERSE_GLOBAL ? global.inverse : global.factor;
        return global;
    } else if constexpr (QUANTIZES && BLOCK_ROWS == 0) {
        const Fp32Scale scale =
            TWO_PASSES ? Fp32Scale::of_amax(amax) : Fp32Scale::of_scale(fmaxf(*args.tensor_scale, FP32_MIN));
        if (writes) *args.tensor_scale = __uint_as_float(scale.stored);
        return scale;
    } else {
        return nullptr;
    }
}

// Of the block that this thread shares with SHARERS - 1 neighbours, the first of which writes it out.
template <int SHARERS, class TensorScale>
DEVICE auto scale_of_block(const bsm_convert_args &args, Place at, u32 own_amax, TensorScale tensor_scale) {
    const float amax = __uint_as_float(amax_among<SHARERS>(own_amax));
    const auto scale = scale_of_amax(amax, tensor_scale);
    for_each_destination(at, [&](Place in_d) {
        const Place block = block_of(in_d);
        StoredScale *to = scale_at<D_SCALE_LAYOUT>(args.d_scales, block.row, block.column);
        if (threadIdx.x % SHARERS == 0 && block.row < args.scale_rows && block.column < args.scale_columns)
            *to = is_inside(args, at) ? scale.stored : 0;
    });
    return scale;
}

// ---- Tiles

template <class Scale> DEVICE Vector<CODE_TYPE> encode(const Vector<UNQUANTIZED_TYPE> &x, const Scale &scale) {
    Vector<CODE_TYPE> codes = {};
#pragma unroll
    for (int w = 0; w < codes.WORDS; w++) {
        u32 &word = codes.words[w];
        if constexpr (CODE_TYPE == E2M1) {
#pragma unroll
            for (int i = 8 * w + 7; i >= 8 * w; i--) word = append_e2m1(word, scale, x[i]);
            if (is_nan(scale)) word = 0;
        } else {
            word = encode_pair(scale, x[4 * w], x[4 * w + 1]) | encode_pair(scale, x[4 * w + 2], x[4 * w + 3]) << 16;
        }
    }
    return codes;
}

template <class Scale> DEVICE void store(const Tile &tile, const bsm_convert_args &args, Place first, Scale scale) {
#pragma unroll
    for (int r = 0; r < VECTORS; r++) encode(tile[r], scale).store(args, first.of_vector(r));
}

// The tile holds the rows' start on entry, and their end once the amax is known, so the stores go backwards.
DEVICE void quantize_long_rows(Tile &tile, const bsm_convert_args &args, Place first) {
    u32 amax = amax_of<VECTORS, false>(tile), column = 0;
#pragma unroll 1
    while (column + TILE_COLUMNS < args.columns) {
        column += TILE_COLUMNS;
        load(tile, args, {first.row, first.column + column});
        amax = max(amax, amax_of<VECTORS, false>(tile));
    }
    const auto scale = scale_of_block<LANES>(args, first, amax, GlobalScale{});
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
    if constexpr (!QUANTIZES) {
#pragma unroll
        for (int r = 0; r < VECTORS; r++) tile[r].store(args, first.of_vector(r));
    } else if constexpr (BLOCK_ROWS == 0) {
        store(tile, args, first, tensor_scale);
    } else if constexpr (LONG_ROWS) {
        quantize_long_rows(tile, args, first);
    } else if constexpr (BLOCK_COLUMNS == 0 || BLOCK_ROWS > 1) {
        const u32 amax = amax_of<VECTORS, false>(tile);
        store(tile, args, first, scale_of_block<(ALONG_ROWS ? LANES : THREADS)>(args, first, amax, tensor_scale));
    } else {
#pragma unroll
        for (int r = 0; r < VECTORS; r++) {
            const Place at = first.of_vector(r);
            const u32 amax = amax_of<1, MICROSCALED>(tile + r);
            encode(tile[r], scale_of_block<BLOCK_COLUMNS / VECTOR_SIZE>(args, at, amax, tensor_scale)).store(args, at);
        }
    }
}

#endif
