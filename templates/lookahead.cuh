// Memory would idle while a layer's first kernel works on few tokens. So further blocks of it fetch the next GEMM's
// first weights into L2. Those of experts are the weights of the lowest groups that have rows.
#ifndef BSM_LOOKAHEAD_CUH
#define BSM_LOOKAHEAD_CUH

#include "args.h"

// A block's first warp calls `nth_group` for the n-th group that has rows, or -1.
template <class Groups> DEVICE void look_ahead(const bsm_lookahead &next, u32 slice, Groups nth_group) {
    constexpr u32 PIECE = 8192;
    if (threadIdx.x >= 32) return;
    const int group = nth_group(slice / next.group_slices);
    if (group < 0 || threadIdx.x > 0) return;
    const char *first = next.weights + group * next.group_stride + slice % next.group_slices * next.slice_bytes;
#pragma unroll 1
    for (u32 at = 0; at < next.slice_bytes; at += PIECE) prefetch_bulk(first + at, min(PIECE, next.slice_bytes - at));
}

#endif
