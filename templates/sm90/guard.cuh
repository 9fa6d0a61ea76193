// MX operands that could not be folded, which the GEMM's own warps expand before their first tile. A launch for that
// would delay every call, though few need it.
//
// Warps take pieces of the work from a counter. So a block waits only for what running blocks have taken, and never
// for one that has yet to start.
#ifndef BSM_SM90_GUARD_CUH
#define BSM_SM90_GUARD_CUH

#include "sm90/expand.cuh"

constexpr int PIECE_OCTETS = 4;

template <class X> DEVICE u32 pieces_of(const bsm_expand_args &args) {
    return (Octet<X>::steps_in(args) + 8 * PIECE_OCTETS - 1) / (8 * PIECE_OCTETS);
}

// One thread of the fold calls this.
DEVICE void set_guard(const bsm_expand_args &args) {
    args.guard->pieces_taken = 0;
    args.guard->pieces_left = pieces_of<A>(args) + pieces_of<B>(args);
    args.guard->expansion = args;
}

template <class X> DEVICE void expand_piece(const bsm_expand_args &args, u32 piece, u32 warp) {
    Octet<X> octets[PIECE_OCTETS];
#pragma unroll
    for (int i = 0; i < PIECE_OCTETS; i++) octets[i].load(args, piece * PIECE_OCTETS + i);
#pragma unroll
    for (const Octet<X> &octet : octets) octet.store(args, shared_base() + RING_AT + warp * Octet<X>::SHARED_BYTES);
}

// The ring is idle until every piece is done.
DEVICE void help_to_expand(const Args &args, u32 warp) {
    static_assert(COMPUTE_WARPS * Octet<A>::SHARED_BYTES <= 2 * STAGE_BYTES);
    const bsm_expand_args &expansion = args.guard->expansion;
    const u32 of_a = pieces_of<A>(expansion), all = of_a + pieces_of<B>(expansion);
    u32 done = 0;
#pragma unroll 1
    for (;; done++) {
        const u32 piece = warp_uniform(lane() == 0 ? atomicAdd(&args.guard->pieces_taken, 1) : 0);
        if (piece >= all) break;
        if (piece < of_a)
            expand_piece<A>(expansion, piece, warp);
        else
            expand_piece<B>(expansion, piece - of_a, warp);
    }
    count_down(&args.guard->pieces_left, done);
}

#endif
