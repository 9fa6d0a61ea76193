// Packing and unpacking. A warp takes one slab's half, and each lane the words that it will load in a GEMM. Both
// directions walk the same bits, so they cannot disagree.
#include "formats/scale_layouts.cuh"
#include "packed/layout.cuh"
#include "weights/args.h"

using namespace packed;
using Args = bsm_weights_args;

// A register of a fragment holds a run of neighbours along K.
constexpr int RUN = FRAGMENT_K / 8;
constexpr int RUN_BITS = RUN * BITS, BITS_AT_ONCE = BITS > 4 ? 32 : 1; // wider codes keep their order
using Run = Unsigned<RUN_BITS>::Type;
using Scale = Unsigned<4 * PAIR_BYTES>::Type;

// Where a bit of a register's run lies within the fragment's words. The decoders in packed/ have the reasons.
DEVICE int place_of(int reg, int bit_of_run) {
    const int element = bit_of_run / 4, bit = bit_of_run % 4;
    if (BITS > 4) return reg * RUN * BITS + bit_of_run;
    if (RUN == 2 && WEIGHT_TYPE == INT4) return 16 * element + 4 * reg + bit;
    if (RUN == 2) {
        constexpr int SCATTERED[4][4] = {{6, 7, 8, 15}, {28, 29, 30, 5}, {25, 26, 27, 2}, {4, 0, 1, 3}};
        return (16 * element + SCATTERED[reg][bit]) % 32;
    }
    const int word = 32 * (reg % 2), later = reg / 2;
    if (WEIGHT_TYPE == INT4) return word + 8 * element + 4 * later + bit;
    return word + (bit == 3 ? 8 * element + 7 - 4 * later : 16 * later + 4 * element + bit);
}

// Zigzag order counts 0, -1, 1, -2 and so on. These two convert each nibble of a word.
constexpr bool IS_ZIGZAG = WEIGHT_TYPE == INT4 && RUN == 4 && !HAS_ZERO_POINTS;

DEVICE u32 to_zigzag(u32 codes) { return (codes & 0x77777777) << 1 ^ (~codes >> 3 & 0x11111111) * 15; }
DEVICE u32 from_zigzag(u32 word) { return (word >> 1 | 0x88888888) ^ (word & 0x11111111) * 15; }

// A lane's share of one half. Rows and columns past the edge are packed as zeros.
struct Share {
    const Args &args;
    u32 strip, half, slab, lane;

    DEVICE u32 row(int lower) const { return strip * STRIP_ROWS + slab * SLAB_ROWS + 8 * lower + lane / 4; }
    DEVICE i64 stored_row(int lower) const { return IS_SHUFFLED ? shuffled(row(lower)) : row(lower); }
    DEVICE u8 *strip_start() const { return static_cast<u8 *>(args.other.data) + strip * args.other.row_stride; }
    DEVICE u8 *step_start() const { return strip_start() + FIRST_STEP_AT + i64(half / 2) * STEP_BYTES; }

    DEVICE uint4 &unit(int number) const {
        u8 *own = step_start() + half % 2 * SECOND_HALF_AT + slab * SLAB_BYTES + 16 * lane;
        return *reinterpret_cast<uint4 *>(own + number * LOAD_BYTES);
    }

    // Calls visit(the unpacked run, the fragment's first word, the register).
    template <class Visit> DEVICE void for_each_run(Visit visit) const {
#pragma unroll
        for (int i = 0; i < 4 * HALF_FRAGMENTS; i++) {
            const u32 k = half * HALF_K + i / 2 * (FRAGMENT_K / 2) + lane % 4 * RUN;
            if (row(i % 2) < args.rows && k < args.k)
                visit(static_cast<Run *>(args.codes.data)[(stored_row(i % 2) * args.codes.row_stride + k) / RUN],
                      i / 4 * FRAGMENT_WORDS, i % 4);
        }
    }

    // Calls visit(the packed pair, its packed zero points, the group) for the pairs that this lane owns.
    template <class Visit> DEVICE void for_each_pair(Visit visit) const {
        const u32 group = first_group_of(lane), block = group / BLOCK_GROUPS;
        if (!HAS_SCALES || block != (HAS_STEP_SCALES ? half % 2 : half) || lane % 4 >= GROUPS) return;
        u8 *start = HAS_STEP_SCALES ? step_start() + HALF_BYTES + block * BLOCK_BYTES : strip_start();
#pragma unroll
        for (u32 i = 0, pair = first_pair_of(slab, lane); i < OWN_GROUPS; i++, pair++)
            visit(reinterpret_cast<Scale *>(start) + 2 * pair, start + ZERO_POINTS_AT + pair,
                  half / 2 * GROUPS + group + i);
    }

    DEVICE bool has_scale(int lower, u32 group) const { return row(lower) < args.rows && group * GROUP_SIZE < args.k; }
    DEVICE Scale &scale(int lower, u32 group) const {
        return static_cast<Scale *>(
            args.scales.data)[first_scale_of<SCALE_LAYOUT>(stored_row(lower), args.scales.row_stride) +
                              scale_past_first<SCALE_LAYOUT>(group)];
    }
    DEVICE u8 &zero_point(int lower, u32 group) const {
        return static_cast<u8 *>(args.zero_points.data)[row(lower) * args.zero_points.row_stride + group];
    }
};

template <class Visit> DEVICE void for_each_share(const Args &args, Visit visit) {
    constexpr u32 SLABS = STRIP_ROWS / SLAB_ROWS;
    const u32 halves = (args.k + HALF_K - 1) / HALF_K,
              slabs = (args.rows + STRIP_ROWS - 1) / STRIP_ROWS * halves * SLABS;
#pragma unroll 1
    for (u32 i = blockIdx.x * (THREADS / 32) + threadIdx.x / 32; i < slabs; i += gridDim.x * (THREADS / 32))
        visit(Share{args, i / SLABS / halves, i / SLABS % halves, i % SLABS, threadIdx.x % 32});
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void pack_weights(const __grid_constant__ Args args) {
    for_each_share(args, [](const Share &share) {
        u32 words[HALF_WORDS] = {};
        share.for_each_run([&](u32 run, int first, int reg) {
            if (IS_ZIGZAG) run = to_zigzag(run);
#pragma unroll
            for (int bit = 0; bit < RUN_BITS; bit += BITS_AT_ONCE)
                words[first + place_of(reg, bit) / 32] |= (BITS > 4 ? run : run >> bit & 1) << place_of(reg, bit) % 32;
        });
#pragma unroll
        for (int i = 0; i < HALF_WORDS; i += 4)
            share.unit(i / 4) = {words[i], words[i + 1], words[i + 2], words[i + 3]};
        share.for_each_pair([&](Scale *pair, u8 *zero_points, u32 group) {
            u32 both = 0;
#pragma unroll
            for (int lower = 0; lower < 2; lower++) {
                pair[lower] = share.has_scale(lower, group) ? share.scale(lower, group) : 0;
                if (HAS_ZERO_POINTS && share.has_scale(lower, group))
                    both |= (share.zero_point(lower, group) & 15) << 4 * lower;
            }
            if (HAS_ZERO_POINTS) *zero_points = both;
        });
    });
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void unpack_weights(const __grid_constant__ Args args) {
    for_each_share(args, [](const Share &share) {
        u32 words[HALF_WORDS];
#pragma unroll
        for (int i = 0; i < HALF_WORDS; i += 4) {
            const uint4 unit = share.unit(i / 4);
            words[i] = unit.x, words[i + 1] = unit.y, words[i + 2] = unit.z, words[i + 3] = unit.w;
        }
        share.for_each_run([&](Run &run, int first, int reg) {
            u32 bits = 0;
#pragma unroll
            for (int bit = 0; bit < RUN_BITS; bit += BITS_AT_ONCE) {
                const u32 moved = words[first + place_of(reg, bit) / 32] >> place_of(reg, bit) % 32;
                bits |= BITS > 4 ? moved : (moved & 1) << bit;
            }
            run = IS_ZIGZAG ? from_zigzag(bits) : bits;
        });
        share.for_each_pair([&](const Scale *pair, const u8 *zero_points, u32 group) {
#pragma unroll
            for (int lower = 0; lower < 2; lower++) {
                if (!share.has_scale(lower, group)) continue;
                share.scale(lower, group) = pair[lower];
                if (HAS_ZERO_POINTS) share.zero_point(lower, group) = *zero_points >> 4 * lower & 15;
            }
        });
    });
}
