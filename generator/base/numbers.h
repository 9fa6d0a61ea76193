// Integer arithmetic on sizes, which are never negative.
#ifndef BSM_NUMBERS_H
#define BSM_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define BSM_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define BSM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BSM_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t bsm_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bsm_round_up(int64_t a, int64_t b) { return bsm_ceil_div(a, b) * b; }

// The largest power of two that divides `a` and is at most `limit`, itself a power of two.
static inline int bsm_power_of_two_in(int a, int limit) { return (a | limit) & -(a | limit); }

static inline bool bsm_is_power_of_two(int x) { return (x & (x - 1)) == 0; }

// Makes room for one more item in an array that has only ever grown by this. NULL leaves the array as it was.
static inline void *bsm_grow(void *items, size_t count, size_t item_bytes) {
    const bool is_full = (count & (count - 1)) == 0; // the capacity doubles at each power of two
    return is_full ? reallocarray(items, BSM_MAX(1, 2 * count), item_bytes) : items;
}

#endif
