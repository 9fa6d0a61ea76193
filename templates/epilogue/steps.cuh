// The epilogue's arithmetic, for every architecture. Its order is fixed, and each rounding is spelled out, so that
// every config makes the same ones.
//
// An architecture moves the data. Its `Sums` holds one thread's values, and calls a step on each of them:
//     each(step)               step(value)
//     with_scales<SIDE>(step)  step(value, the scale of its row of A or B)
//     with_bias(step)          step(value, beta times its column's bias)
//     with_residual(step)      step(value, its element of the residual)
#ifndef BSM_EPILOGUE_STEPS_CUH
#define BSM_EPILOGUE_STEPS_CUH

#include "prelude.cuh"

template <class Sums> DEVICE void apply_epilogue(Sums &sums, float alpha, float beta) {
    const auto scale = [](float &value, float by) { value *= by; };
    if constexpr (EPILOGUE_SCALING[1] != UNSCALED) sums.template with_scales<1>(scale);
    if constexpr (EPILOGUE_SCALING[0] != UNSCALED) sums.template with_scales<0>(scale);
    if constexpr (HAS_ALPHA) sums.each([&](float &value) { value *= alpha; });
    if constexpr (HAS_BIAS) sums.with_bias([](float &value, float bias) { value = __fadd_rn(value, bias); });
    sums.each([](float &value) { value = activate(value); });
    if (HAS_RESIDUAL && beta != 0)
        sums.with_residual([&](float &value, float residual) { value = fmaf(beta, residual, value); });
}

#endif
