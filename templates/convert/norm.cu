// The residual add, RMSNorm and a quantizer in one launch. A tile is one whole row.
#include "convert/prologue.cuh"
#include "convert/quantize_kernels.cuh"

static_assert(TILE_ROWS == 1 && ALONG_ROWS && !LONG_ROWS);

// The weight is the only operand that comes from memory, since the others were just written.
DEVICE void prefetch_parameters(const bsm_convert_args &args, Place first) {
#pragma unroll
    for (int r = 0; r < VECTORS; r++)
        if (is_inside(args, first.of_vector(r)))
            prefetch_into_l2(WideVector::address(args.norm_weight, first.of_vector(r)));
}

DEVICE float sum_over_warp(float value) {
#pragma unroll
    for (int flip = 1; flip < 32; flip *= 2) value = __fadd_rn(value, __shfl_xor_sync(~0u, value, flip));
    return value;
}

// Adds the vectors' sums in pairs, then pairs of pairs, and so on. A wider tile only adds zeros to that tree, so every
// config gives the same bits.
DEVICE float sum_of_squares(const Tile &tile) {
    constexpr int SPANS = TILE_COLUMNS / BSM_NORM_SPAN, ROUNDS = (SPANS + 31) / 32;
    float *span_sums = reinterpret_cast<float *>(shared_memory() + BSM_CONVERT_SHARED_BYTES);
    float sums[VECTORS];
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        sums[r] = 0;
#pragma unroll
        for (int i = 0; i < VECTOR_SIZE; i++) sums[r] = fmaf(tile[r][i], tile[r][i], sums[r]);
        sums[r] = sum_over_warp(sums[r]);
    }
    __syncthreads(); // a block that loops may still be reading the last row's
#pragma unroll
    for (int r = 0; r < VECTORS; r++)
        if (threadIdx.x % 32 == 0) span_sums[(r * THREADS + threadIdx.x) / 32] = sums[r];
    __syncthreads();

    static_assert(ROUNDS <= 2);
    float halves[2] = {};
#pragma unroll
    for (int i = 0; i < ROUNDS; i++) {
        const int span = 32 * i + threadIdx.x % 32;
        halves[i] = sum_over_warp(span < SPANS ? span_sums[span] : 0);
    }
    return __fadd_rn(halves[0], halves[1]);
}

DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first) {
    Tile residual, weight;
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const Place at = first.of_vector(r);
        tile[r].load(args, at);
        if (HAS_RESIDUAL) residual[r].load(args, at, WideVector::address(args.residual, at));
        weight[r].load(args, at, WideVector::address(args.norm_weight, at));
    }
#pragma unroll
    for (int r = 0; r < VECTORS && HAS_RESIDUAL; r++) {
        const Place at = first.of_vector(r);
        tile[r] = rounded([&](int i) { return __fadd_rn(tile[r][i], residual[r][i]); });
        if (is_inside(args, at))
            store_global<WideVector::WORDS>(WideVector::address(args.new_residual, at), tile[r].words,
                                            BSM_EVICT_NORMAL);
    }
    const float factor = 1 / sqrtf(__fadd_rn(sum_of_squares(tile) / args.columns, args.epsilon));
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const auto normalized = [&](int i) {
            return __fmul_rn(__fmul_rn(tile[r][i], factor), IS_GEMMA ? __fadd_rn(1, weight[r][i]) : weight[r][i]);
        };
        tile[r] = is_inside(args, first.of_vector(r)) ? rounded(normalized) : WideVector{}; // even beside a NaN
    }
}
