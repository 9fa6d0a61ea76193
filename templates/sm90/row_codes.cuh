// A thread's codes of one row for one step, from the ring. Each eighth decodes to its share of two wgmmas.
#ifndef BSM_SM90_ROW_CODES_CUH
#define BSM_SM90_ROW_CODES_CUH

#include "sm90/ring.cuh"

// Usually a thread takes one run, and the columns have been put in the order that this gives to K.
template <class X, bool IN_ORDER> struct RowCodes : X::Source {
    DEVICE void read(const Ring &ring, u32 row, u32 scales_at) {
        using Source = typename X::Source;
        const u32 swizzle = X::ROW_BYTES == LINE_BYTES ? row % 8 : 0;
#pragma unroll
        for (int i = 0; i < Source::WORDS; i += 4) {
            const u32 unit = (lane() % 4 * Source::WORDS + i) / 4;
            this->set_words(i, load_shared_words(ring.tiles() + X::AT + row * X::ROW_BYTES + (unit ^ swizzle) * 16));
        }
        this->scales = load_shared_bytes<Source::SCALES>(ring.microscales() + scales_at + lane() % 4 * Source::SCALES);
    }
};

// Where the columns come as they are, wgmma wants one byte of each word of FP4. That takes more instructions.
template <class X> struct RowCodes<X, true> {
    using Source = typename X::Source;

    u32 codes[4], scales[4]; // from each of the step's runs

    DEVICE void read(const Ring &ring, u32 row, u32 scales_at) {
        const u32 own_bytes = 0x40 + 0x11 * (lane() % 4), swizzle = row / 2 % 4;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            const uint4 run = load_shared_words(ring.tiles() + X::AT + row * X::ROW_BYTES + (i ^ swizzle) * 16);
            const u32 even = __byte_perm(run.x, run.z, own_bytes), odd = __byte_perm(run.y, run.w, own_bytes);
            // The first codes of the four bytes, then their second ones, as Source pairs them.
            codes[i] =
                select_bits<0x0F0F0F0F>(__byte_perm(even, even >> 4, 0x5410), __byte_perm(odd << 4, odd, 0x5410));
            scales[i] = load_shared_bytes<Source::SCALES>(ring.microscales() + scales_at + i * Source::SCALES);
        }
    }

    DEVICE bool is_modest() const { return Source{{}, scales[0] | scales[1] | scales[2] | scales[3]}.is_modest(); }

    // The first two pairs are from the run's first half, and the others from its second.
    template <bool MODEST> DEVICE void decode(int eighth, u32 (&pairs)[4]) const {
        const Source run = {{codes[eighth], 0, codes[eighth]}, scales[eighth]};
        u32 later[4];
        run.template decode<MODEST>(0, pairs);
        run.template decode<MODEST>(2, later);
        pairs[2] = later[2], pairs[3] = later[3];
    }
};

#endif
