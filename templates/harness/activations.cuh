// The reference of each activation and gate: its textbook formula in float64.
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

// The same through a gate. A clamp never widens an interval, and x * sigmoid(alpha * x) is silu(alpha * x) / alpha.
DEVICE bsm_expected gated(int activation, bsm_reference_clamp clamp, bsm_expected gate, bsm_expected up) {
    const double alpha = clamp.limit ? clamp.alpha : 1;
    if (clamp.limit && gate.value > clamp.limit) gate.value = clamp.limit;
    if (clamp.limit && fabs(up.value) > clamp.limit) up.value = up.value < 0 ? -clamp.limit : clamp.limit;
    const bsm_expected x = activated(activation, {float(alpha * gate.value), float(alpha * gate.slack)});
    const double factor = up.value + clamp.beta, value = x.value * factor / alpha;
    const double slack = (fabs(x.value) * up.slack + (fabs(factor) + up.slack) * x.slack) / alpha;
    return {float(value), float(slack + 0x1p-22 * fabs(value))};
}

DEVICE bool has_mark(bsm_expected expected, u32 mark) { return __float_as_uint(expected.slack) == mark * 0x01010101u; }

// `row` counts from the first that is checked.
DEVICE bsm_expected &expected_at(const bsm_expected_outputs &outputs, i64 group, i64 row, i64 column) {
    const i64 line = (group * (outputs.rows - outputs.first_row) + row) * outputs.columns;
    return outputs.sums[outputs.gate ? 2 * line + (outputs.gate == INTERLEAVED ? 2 * column : column) : line + column];
}

#endif
