// MX operands for the FP8 tensor cores: a row keeps its largest scale, and the others are folded into the codes.
#ifndef BSM_SM90_FOLD_CUH
#define BSM_SM90_FOLD_CUH

#include "sm90/expand.cuh"

// Half a block of MX, which becomes 16 bytes.
template <Type TYPE> struct HalfBlock {
    static constexpr int WORDS = BITS_OF<TYPE> / 2;
    static constexpr int HEADROOM = TYPE == E2M1 ? 6 : 0; // binades from its largest code to FP8's
    // How many binades a scale may lie under its row's largest. e2m1 stays exact; docs/formats.md has FP8's bound.
    static constexpr int REACH = TYPE == E2M1 ? 14 : TYPE == E4M3 ? 8 : 14;

    alignas(4 * WORDS) u32 words[WORDS];

    DEVICE bool is_zero() const {
        u32 bits = 0;
#pragma unroll
        for (u32 word : words) bits |= word;
        return !(bits & (TYPE == E2M1 ? 0x77777777 : 0x7F7F7F7F));
    }

    // e5m2 has infinities, which rounding to FP8 would turn into numbers.
    DEVICE bool is_finite() const {
        u32 carries = 0;
#pragma unroll
        for (u32 word : words) carries |= (word & 0x7C7C7C7C) + 0x04040404;
        return TYPE != E5M2 || !(carries & 0x80808080);
    }

    DEVICE uint4 lowered(int binades) const {
        const u32 factor = twice((15 + HEADROOM - binades) << 10);
        const auto narrow = [&](u32 first, u32 second) {
            first = multiply_fp16(first, factor), second = multiply_fp16(second, factor);
            return TYPE == E5M2 ? __byte_perm(fp16_to_e5m2(first), fp16_to_e5m2(second), 0x5410)
                                : __byte_perm(fp16_to_e4m3(first), fp16_to_e4m3(second), 0x5410);
        };
        u32 folded[4];
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            if constexpr (TYPE == E2M1) {
                u32 pairs[4];
                place_e2m1<FP16>(words[i], pairs);
#pragma unroll
                for (u32 &pair : pairs) pair = multiply_fp16(pair, twice((15 + 14) << 10));
                const u32 first = narrow(pairs[0], pairs[1]), second = narrow(pairs[2], pairs[3]);
                folded[2 * i] = __byte_perm(first, second, 0x6420),
                           folded[2 * i + 1] = __byte_perm(first, second, 0x7531);
            } else {
                folded[i] = narrow(fp8_to_fp16<TYPE>(words[i]), fp8_to_fp16<TYPE>(words[i] >> 16));
            }
        }
        return {folded[0], folded[1], folded[2], folded[3]};
    }
};

// A warp folds one row. False if it cannot.
template <class X> DEVICE bool fold_row(const bsm_expand_args &args, u32 row) {
    using Half = HalfBlock<SOURCE_TYPE[X::SIDE]>;
    constexpr int BATCH = 4;
    const bsm_expansion &x = args.operands[X::SIDE];
    const u8 *scales =
        static_cast<const u8 *>(x.scales.data) + first_scale_of<X::SCALES_LIE>(X::stored_row(row), x.scales.row_stride);
    const Half *from = static_cast<const Half *>(x.elements.data) + (X::stored_row(row) * x.elements.row_stride >> 4);
    uint4 *to = static_cast<uint4 *>(x.expanded) + u64(row) * args.steps * 16;

    Half halves[BATCH];
    const auto load = [&](u32 first) {
#pragma unroll
        for (u32 i = 0, half = first + lane(); i < BATCH; i++, half += 32)
            halves[i] = half < args.k / 16 ? from[half] : Half{};
    };
    load(0); // beside the scales
    u32 largest = 0;
#pragma unroll 4
    for (u32 block = lane(); block < args.k / RUN; block += 32)
        largest = max(largest, u32(scales[scale_past_first<X::SCALES_LIE>(block)]));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        largest = max(largest, __shfl_xor_sync(~0u, largest, distance));
    if (lane() == 0) x.factors[row] = __uint_as_float(e8m0_to_bf16(largest) << 16) / (1 << Half::HEADROOM);

    bool fits = true;
    for (u32 first = 0; first < args.steps * 8; first += 32 * BATCH) {
        if (first > 0) load(first);
        u32 binades[BATCH];
#pragma unroll
        for (u32 i = 0, half = first + lane(); i < BATCH; i++, half += 32)
            binades[i] = half < args.k / 16 ? largest - scales[scale_past_first<X::SCALES_LIE>(half / 2)] : 0;
#pragma unroll
        for (u32 i = 0, half = first + lane(); i < BATCH; i++, half += 32) {
            fits &= (binades[i] <= Half::REACH || halves[i].is_zero()) && halves[i].is_finite();
            if (half < args.steps * 8) to[half] = halves[i].lowered(min(binades[i], u32(Half::REACH)));
        }
    }
    return fits || largest == 255; // a NaN factor gives the row all that it needs
}

template <class X> DEVICE bool fold(const bsm_expand_args &args) {
    bool fits = true;
    in_own_warps<X>(args, [&](u32 warp, u32 warps) {
        for (u32 row = warp; row < args.operands[X::SIDE].rows; row += warps) fits &= fold_row<X>(args, row);
    });
    return fits;
}

extern "C" __global__
__launch_bounds__(BSM_EXPAND_THREADS) void blocksmith_fold(const __grid_constant__ bsm_expand_args args) {
    follow_previous_kernel(args);
    const bool is_wide = any_in_block(!(fold<A>(args) & fold<B>(args)));
    if (threadIdx.x == 0) args.is_wide[1 + blockIdx.x] = is_wide;
}

#endif
