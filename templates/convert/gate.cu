// activation(gate) * up, and a quantizer, in one launch.
#include "convert/prologue.cuh"
#include "convert/quantize_kernels.cuh"

constexpr bool IS_INTERLEAVED = GATE == INTERLEAVED;

DEVICE void prefetch_parameters(const bsm_convert_args &, Place) {}

DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first) {
    WideVector pairs[VECTORS][2];
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const Place at = first.of_vector(r);
        const auto *from = WideVector::address(args.a, {at.row, IS_INTERLEAVED ? 2 * at.column : at.column});
        pairs[r][0].load(args, at, from);
        pairs[r][1].load(args, at, from + (IS_INTERLEAVED ? VECTOR_SIZE : args.columns));
    }
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const auto nth = [&](int i) { return pairs[r][i / VECTOR_SIZE][i % VECTOR_SIZE]; };
        tile[r] = rounded([&](int i) {
            return gated(nth(IS_INTERLEAVED ? 2 * i : i), nth(IS_INTERLEAVED ? 2 * i + 1 : VECTOR_SIZE + i),
                         args.clamp);
        });
    }
}
