#include "cpu/kernels/bytes.h"
#include "cpu/kernels/kernels.h"

/* Signed integers are handled as unsigned ones, with their sign bit flipped and the zero point moved as far. */
typedef struct levels {
    vec scale, zero;
    int flip;
} levels;

INLINE levels levels_of(const dia_quantised_sheet *sheet) {
    int flip = sheet->dtype == DIA_I8 ? 0x80 : sheet->dtype == DIA_I16 ? 0x8000 : 0;
    return (levels){vec_splat(sheet->scale), vec_splat(sheet->zero + (float)flip), flip};
}

INLINE vec load_levels(const levels *l, const void *from, const int size) {
    ivec ints = size == 1 ? vec_load_bytes(from) : (ivec)((uvec)vec_load_bf16(from) >> 16);
    return (__builtin_convertvector(ints ^ l->flip, vec) - l->zero) * l->scale;
}

/* Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits. */
INLINE void store_levels(const levels *l, void *to, vec v, const int size) {
    vec low = -l->zero, high = (size == 1 ? 255.0F : 65535.0F) - l->zero, ratio = v / l->scale;
    vec bounded = vec_min(high, vec_select(ratio > low, ratio, low));
    ivec ints = (ivec)(bounded + 0x1.8p23F + l->zero) ^ l->flip;
    if (size == 1)
        vec_store_bytes(to, ints);
    else
        vec_store_high_halves(to, (vec)((uvec)ints << 16));
}

/* Up to LANES elements that lie `step` bytes apart. */
INLINE void convert_few(const levels *l, char *integers, int64_t step, float *floats, int count, const bool stores,
                        const int size) {
    uint16_t room[LANES] = {0};
    if (stores)
        store_levels(l, room, vec_load_part(floats, count), size);
    for (int i = 0; i < count; i++) {
        char *near = (char *)room + i * size, *far = integers + i * step;
        memcpy(stores ? far : near, stores ? near : far, (size_t)size);
    }
    if (!stores)
        vec_store_part(floats, load_levels(l, room, size), count);
}

INLINE void convert_vector(const levels *l, char *integers, float *floats, const bool stores, const int size) {
    if (stores)
        store_levels(l, integers, vec_load(floats), size);
    else
        vec_store(floats, load_levels(l, integers, size));
}

/* The last vector of a row overlaps the one before it. */
INLINE void convert(const dia_quantised_sheet *sheet, float *floats, int64_t rows, int64_t columns, const bool stores,
                    const int size) {
    const levels l = levels_of(sheet);
    const int64_t step = sheet->column_step * size;
    if (sheet->row_step == columns * sheet->column_step) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t r = 0; r < rows; r++, floats += columns) {
        char *row = (char *)sheet->data + r * sheet->row_step * size;
        if (step == size && columns >= LANES) {
            for (int64_t c = 0; c < columns - LANES; c += LANES)
                convert_vector(&l, row + c * size, floats + c, stores, size);
            convert_vector(&l, row + (columns - LANES) * size, floats + columns - LANES, stores, size);
            continue;
        }
        for (int64_t c = 0; c < columns; c += LANES)
            convert_few(&l, row + c * step, step, floats + c, columns - c < LANES ? (int)(columns - c) : LANES, stores,
                        size);
    }
}

void KERNEL(quantise)(const dia_quantised_sheet *to, const float *from, int64_t rows, int64_t columns) {
    if (to->dtype == DIA_U8 || to->dtype == DIA_I8)
        convert(to, (float *)from, rows, columns, true, 1);
    else
        convert(to, (float *)from, rows, columns, true, 2);
}

void KERNEL(dequantise)(float *to, const dia_quantised_sheet *from, int64_t rows, int64_t columns) {
    if (from->dtype == DIA_U8 || from->dtype == DIA_I8)
        convert(from, to, rows, columns, false, 1);
    else
        convert(from, to, rows, columns, false, 2);
}

enum { WAYS = 4 };

INLINE void take_in(vec *least, vec *greatest, ivec *is_nan, vec v) {
    *least = vec_min(v, *least);
    *greatest = vec_max(v, *greatest);
    *is_nan |= v != v;
}

void KERNEL(widen_range)(float *range, const float *x, int64_t count) {
    vec least[WAYS], greatest[WAYS];
    ivec is_nan = {0};
    UNROLLED (int way = 0; way < WAYS; way++) {
        least[way] = vec_splat(range[0]);
        greatest[way] = vec_splat(range[1]);
    }
    int64_t i = 0;
    for (; i + (int64_t)WAYS * LANES <= count; i += (int64_t)WAYS * LANES)
        UNROLLED (int way = 0; way < WAYS; way++)
            take_in(&least[way], &greatest[way], &is_nan, vec_load(x + i + (int64_t)way * LANES));
    for (; i < count; i++)
        take_in(least, greatest, &is_nan, vec_splat(x[i]));
    UNROLLED (int way = 1; way < WAYS; way++) {
        least[0] = vec_min(least[0], least[way]);
        greatest[0] = vec_max(greatest[0], greatest[way]);
    }
    for (int lane = 0; lane < LANES; lane++) {
        range[0] = least[0][lane] < range[0] ? least[0][lane] : range[0];
        range[1] = greatest[0][lane] > range[1] ? greatest[0][lane] : range[1];
        range[1] = is_nan[lane] ? __builtin_nanf("") : range[1];
    }
}
