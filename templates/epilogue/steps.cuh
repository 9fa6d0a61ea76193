// The epilogue's arithmetic, for every architecture. Its order is fixed, and each rounding is spelled out, so that
// every config makes the same ones. All of it is in fp32, until the store rounds or quantizes once.
//
// An architecture moves the data. Its `Sums` holds one thread's values, and calls a step on each of them:
//     each(step)               step(value)
//     with_scales<SIDE>(step)  step(value, the scale of its row of A or B)
//     with_bias(step)          step(value, beta times its column's bias)
//     combine(gate)            keeps gate(value, its up) for each pair, and so half as many values
//     with_residual(step)      step(value, its element of the residual)
#ifndef BSM_EPILOGUE_STEPS_CUH
#define BSM_EPILOGUE_STEPS_CUH

#include "args.h"
#include "epilogue/gate.cuh"

// The prelude includes these only where they are used. The first is in quantized_output.cuh.
template <Type TYPE> class Quantizer;
__device__ float activate(float x);
__device__ float gated(float gate, float up, bsm_clamp clamp);

template <int SIDE> constexpr bool HAS_EPILOGUE_SCALES = EPILOGUE_SCALING[SIDE] != UNSCALED;
template <Type TYPE> constexpr bool IS_QUANTIZED = BITS_OF<TYPE> < 16;

template <class Sums> DEVICE void apply_epilogue(Sums &sums, float alpha, const bsm_epilogue_args &args) {
    const auto scale = [](float &value, float by) { value *= by; };
    if constexpr (HAS_EPILOGUE_SCALES<1>) sums.template with_scales<1>(scale);
    if constexpr (HAS_EPILOGUE_SCALES<0>) sums.template with_scales<0>(scale);
    if constexpr (HAS_ALPHA) sums.each([&](float &value) { value *= alpha; });
    if constexpr (HAS_BIAS) sums.with_bias([](float &value, float bias) { value = __fadd_rn(value, bias); });
    if constexpr (GATE == NO_GATE)
        sums.each([](float &value) { value = activate(value); });
    else
        sums.combine([&](float gate, float up) { return gated(gate, up, args.clamp); });
    if (const float factor = args.residual_factor; HAS_RESIDUAL && factor != 0)
        sums.with_residual([&](float &value, float residual) { value = fmaf(factor, residual, value); });
}

#endif
