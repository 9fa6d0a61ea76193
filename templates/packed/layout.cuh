// Packed weights lie in the order in which an MMA takes its rows from registers, so a thread loads 16 bytes and needs
// no shuffle. mma.sync and wgmma agree on that order. docs/packing.md defines it to the bit.
//
//     strip (64 rows):  [scales of whole rows] step step ...
//     step (128 of K):  half [its scales] [the next half's scales] half      the last step may end in the middle
//     half (64 of K):   slab slab slab slab
//     slab (16 rows):   a warp's loads of 512 bytes, which hold its fragments in the order of K
#ifndef BSM_PACKED_LAYOUT_CUH
#define BSM_PACKED_LAYOUT_CUH

#include "prelude.cuh"

namespace packed {

constexpr int STRIP_ROWS = 64, SLAB_ROWS = 16, STEP_K = 128, HALF_K = 64;

// ---- Codes. A fragment is a thread's share of one MMA's rows: the upper is lane / 4, and the lower lies 8 further on.

constexpr int BITS = BITS_OF<WEIGHT_TYPE>, FRAGMENT_K = 256 / BITS_OF<FRAGMENT_TYPE>;
constexpr int HALF_FRAGMENTS = HALF_K / FRAGMENT_K, HALF_WORDS = BITS, FRAGMENT_WORDS = HALF_WORDS / HALF_FRAGMENTS;
constexpr int LOAD_BYTES = 32 * 16, SLAB_BYTES = HALF_WORDS / 4 * LOAD_BYTES;
constexpr int HALF_BYTES = STRIP_ROWS / SLAB_ROWS * SLAB_BYTES;

// ---- Scales come in pairs, for an upper row and its lower one. So do zero points, whose pair is a byte.

constexpr bool HAS_SCALES = WEIGHT_SCALE_TYPE != FP32, HAS_STEP_SCALES = HAS_SCALES && GROUP_SIZE > 0;
constexpr int GROUPS = HAS_STEP_SCALES ? STEP_K / GROUP_SIZE : 1; // in a step
constexpr int PAIR_BYTES = HAS_SCALES ? BITS_OF<WEIGHT_SCALE_TYPE> / 4 : 0;

// A block holds the scales of one half, unless a group spans both.
constexpr int BLOCKS = GROUPS > 1 ? 2 : 1, BLOCK_GROUPS = GROUPS / BLOCKS, BLOCK_PAIRS = STRIP_ROWS / 2 * BLOCK_GROUPS;
constexpr int ZERO_POINTS_AT = BLOCK_PAIRS * PAIR_BYTES, BLOCK_BYTES = ZERO_POINTS_AT + HAS_ZERO_POINTS * BLOCK_PAIRS;

constexpr int FIRST_STEP_AT = HAS_STEP_SCALES ? 0 : BLOCK_BYTES,
              STEP_SCALE_BYTES = HAS_STEP_SCALES * BLOCKS * BLOCK_BYTES;
constexpr int SECOND_HALF_AT = HALF_BYTES + STEP_SCALE_BYTES, STEP_BYTES = SECOND_HALF_AT + HALF_BYTES;

// The four lanes of a row all need every scale of it. Each takes a quarter of them, and passes them on once decoded.
constexpr int OWN_GROUPS = GROUPS > 4 ? GROUPS / 4 : 1;

// Beside FP8, MXFP4 needs a step's largest scale first. Those shuffles would hold up each step's MMAs, so there every
// lane reads all the scales.
constexpr bool READS_ALL_GROUPS = WEIGHT_TYPE == E2M1 && BITS_OF<FRAGMENT_TYPE> == 8;

DEVICE u32 first_group_of(u32 lane) { return lane % 4 * OWN_GROUPS % GROUPS; }
DEVICE u32 first_pair_of(u32 slab, u32 lane) {
    return (slab * 8 + lane / 4) * BLOCK_GROUPS + first_group_of(lane) % BLOCK_GROUPS;
}

struct Scales {
    u32 pairs, zero_points;
    u32 later_pairs; // of the second half, with READS_ALL_GROUPS

    // A lane's share of a slab's scales. The source is one of the two below. A missing half gets the first one's.
    template <class Source>
    static DEVICE Scales of(const Source &source, u32 slab, u32 lane, bool has_both_halves = true) {
        if (READS_ALL_GROUPS) lane &= ~3;
        const u32 block = has_both_halves ? first_group_of(lane) / BLOCK_GROUPS * BLOCK_BYTES : 0;
        // These stay apart, so that slabs share an address.
        const u32 own = first_pair_of(0, lane), before = first_pair_of(slab, 0);
        Scales scales = {0, 0x88, 0};
        constexpr int OWN_BYTES = (READS_ALL_GROUPS ? BLOCK_GROUPS : OWN_GROUPS) * PAIR_BYTES;
        if constexpr (HAS_SCALES)
            scales.pairs = source.template read<OWN_BYTES>(block + own * PAIR_BYTES, before * PAIR_BYTES);
        if constexpr (READS_ALL_GROUPS)
            scales.later_pairs =
                source.template read<OWN_BYTES>(has_both_halves * BLOCK_BYTES + own * PAIR_BYTES, before * PAIR_BYTES);
        if constexpr (HAS_ZERO_POINTS)
            scales.zero_points = source.template read<1>(block + own, ZERO_POINTS_AT + before);
        return scales;
    }
};

struct InGlobalMemory {
    const u8 *first;
    u64 policy;
    template <int BYTES> DEVICE u32 read(u32 at, u32 further) const {
        return load_once<BYTES>(first + at + further, policy);
    }
};

struct InSharedMemory {
    u32 first;
    template <int BYTES> DEVICE u32 read(u32 at, u32 further) const {
        return load_shared_bytes<BYTES>(first + at + further);
    }
};

} // namespace packed

#endif
