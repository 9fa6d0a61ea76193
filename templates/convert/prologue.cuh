// What the norm, the gate and the dispatch share. Each works in fp32, and rounds its result once, to the input's type.
#ifndef BSM_CONVERT_PROLOGUE_CUH
#define BSM_CONVERT_PROLOGUE_CUH

#include "convert/tiles.cuh"

using WideVector = Vector<UNQUANTIZED_TYPE>;
static_assert(BITS_OF<UNQUANTIZED_TYPE> == 16 && VECTOR_SIZE == 8 && A_ALIGNED && WHOLE_VECTORS);

// The vector of value(0), value(1) and so on.
template <class Value> DEVICE WideVector rounded(Value value) {
    WideVector result;
#pragma unroll
    for (int w = 0; w < WideVector::WORDS; w++) {
        const float low = value(2 * w), high = value(2 * w + 1);
        result.words[w] = UNQUANTIZED_TYPE == BF16 ? pack_bf16(low, high) : pack_fp16(low, high);
    }
    return result;
}

#endif
