// Integer arithmetic on sizes, which are never negative.
#ifndef BSM_NUMBERS_H
#define BSM_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>

#define BSM_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define BSM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BSM_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t bsm_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bsm_round_up(int64_t a, int64_t b) { return bsm_ceil_div(a, b) * b; }

// The largest power of two that divides `a` and is at most `limit`, itself a power of two.
static inline int bsm_power_of_two_in(int a, int limit) { return (a | limit) & -(a | limit); }

static inline bool bsm_is_power_of_two(int x) { return (x & (x - 1)) == 0; }

#endif
