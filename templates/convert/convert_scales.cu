// Scales from one layout to another. Here a run is four scales, which share a word in the tiled layouts.
#include "convert/tiles.cuh"

static_assert(RUN == 4);

DEVICE void load(u32 (&scales)[RUN], const bsm_convert_args &args, Place at) {
    const u32 row = at.stored<A_SHUFFLED>().row;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        const bool exists = is_inside(args, {at.row, at.column + i});
        scales[i] = exists ? *scale_at<A_SCALES_LIE>(args.a_scales, row, at.column + i) : 0;
    }
}

DEVICE void store(const u32 (&scales)[RUN], const bsm_convert_args &args, Place at) {
    if (at.row >= args.scale_rows || at.column >= args.scale_columns) return;
    const u32 row = at.stored<D_SHUFFLED>().row;
    if constexpr (D_SCALES_LIE >= TILED_128X4) {
        *reinterpret_cast<u32 *>(scale_at<D_SCALES_LIE>(args.d_scales, row, at.column)) =
            scales[0] | scales[1] << 8 | scales[2] << 16 | scales[3] << 24;
    } else {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (at.column + i < args.columns) *scale_at<D_SCALES_LIE>(args.d_scales, row, at.column + i) = scales[i];
    }
}

extern "C" __global__
__launch_bounds__(THREADS, BLOCKS_PER_SM) void convert_scales(const __grid_constant__ bsm_convert_args args) {
    follow_previous_kernel(args);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
        const Place first = place_in(args, tile);
        u32 scales[RUNS][RUN];
#pragma unroll
        for (int r = 0; r < RUNS; r++) load(scales[r], args, first.of_run(r));
#pragma unroll
        for (int r = 0; r < RUNS; r++) store(scales[r], args, first.of_run(r));
    }
}
