#include "samples.h"

void download(const bsm_workload *workload, bsm_role role, void *to, size_t bytes) {
    expect_ok(BSM_CU(MemcpyDtoHAsync, to, (CUdeviceptr)workload->parts[role].array.data, bytes, rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
}

typedef struct {
    int bits, mantissa_bits;
    int top; // the highest exponent field of a finite value
} wide_type;

// Every 16 elements begin with their peak, which is 448 or 6 times a power of two, so that scales are exact. The rest
// have one bit more than e4m3 keeps.
static uint32_t draw_tie(wide_type type, uint64_t random, int64_t row, int64_t column) {
    const int exponent = type.top / 2 + 4, shift = type.mantissa_bits - 4;
    if (column % 16 == 0) return (uint32_t)(exponent << 4 | (row % 2 ? 8 : 12)) << shift;
    const uint32_t tie = (uint32_t)((exponent << 4) + 7 - (int)(random % (row % 4 < 2 ? 96 : 290))) << shift;
    return tie + (random >> 32 & 3 ? 0 : (uint32_t)(random >> 34 & 2) - 1);
}

static uint32_t draw(wide_type type, sample_kind kind, uint64_t *seed, int64_t row, int64_t column) {
    const uint64_t random = bsm_random(seed);
    const uint32_t sign = (uint32_t)(kind == NEGATIVE || random >> 63) << (type.bits - 1);
    const uint32_t infinity = (uint32_t)(type.top + 1) << type.mantissa_bits;
    if (kind == TIES) return sign | draw_tie(type, random, row, column);
    if (kind == ALL_ZERO || (kind == ZERO_BLOCKS && (row + column / 128) % 3)) return sign;
    if (kind == NOT_FINITE && random % 300 == 0) return sign | (infinity + (row % 4 ? random >> 40 & 1 : 0));

    const int highest = kind == TINY         ? (int)(row % 14)
                        : kind == HUGE       ? type.top - (int)(row % 3)
                        : kind == EVERY_SIZE ? (int)((row * 8 + column / 32) % (type.top + 1))
                                             : type.top / 2;
    const int exponent = highest - (int)(random >> 32 & 7);
    const uint32_t mantissa = (uint32_t)random & ((1U << type.mantissa_bits) - 1);
    return sign | (exponent > 0 ? (uint32_t)exponent << type.mantissa_bits | mantissa : mantissa >> -exponent);
}

void fill_with(const bsm_workload *workload, sample_kind kind) {
    const bsm_array *a = &workload->parts[BSM_A].array;
    if (kind == NORMAL) return;
    const wide_type type = a->type == BSM_FP32   ? (wide_type){32, 23, 254}
                           : a->type == BSM_BF16 ? (wide_type){16, 7, 254}
                                                 : (wide_type){16, 10, 30};
    const size_t element = (size_t)type.bits / 8,
                 bytes = (size_t)((a->rows - 1) * a->row_stride + a->columns) * element;
    char *image = malloc(bytes);
    if (!image) give_up("out of memory");
    download(workload, BSM_A, image, bytes); // for its padding
    uint64_t seed = workload->options.seed;
    for (int64_t row = 0; row < a->rows; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            const uint32_t bits = draw(type, kind, &seed, row, column);
            memcpy(image + (size_t)(row * a->row_stride + column) * element, &bits, element);
        }
    }
    upload(workload, BSM_A, image, bytes);
    free(image);
}
