// Prefix sums, and their like, over a warp.
#ifndef BSM_SCAN_CUH
#define BSM_SCAN_CUH

#include "arch/common.cuh"

// Combines the values of all earlier lanes with this one's.
template <class T, class Combine> DEVICE T scan(T value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value = combine(earlier, value);
    }
    return value;
}

DEVICE u32 sum_so_far(u32 value) {
    return scan(value, [](u32 a, u32 b) { return a + b; });
}

#endif
