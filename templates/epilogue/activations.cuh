// The activations, named as problems name them. Each keeps a NaN, and errs by less than 2^-21 of its argument's or its
// result's magnitude.
#ifndef BSM_EPILOGUE_ACTIVATIONS_CUH
#define BSM_EPILOGUE_ACTIVATIONS_CUH

#include "arch/streaming.cuh"
#include "args.h"

// x / (1 + e^-t). Where the divisor overflows, its reciprocal is zero, which is the limit.
DEVICE float times_sigmoid(float x, float t) {
    return __fmul_rn(x, rough_reciprocal(__fadd_rn(1, rough_exp2(__fmul_rn(t, -1.44269504f)))));
}

DEVICE float relu(float x) { return x < 0 ? 0 : x; }
DEVICE float relu2(float x) { return __fmul_rn(relu(x), relu(x)); }
DEVICE float silu(float x) { return times_sigmoid(x, x); }
DEVICE float gelu(float x) { return __fmul_rn(0.5f * x, __fadd_rn(1, erff(x * 0.70710678f))); }

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
DEVICE float gelu_tanh(float x) { return times_sigmoid(x, x * fmaf(x * x, 0.07135482f, 1.59576912f)); }

// The gate of gpt-oss and of DeepSeek-V4. Comparisons keep a NaN, which fminf() would drop.
DEVICE float clamped_swiglu(float gate, float up, bsm_clamp clamp) {
    gate = gate > clamp.limit ? clamp.limit : gate;
    up = fabsf(up) > clamp.limit ? copysignf(clamp.limit, up) : up;
    return __fmul_rn(times_sigmoid(gate, __fmul_rn(clamp.alpha, gate)), __fadd_rn(up, clamp.beta));
}

#endif
