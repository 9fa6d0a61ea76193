// INT4's quantizer, which rounds to nearest, and its dequantizer. A team of lanes takes a group, eight elements each
// at a time.
#include "prelude.cuh"

#include "formats/pairs.cuh"
#include "weights/args.h"

using Args = bsm_weights_args;

constexpr Type WIDE = WEIGHT_SCALE_TYPE;
constexpr int TEAM = GROUP_SIZE ? GROUP_SIZE / 8 : 32;

struct Group {
    const Args &args;
    u32 row, number;

    DEVICE bool exists() const { return row < args.rows; }

    template <class T> DEVICE T &own(const bsm_view &view) const {
        return static_cast<T *>(view.data)[row * view.row_stride + number];
    }

    // Calls visit(eight values, their word of codes) for this lane's elements.
    template <class Visit> DEVICE void for_each_eight(Visit visit) const {
        const u32 first = number * GROUP_SIZE, end = !exists() ? 0 : GROUP_SIZE ? first + GROUP_SIZE : args.k;
        for (u32 k = first + threadIdx.x % TEAM * 8; k < end; k += 8 * TEAM)
            visit(static_cast<uint4 *>(args.other.data)[(row * args.other.row_stride + k) / 8],
                  static_cast<u32 *>(args.codes.data)[(row * args.codes.row_stride + k) / 8]);
    }
};

// Whole warps call `visit`, so some of them on groups that do not exist.
template <class Visit> DEVICE void for_each_group(const Args &args, Visit visit) {
    const u32 across = GROUP_SIZE ? args.k / max(GROUP_SIZE, 1) : 1;
    const u64 in_block = threadIdx.x / TEAM;
#pragma unroll 1
    for (u64 first = u64(blockIdx.x) * (THREADS / TEAM); first < u64(args.rows) * across;
         first += u64(gridDim.x) * (THREADS / TEAM))
        visit(Group{args, u32((first + in_block) / across), u32((first + in_block) % across)});
}

DEVICE float element_of(const uint4 &eight, int i) {
    const float2 pair = widen_pair<WIDE>(i < 2 ? eight.x : i < 4 ? eight.y : i < 6 ? eight.z : eight.w);
    return i % 2 ? pair.y : pair.x;
}

// It holds zero. Its `excess` is 0 if every value is finite, and else NaN.
struct Range {
    float low = 0, high = 0, excess = 0;

    DEVICE void add(const Range &other) {
        *this = {fminf(low, other.low), fmaxf(high, other.high), excess + other.excess};
    }
};

DEVICE Range range_of(const Group &group) {
    Range range;
    group.for_each_eight([&](const uint4 eight, u32 &) {
#pragma unroll
        for (int i = 0; i < 8; i++) range.add({element_of(eight, i), element_of(eight, i), 0 * element_of(eight, i)});
    });
#pragma unroll
    for (int flip = 1; flip < TEAM; flip *= 2)
        range.add({__shfl_xor_sync(~0u, range.low, flip), __shfl_xor_sync(~0u, range.high, flip),
                   __shfl_xor_sync(~0u, range.excess, flip)});
    return range;
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void quantize_int4(const __grid_constant__ Args args) {
    for_each_group(args, [&](const Group &group) {
        const Range range = range_of(group);
        const float half_width = HAS_ZERO_POINTS ? range.high / 2 - range.low / 2 : fmaxf(range.high, -range.low);
        const u32 bits = pack<WIDE>(fabsf(half_width) / 7.5f + range.excess, 0);
        const float scale = widen_pair<WIDE>(bits).x;
        const auto steps_to = [&](float x) { return scale > 0 ? int(rintf(x / scale)) : 0; };
        const int zero_point = HAS_ZERO_POINTS ? min(steps_to(-range.low), 15) : 8;
        group.for_each_eight([&](const uint4 eight, u32 &codes) {
            u32 word = 0;
#pragma unroll
            for (int i = 0; i < 8; i++)
                word |= u32(max(0, min(steps_to(element_of(eight, i)) + zero_point, 15))) << 4 * i;
            codes = word;
        });
        if (!group.exists() || threadIdx.x % TEAM) return;
        group.own<u16>(args.scales) = bits;
        if (HAS_ZERO_POINTS) group.own<u8>(args.zero_points) = zero_point;
    });
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void dequantize_int4(const __grid_constant__ Args args) {
    for_each_group(args, [&](const Group &group) {
        if (!group.exists()) return;
        const float scale = widen_pair<WIDE>(group.own<u16>(args.scales)).x;
        const int zero_point = HAS_ZERO_POINTS ? group.own<u8>(args.zero_points) & 15 : 8;
        group.for_each_eight([&](uint4 &eight, const u32 codes) {
            const auto value = [&](int i) { return float(int(codes >> 4 * i & 15) - zero_point) * scale; };
            const auto pair = [&](int i) { return pack<WIDE>(value(2 * i), value(2 * i + 1)); };
            eight = {pair(0), pair(1), pair(2), pair(3)};
        });
    });
}
