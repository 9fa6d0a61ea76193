// Correct kernels give exact results, and a missing wait gives wrong ones.
#include "support.h"

#include <math.h>
#include <string.h>

// The numbers -2, -1, 0, 0.5, 1 and 3 in each type.
enum { KINDS = 6 };
static const float VALUES[KINDS] = {-2, -1, 0, 0.5F, 1, 3};
static const uint16_t E4M3[KINDS] = {0xc0, 0xb8, 0, 0x30, 0x38, 0x44}, E5M2[KINDS] = {0xc0, 0xbc, 0, 0x38, 0x3c, 0x42};
static const uint16_t BF16[KINDS] = {0xc000, 0xbf80, 0, 0x3f00, 0x3f80, 0x4040};
static const uint16_t FP16[KINDS] = {0xc000, 0xbc00, 0, 0x3800, 0x3c00, 0x4200};

typedef struct {
    const char *kernel;
    const uint16_t *a_bits, *b_bits;
    int element_bytes;
    bool k_major;
} product;

static const product FP8_PRODUCT = {"multiply_fp8", E4M3, E5M2, 1, true};

static int kind_at(int operand, int row, int k) {
    return (int)((((operand * 64U + row) * 128 + k) * 2654435761U) >> 16) % KINDS;
}

static void make_operand(void *map, product p, int operand, int span) {
    const int depth = 128 / p.element_bytes;
    uint8_t *matrix = allocate(64 * 128);
    for (int row = 0; row < 64; row++)
        for (int k = 0; k < depth; k++)
            memcpy(matrix + (p.k_major ? row * depth + k : k * 64 + row) * p.element_bytes,
                   &(operand ? p.b_bits : p.a_bits)[kind_at(operand, row, k)], p.element_bytes);
    OK(encode_map(map, matrix, p.element_bytes, depth, 64, span / p.element_bytes, 64, span));
}

// Each operand is 64 lines of 128 bytes, loaded as boxes that are `span` bytes wide.
static int count_wrong(product p, int span, int variant) {
    test_args args = {.memory = allocate(64 * COLUMNS * sizeof(float)),
                      .variant = variant,
                      .boxes = 128 / span,
                      .box_columns = span / p.element_bytes,
                      .box_bytes = 64 * span};
    make_operand(args.a, p, 0, span);
    make_operand(args.b, p, 1, span);
    const uint64_t eight_lines = 8 * span / 16, next_box = args.box_bytes / 16;
    const uint64_t mode = span == 16 ? 0 : 8 - __builtin_ctz(span);
    const bool swapped = !p.k_major && span == 16;
    args.layout = mode << 62 | (swapped ? next_box << 32 | eight_lines << 16 : eight_lines << 32 | next_box << 16);
    args.layout_step = p.k_major ? 2 : 2 * eight_lines;
    OK(launch((test_launch){.kernel = p.kernel, .blocks = 1, .threads = 128}, &args));
    OK(cuStreamSynchronize(NULL));

    int wrong = 0;
    for (int i = 0; i < 64 * COLUMNS; i++) {
        float sum = 0;
        for (int k = 0; k < 128 / p.element_bytes; k++)
            sum += VALUES[kind_at(0, i / COLUMNS, k)] * VALUES[kind_at(1, i % COLUMNS, k)];
        wrong += ((float *)args.memory)[i] != sum;
    }
    return wrong;
}

static void wgmma_reads_every_layout(void **state) {
    (void)state;
    const product products[] = {
        FP8_PRODUCT, {"multiply_bf16_tiles", BF16, BF16, 2, true}, {"multiply_fp16_transposed", FP16, FP16, 2, false}};
    for (size_t i = 0; i < COUNT(products); i++)
        for (int span = 16; span <= 128; span *= 2) assert_int_equal(count_wrong(products[i], span, CORRECT), 0);
}

static void a_missing_wait_gives_a_wrong_result(void **state) {
    (void)state;
    for (int variant = NO_LOAD_WAIT; variant <= EARLY_RELOAD; variant++) {
        int wrong_runs = 0;
        for (int run = 0; run < 100; run++) wrong_runs += count_wrong(FP8_PRODUCT, 128, variant) > 0;
        assert_in_range(wrong_runs, 20, 100);
    }
}

static void multicast_swizzles_and_fills_with_zeros(void **state) {
    (void)state;
    enum { ROWS = 16, WIDTH = 96, FIRST_ROW = 4, BLOCKS = 3 };
    uint8_t *matrix = allocate(ROWS * WIDTH);
    for (int i = 0; i < ROWS * WIDTH; i++) matrix[i] = i % 251 + 1;
    test_args args = {.memory = allocate(BLOCKS * ROWS * 128), .variant = FIRST_ROW, .box_bytes = ROWS * 128};
    OK(encode_map(args.a, matrix, 1, WIDTH, ROWS, 128, ROWS, 128));
    OK(launch((test_launch){.kernel = "dump_box", .blocks = BLOCKS, .threads = 64, .cluster = BLOCKS}, &args));
    OK(cuStreamSynchronize(NULL));
    for (int i = 0; i < BLOCKS * ROWS * 128; i++) {
        const int line = i / 128 % ROWS, column = (i % 128 / 16 ^ line % 8) * 16 + i % 16, row = FIRST_ROW + line;
        assert_int_equal(((uint8_t *)args.memory)[i], row < ROWS && column < WIDTH ? matrix[row * WIDTH + column] : 0);
    }
}

static void stmatrix_and_a_clipped_store(void **state) {
    (void)state;
    enum { ROWS = 29 };
    for (int transposed = 0; transposed < 2; transposed++) {
        uint16_t *matrix = allocate(32 * 8 * sizeof *matrix);
        test_args args = {.variant = transposed};
        OK(encode_map(args.a, matrix, 2, 8, ROWS, 8, 32, 16));
        OK(launch((test_launch){.kernel = "store_tiles", .blocks = 1, .threads = 32}, &args));
        OK(cuStreamSynchronize(NULL));
        for (int i = 0; i < 32 * 8; i++) {
            const union {
                float value;
                uint32_t bits;
            } expected = {transposed ? i / 64 * 64 + i % 8 * 8 + i / 8 % 8 : i};
            assert_int_equal(matrix[i], i < ROWS * 8 ? expected.bits >> 16 : 0xffff);
        }
    }
}

static void blocks_of_a_cluster_exchange_sums(void **state) {
    (void)state;
    float *values = allocate(6 * 32 * sizeof *values);
    for (int i = 0; i < 6 * 32; i++) values[i] = i;
    OK(launch((test_launch){.kernel = "sum_clusters", .blocks = 6, .threads = 64, .cluster = 3},
              &(test_args){.memory = values}));
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(values[0], 96 * 95 / 2);
    assert_int_equal(values[96], 96 * 95 / 2 + 96 * 96);
}

static void conversions_round_to_nearest_even(void **state) {
    (void)state;
    const float values[] = {0,     -0.0F,    0x1.01p0F,  0x1.03p0F,   0x1.002p0F, 0x1.006p0F, 65519,
                            65520, 0x1p-25F, 0x1.8p-24F, 0x1.ffp127F, -INFINITY,  NAN};
    const uint32_t fp16_then_bf16[] = {0,          0x80008000, 0x3c043f80, 0x3c0c3f82, 0x3c003f80,
                                       0x3c023f80, 0x7bff4780, 0x7c004780, 0x00003300, 0x000233c0,
                                       0x7c007f80, 0xfc00ff80, 0x7fff7fff};
    const test_args args = {.memory = memcpy(allocate(sizeof values), values, sizeof values)};
    OK(launch((test_launch){.kernel = "round_values", .blocks = 1, .threads = COUNT(values)}, &args));
    assert_memory_equal(args.memory, fp16_then_bf16, sizeof values);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wgmma_reads_every_layout),
        cmocka_unit_test(a_missing_wait_gives_a_wrong_result),
        cmocka_unit_test(multicast_swizzles_and_fills_with_zeros),
        cmocka_unit_test(stmatrix_and_a_clipped_store),
        cmocka_unit_test(blocks_of_a_cluster_exchange_sums),
        cmocka_unit_test(conversions_round_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, start_device, NULL);
}
