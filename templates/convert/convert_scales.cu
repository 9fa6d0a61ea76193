// Scales from one layout to another. Here a vector is four scales, which share a word in the tiled layouts.
#include "convert/tiles.cuh"

static_assert(VECTOR_SIZE == 4);

DEVICE void load(u32 (&scales)[VECTOR_SIZE], const bsm_convert_args &args, Place at) {
    const u32 row = at.stored<A_SHUFFLED>().row;
#pragma unroll
    for (int i = 0; i < VECTOR_SIZE; i++) {
        const bool exists = is_inside(args, {at.row, at.column + i});
        scales[i] = exists ? *scale_at<A_SCALE_LAYOUT>(args.a_scales, row, at.column + i) : 0;
    }
}

DEVICE void store(const u32 (&scales)[VECTOR_SIZE], const bsm_convert_args &args, Place at) {
    if (at.row >= args.scale_rows || at.column >= args.scale_columns) return;
    const u32 row = at.stored<D_SHUFFLED>().row;
    if constexpr (IS_TILED<D_SCALE_LAYOUT>) {
        *reinterpret_cast<u32 *>(scale_at<D_SCALE_LAYOUT>(args.d_scales, row, at.column)) =
            scales[0] | scales[1] << 8 | scales[2] << 16 | scales[3] << 24;
    } else {
#pragma unroll
        for (int i = 0; i < VECTOR_SIZE; i++)
            if (at.column + i < args.columns) *scale_at<D_SCALE_LAYOUT>(args.d_scales, row, at.column + i) = scales[i];
    }
}

extern "C" __global__
__launch_bounds__(THREADS, BLOCKS_PER_SM) void convert_scales(const __grid_constant__ bsm_convert_args args) {
    follow_previous_kernel(args);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
        const Place first = place_in(args, tile);
        u32 scales[VECTORS][VECTOR_SIZE];
#pragma unroll
        for (int r = 0; r < VECTORS; r++) load(scales[r], args, first.of_vector(r));
#pragma unroll
        for (int r = 0; r < VECTORS; r++) store(scales[r], args, first.of_vector(r));
    }
}
