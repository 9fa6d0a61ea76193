// The reference of each activation: its textbook formula in float64.
#ifndef BSM_HARNESS_ACTIVATIONS_CUH
#define BSM_HARNESS_ACTIVATIONS_CUH

#include "activation_list.cuh"
#include "harness/args.h"
#include "types.cuh"

DEVICE double exact_relu(double x) { return x < 0 ? 0 : x; }
DEVICE double exact_relu2(double x) { return x < 0 ? 0 : x * x; }
DEVICE double exact_silu(double x) { return x / (1 + exp(-x)); }
DEVICE double exact_gelu(double x) { return x / 2 * (1 + erf(x / sqrt(2.0))); }
DEVICE double exact_gelu_tanh(double x) {
    return x / 2 * (1 + tanh(sqrt(2 / 3.14159265358979323846) * (x + 0.044715 * x * x * x)));
}

DEVICE double exact_activation(int activation, double x) {
#define APPLY(number, name)                                                                                            \
    if (activation == number) return exact_##name(x);
    FOR_EACH_ACTIVATION(APPLY)
#undef APPLY
    return x;
}

// Carries a value and its slack through an activation. The error is largest at an end of the interval, but for the
// activation's curvature where it turns, which is below 1.
DEVICE bsm_expected activated(int activation, bsm_expected before) {
    const double value = exact_activation(activation, before.value), slack = before.slack;
    const double low = exact_activation(activation, before.value - slack);
    const double high = exact_activation(activation, before.value + slack);
    const double own_error = 0x1p-21 * fmax(fabs(double(before.value)), fabs(value));
    return {float(value), float(fmax(fabs(low - value), fabs(high - value)) + fmin(slack * slack, 0.3) + own_error)};
}

#endif
