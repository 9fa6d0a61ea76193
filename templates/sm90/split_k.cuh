// Adds up the parts of a tile whose K was split over a cluster.
//
// A warp's sums are cut into pieces, and each piece has one block for its owner. The others write their part straight
// into the owner's shared memory. It adds them in the order of K, so the bits never vary, and stores the piece.
#ifndef BSM_SM90_SPLIT_K_CUH
#define BSM_SM90_SPLIT_K_CUH

#include "sm90/ring.cuh"

// A piece is a warp's 16 rows of one slab by PIECE_COLUMNS.
constexpr int SLAB_PIECES = Columns::EXTENT / PIECE_COLUMNS, WARP_PIECES = SLABS * SLAB_PIECES;
constexpr int PIECE_VALUES = PIECE_COLUMNS / 2; // in one thread

DEVICE u32 piece_number(const Seat &seat, int piece) { return seat.warp * WARP_PIECES + piece; }
DEVICE u32 owner_of(const Seat &seat, int piece) { return piece_number(seat, piece) % SPLIT; }

DEVICE bool owns(const Tile &tile, const Seat &seat, int piece) {
    return !tile.is_split || owner_of(seat, piece) == part_of_k();
}

DEVICE float &value_of(Accumulator &sum, int piece, int i) {
    return sum.at(piece / SLAB_PIECES, piece % SLAB_PIECES * PIECE_VALUES + i);
}

constexpr int PART_BYTES = 32 * PIECE_VALUES * 4;

// Where a thread's values from `part` lie in the owner's inbox, which has no room for the owner's own.
DEVICE u32 inbox_slot(const Seat &seat, int piece, u32 part) {
    const u32 slot = piece_number(seat, piece) / SPLIT * (SPLIT - 1) + part - (part > owner_of(seat, piece));
    return shared_base() + INBOX_AT + slot * PART_BYTES + lane() * 16;
}

DEVICE void send_parts(const Args &args, Accumulator &sum, const Seat &seat) {
#pragma unroll
    for (int piece = 0; piece < WARP_PIECES; piece++) {
        if (owner_of(seat, piece) == part_of_k()) continue;
        const u32 rank = rank_with_part(owner_of(seat, piece));
        const u32 to = in_block(inbox_slot(seat, piece, part_of_k()), rank);
        const u32 barrier = in_block(barrier_of(args, INBOX_FULL), rank);
#pragma unroll
        for (int i = 0; i < PIECE_VALUES; i += 4)
            store_remote(to + i * 32 * 4, value_of(sum, piece, i), value_of(sum, piece, i + 1),
                         value_of(sum, piece, i + 2), value_of(sum, piece, i + 3), barrier);
    }
}

DEVICE void add_parts(Accumulator &sum, const Seat &seat) {
#pragma unroll
    for (int piece = 0; piece < WARP_PIECES; piece++) {
        if (owner_of(seat, piece) != part_of_k()) continue;
#pragma unroll
        for (int i = 0; i < PIECE_VALUES; i += 4) {
            float4 total = {};
#pragma unroll
            for (u32 part = 0; part < SPLIT; part++) {
                float4 next = {value_of(sum, piece, i), value_of(sum, piece, i + 1), value_of(sum, piece, i + 2),
                               value_of(sum, piece, i + 3)};
                if (part != part_of_k()) next = load_shared4(inbox_slot(seat, piece, part) + i * 32 * 4);
                total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
            }
            value_of(sum, piece, i) = total.x, value_of(sum, piece, i + 1) = total.y;
            value_of(sum, piece, i + 2) = total.z, value_of(sum, piece, i + 3) = total.w;
        }
    }
}

// A split tile is a block's last, so each barrier here has one phase, and a large inbox may lie over the ring.
DEVICE void gather_parts(const Args &args, Accumulator &sum, const Seat &seat) {
    if constexpr (INBOX_IN_RING) {
        if (lane() < SPLIT) barrier_arrive_remote(in_block(barrier_of(args, INBOXES_FREE), rank_with_part(lane())));
        barrier_wait(barrier_of(args, INBOXES_FREE), 0);
    }
    send_parts(args, sum, seat);
    if (threadIdx.x == 0) {
        const u32 owned = (TEAM_WARPS * WARP_PIECES + SPLIT - 1 - part_of_k()) / SPLIT;
        barrier_arrive_expecting(barrier_of(args, INBOX_FULL), owned * (SPLIT - 1) * PART_BYTES);
    }
    barrier_wait_cluster(barrier_of(args, INBOX_FULL), 0);
    add_parts(sum, seat);
}

#endif
