// arch/sm120.cuh's instruction as the PTX manual defines it: each element times its scale, then an ordinary MMA. With
// this in its place, a card that lacks the instruction can check the rest of the kernel.
#ifndef BSM_PORTABLE_SOFTWARE_BLOCK_SCALE_CUH
#define BSM_PORTABLE_SOFTWARE_BLOCK_SCALE_CUH

#include "arch/mma_sync.cuh"
#include "arch/sm120.cuh"
#include "formats/chunks.cuh"

// Eight of a lane's elements of one row. In FP8 that is both of its words, and in FP4 the one in this half of K.
template <Type TYPE, Type SCALE> DEVICE void apply_scale(u32 low, u32 high, int half, u32 scales, u32 (&pairs)[4]) {
    const int k = 32 * half + threadIdx.x % 4 * 8;
    Chunk<TYPE, SCALE, BF16> chunk = {{half ? high : low, high}};
    chunk.scales = SCALE == E4M3 ? scales >> k / 16 * 8 & 0x7F : scales >> k / 32 * 8 & 0xFF;
    chunk.decode(0, pairs);
}

// Inlined, its many copies would spill.
template <Type ROWS, Type COLUMNS, Type SCALE>
__device__ __noinline__ float4 scaled_product(uint4 a, uint2 b, u32 row_scales, u32 column_scales) {
    const u32 quad = threadIdx.x % 32 / 4 * 4;
    const u32 scales[] = {__shfl_sync(~0u, row_scales, quad), __shfl_sync(~0u, row_scales, quad + 1),
                          __shfl_sync(~0u, column_scales, quad)};
    float d[4] = {};
#pragma unroll
    for (int half = 0; half < 8 / BITS_OF<ROWS>; half++) {
        u32 upper[4], lower[4], column[4];
        apply_scale<ROWS, SCALE>(a.x, a.z, half, scales[0], upper);
        apply_scale<ROWS, SCALE>(a.y, a.w, half, scales[1], lower);
        apply_scale<COLUMNS, SCALE>(b.x, b.y, half, scales[2], column);
        warp_mma<BF16, BF16>(d, {upper[0], lower[0], upper[1], lower[1]}, {column[0], column[1]});
        warp_mma<BF16, BF16>(d, {upper[2], lower[2], upper[3], lower[3]}, {column[2], column[3]});
    }
    constexpr float MISSING = SCALE == E4M3 ? 0x1p14f : 1; // from decoding NVFP4
    return {d[0] * MISSING, d[1] * MISSING, d[2] * MISSING, d[3] * MISSING};
}

template <Type ROWS, Type COLUMNS, Type SCALE>
DEVICE void software_block_scaled_mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2], u32 row_scales,
                                      u32 column_scales) {
    const float4 product =
        scaled_product<ROWS, COLUMNS, SCALE>({a[0], a[1], a[2], a[3]}, {b[0], b[1]}, row_scales, column_scales);
    d[0] += product.x, d[1] += product.y, d[2] += product.z, d[3] += product.w;
}

#define block_scaled_mma software_block_scaled_mma

#endif
