// From a grouped op's routing to each group's span along RAGGED_DIM. A warp takes 32 groups at a time.
#ifndef BSM_ROUTING_CUH
#define BSM_ROUTING_CUH

#include "ragged.cuh"

struct Span {
    int begin, end;

    // The strips of `width` that cover the span.
    DEVICE u32 strips(u32 width) const { return begin == end ? 0 : (end - origin_of(begin) + width - 1) / width; }
};

// An inclusive scan over the warp's lanes.
template <class T, class Combine> DEVICE T scan(T value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value = combine(earlier, value);
    }
    return value;
}

// The span of a lane's group. Whatever the routing holds, the spans are in order and end by `limit`. `last_end` carries
// over from the 32 groups before.
DEVICE Span span_of(int routing, int limit, int &last_end) {
    Span span = {0, max(0, min(routing, limit))};
    if constexpr (GROUPING == OFFSETS) {
        span.end = max(last_end, scan(span.end, [](int a, int b) { return max(a, b); }));
        span.begin = __shfl_up_sync(~0u, span.end, 1);
        if (threadIdx.x % 32 == 0) span.begin = last_end;
        last_end = __shfl_sync(~0u, span.end, 31);
    }
    return span;
}

#endif
