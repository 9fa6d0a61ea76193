// From a grouped op's routing to each group's span along RAGGED_DIM.
#ifndef BSM_ROUTING_CUH
#define BSM_ROUTING_CUH

#include "ragged.cuh"
#include "scan.cuh"

struct Span {
    int begin, end;

    // The strips of `width` that cover the span.
    DEVICE u32 strips(u32 width) const { return begin == end ? 0 : (end - origin_of(begin) + width - 1) / width; }
};

// A warp takes a round of groups at a time, and each lane a run of LANE_GROUPS. So hundreds of experts cost one trip to
// memory and two scans. Whatever the routing holds, the spans are in order and end by `limit`.
class GroupRun {
    int begin, ends[LANE_GROUPS];

  public:
    static constexpr int ROUND = 32 * LANE_GROUPS;

    const int first;

    // `last_end` is that of the round before.
    DEVICE GroupRun(const int *routing, int groups, int round, int limit, int last_end)
        : first(round + threadIdx.x % 32 * LANE_GROUPS) {
#pragma unroll
        for (int i = 0; i < LANE_GROUPS; i++) ends[i] = first + i < groups ? routing[first + i] : 0;
        int furthest = 0;
#pragma unroll
        for (int &end : ends) end = max(0, min(end, limit)), furthest = max(furthest, end);
        if constexpr (GROUPING == OFFSETS) {
            furthest = __shfl_up_sync(~0u, scan(furthest, [](int a, int b) { return max(a, b); }), 1);
            furthest = begin = max(last_end, threadIdx.x % 32 ? furthest : 0);
#pragma unroll
            for (int &end : ends) furthest = end = max(end, furthest);
        }
    }

    DEVICE Span span(int i) const { return {GROUPING != OFFSETS ? 0 : i ? ends[i - 1] : begin, ends[i]}; }
    DEVICE int last_end() const { return __shfl_sync(~0u, ends[LANE_GROUPS - 1], 31); }
};

#endif
