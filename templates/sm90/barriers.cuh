// A block's barriers, other than those of the ring's stages.
#ifndef BSM_SM90_BARRIERS_CUH
#define BSM_SM90_BARRIERS_CUH

#include "sm90/operands.cuh"

// The first four exist once for each team.
enum Barrier {
    TURN = 0,
    VECTORS_FULL = 2,
    VECTORS_EMPTY = 4,
    TRIMMED = 6,
    INBOXES_FREE = 8,
    INBOX_FULL,
    VERDICT_READ,
    VERDICT, // no barrier, but the word that the one before it announces
    BARRIER_COUNT
};
static_assert(8 * BARRIER_COUNT == BARRIER_BYTES);

DEVICE u32 barrier_of(const Args &args, Barrier which, int team = 0) {
    return shared_base() + args.barriers_at + 8 * (which + team);
}

#endif
