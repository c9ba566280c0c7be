/* 8-bit values as the words of an integer product. */

#include "cpu/kernels/narrow_packing.h"

enum { SHORT_ROW = 8 };

typedef uint8_t bytes __attribute__((vector_size(2 * LANES)));
typedef uint16_t shorts __attribute__((vector_size(4 * LANES)));

/* A signed byte with its top bit flipped is unsigned, and 128 larger. A zero point moves with it. */
INLINE uint8_t flip_of(const dia_run_packing *p) {
    return p->dtype == DIA_I8 ? 128 : 0;
}

INLINE uint8_t zero_of(const dia_run_packing *p, int64_t line) {
    return (p->zeros ? ((const uint8_t *)p->zeros)[line * p->zero_step] : 0) ^ flip_of(p);
}

/* Rows with nothing between them, before and after, are one long row. */
INLINE dia_run_packing joined(const dia_run_packing *packing, int values_in_word) {
    dia_run_packing p = *packing;
    if (p.values == p.words * values_in_word && p.to_step == p.words && p.line_step == p.values * p.value_step) {
        p.values *= p.lines;
        p.words *= p.lines;
        p.lines = 1;
    }
    return p;
}

/* `width` values, which are a vector's or SHORT_ROW. */
INLINE void pack_values(char *to, const uint8_t *from, uint8_t flip, uint8_t zero, const int size, const size_t width) {
    typedef uint8_t few_bytes __attribute__((vector_size(SHORT_ROW)));
    typedef uint16_t few_shorts __attribute__((vector_size(2 * SHORT_ROW)));
    if (width == sizeof(bytes)) {
        bytes values;
        memcpy(&values, from, sizeof values);
        values ^= flip;
        shorts centred = __builtin_convertvector(values, shorts) - zero;
        memcpy(to, size == 1 ? (void *)&values : &centred, sizeof values * (size_t)size);
    } else {
        few_bytes values;
        memcpy(&values, from, sizeof values);
        values ^= flip;
        few_shorts centred = __builtin_convertvector(values, few_shorts) - zero;
        memcpy(to, size == 1 ? (void *)&values : &centred, sizeof values * (size_t)size);
    }
}

/* Values of `size` bytes, `width` at a time unless that is 0. The last of a row overlap those before them. */
INLINE void pack_rows_by(const dia_run_packing *p, uint8_t flip, uint8_t zero, const int size, const int64_t width) {
    const int64_t vectorised = width ? p->values : 0;
    for (int64_t row = 0; row < p->lines; row++) {
        const uint8_t *from = (const uint8_t *)p->from + row * p->line_step;
        char *to = (char *)(p->to + row * p->to_step);
        for (int64_t next = 0; next < vectorised; next += width) {
            int64_t k = next + width <= vectorised ? next : vectorised - width;
            pack_values(to + size * k, from + k, flip, zero, size, (size_t)width);
        }
        for (int64_t k = vectorised; k < 4 / size * p->words; k++) {
            int16_t centred = (int16_t)(k < p->values ? (from[k * p->value_step] ^ flip) - zero : 0);
            memcpy(to + size * k, &centred, (size_t)size);
        }
    }
}

INLINE bool pack_rows(const dia_run_packing *packing, uint8_t flip, uint8_t zero, const int size) {
    const dia_run_packing p = joined(packing, 4 / size);
    if (p.value_step != 1 || p.values < SHORT_ROW)
        pack_rows_by(&p, flip, zero, size, 0);
    else if (p.values < (int64_t)sizeof(bytes))
        pack_rows_by(&p, flip, zero, size, SHORT_ROW);
    else
        pack_rows_by(&p, flip, zero, size, sizeof(bytes));
    return false;
}

bool KERNEL(pack_pair_rows)(const dia_run_packing *packing) {
    return pack_rows(packing, flip_of(packing), zero_of(packing, 0), 2);
}

static bool pack_bytes(const dia_run_packing *packing, uint8_t flip) {
    return pack_rows(packing, flip, 0, 1);
}

bool KERNEL(pack_quad_rows)(const dia_run_packing *packing) {
    return pack_bytes(packing, flip_of(packing));
}

bool KERNEL(pack_signed_quad_rows)(const dia_run_packing *packing) {
    return pack_bytes(packing, flip_of(packing) ^ 128);
}

INLINE bool pack_columns(const dia_run_packing *packing, const int values_in_word) {
    const dia_run_packing p = *packing;
    const int bits = 32 / values_in_word;
    const uint8_t flip = flip_of(&p);
    const int64_t whole = p.values / values_in_word;
    if (p.lines < p.to_step || whole < p.words)
        memset(p.to, 0, (size_t)((p.words + (values_in_word == 4)) * p.to_step) * sizeof *p.to);
    for (int64_t column = 0; column < p.lines; column++) {
        const uint8_t *from = (const uint8_t *)p.from + column * p.line_step;
        int32_t zero = zero_of(&p, column), sum = 0;
        for (int64_t k = 0; k * values_in_word < p.values; k++) {
            uint32_t word = 0;
            UNROLLED (int i = 0; i < values_in_word; i++) {
                int64_t at = k * values_in_word + i;
                int32_t centred = at < p.values ? (from[at * p.value_step] ^ flip) - zero : 0;
                word |= ((uint32_t)centred & ((1U << bits) - 1)) << (i * bits);
                sum += centred;
            }
            memcpy(p.to + k * p.to_step + column, &word, sizeof word);
        }
        if (values_in_word == 4)
            memcpy(p.to + p.words * p.to_step + column, &sum, sizeof sum);
    }
    return false;
}

bool KERNEL(pack_pair_columns)(const dia_run_packing *packing) {
    return pack_columns(packing, 2);
}

bool KERNEL(pack_quad_columns)(const dia_run_packing *packing) {
    return pack_columns(packing, 4);
}
