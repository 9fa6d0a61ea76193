// Lets a tile be narrower than a block of a quantized D. The tiles that share the block lie side by side in a cluster.
// Each warp sends its rows' largest magnitudes to the same warp of those tiles, so that all find the same scales.
#ifndef BSM_SM90_EPILOGUES_CLUSTER_AMAX_CUH
#define BSM_SM90_EPILOGUES_CLUSTER_AMAX_CUH

#include "sm90/tile.cuh"

class ClusterAmax {
    // A message has 16 bytes for each pair of rows. A mailbox is a barrier, and a message from each sharer.
    static constexpr u32 MESSAGE_BYTES = 8 * 16;
    static_assert(AMAX_SHARERS == 1 || (AMAX_SHARERS == CLUSTER[1] && AMAX_SHARERS <= 4 &&
                                        MAILBOX_BYTES == 16 + AMAX_SHARERS * MESSAGE_BYTES));

    u32 exchanges = 0;

    // Each warp uses two in turns. No sharer can be further ahead, since it needs this warp's message to go on.
    static DEVICE u32 mailbox_of(u32 math_warp, u32 turn) {
        return shared_base() + MAILBOXES_AT + (2 * math_warp + turn % 2) * MAILBOX_BYTES;
    }

  public:
    static DEVICE void init_barriers(u32 math_warp) {
        if (AMAX_SHARERS > 1) barrier_init(mailbox_of(math_warp, 0), 1), barrier_init(mailbox_of(math_warp, 1), 1);
    }

    // Takes the values of an upper and a lower row, on which their four lanes agree. Each lane gets some sharer's.
    DEVICE float2 exchange(float2 own, u32 math_warp) {
        const u32 turn = exchanges++, mailbox = mailbox_of(math_warp, turn), of_rows = mailbox + 16 + lane() / 4 * 16;
        const u32 sharer = lane() % AMAX_SHARERS,
                  rank = rank_of_first_tile() + sharer * A::CLUSTER_SIDE + cluster_index<0>();
        if (lane() == 0) barrier_arrive_expecting(mailbox, AMAX_SHARERS * MESSAGE_BYTES);
        if (lane() % 4 < AMAX_SHARERS)
            store_remote(in_block(of_rows + cluster_index<1>() * MESSAGE_BYTES, rank), own.x, own.y, 0, 0,
                         in_block(mailbox, rank));
        barrier_wait_cluster(mailbox, turn / 2 & 1);
        return load_shared2(of_rows + sharer * MESSAGE_BYTES);
    }
};

#endif
