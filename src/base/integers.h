#ifndef DIA_BASE_INTEGERS_H
#define DIA_BASE_INTEGERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DIA_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t dia_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t dia_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t dia_clamp(int64_t value, int64_t low, int64_t high) {
    return dia_min(dia_max(value, low), high);
}

static inline int64_t dia_abs(int64_t value) {
    return value < 0 ? -value : value;
}

/* These three take any numerator and a positive divisor. */
static inline int64_t dia_floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t dia_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

static inline int64_t dia_round_up(int64_t a, int64_t b) {
    return dia_ceil_div(a, b) * b;
}

/* Sizes saturate instead of wrapping, so one check of the end result covers a whole formula. */
static inline int64_t dia_saturating_mul(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? ((a < 0) != (b < 0) ? -INT64_MAX : INT64_MAX) : product;
}

static inline int64_t dia_saturating_add(int64_t a, int64_t b) {
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? -INT64_MAX : INT64_MAX) : sum;
}

/* No tensor or buffer is larger, which leaves room to add a few sizes without a check. */
#define DIA_MAX_BYTES ((int64_t)(PTRDIFF_MAX > INT32_MAX ? INT64_C(1) << 48 : PTRDIFF_MAX))

#endif
