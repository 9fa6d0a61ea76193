// Memory would idle while one kernel of a layer drains and the next one starts. So the first fetches the next one's
// first weights into L2. Those of experts are the weights of the lowest groups that have rows.
#ifndef BSM_LOOKAHEAD_CUH
#define BSM_LOOKAHEAD_CUH

#include "args.h"

// One thread fetches a slice. `nth_group` gives the n-th group that has rows, or -1; it may need the whole warp.
template <class Groups> DEVICE void look_ahead(const bsm_lookahead &next, u32 slice, bool fetches, Groups nth_group) {
    constexpr u32 PIECE = 8192;
    if (slice >= next.slices) return;
    const int group = nth_group(slice / next.group_slices);
    if (group < 0 || !fetches) return;
    const char *first = next.weights + group * next.group_stride + slice % next.group_slices * next.slice_bytes;
#pragma unroll 1
    for (u32 at = 0; at < next.slice_bytes; at += PIECE) prefetch_bulk(first + at, min(PIECE, next.slice_bytes - at));
}

DEVICE int only_group(u32 n) { return n ? -1 : 0; }

#endif
