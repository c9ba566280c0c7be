/* A strip of tiles goes through the transform along the height a column at a time, which neighbours share, and then
 * through that along the width. Each pass asks for the lines that it will want a little later. */

#include "cpu/kernels/winograd_lines.h"

enum { STRIP = 6, ROW_WORDS = (STRIP * POINTS + 1) * BLOCK, BLOCK_VECTORS = BLOCK / LANES };

#ifndef HAS_WIDENED_BYTES
/* Two bytes for each lane, as uint16. */
INLINE vec vec_load_widened_bytes(const void *from) {
    typedef uint8_t byte_vec __attribute__((vector_size(2 * LANES)));
    byte_vec bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vec) __builtin_convertvector(bytes, pair_vec);
}
#endif

/* Some channels of a strip: a whole block, or those of one vector. */
typedef struct strip {
    const char *pixels;
    const int64_t *rows, *columns;
    int64_t tiles, column_count, channels;
    uintptr_t ahead; /* bytes from a pixel to one that is read next */
    bool has_all_rows;
    uint16_t flip, zero; /* signed bytes are made unsigned */
} strip;

INLINE vec load(const strip *s, const char *from, const bool is_integer, const bool is_whole) {
    if (!is_integer)
        return is_whole ? vec_load((const void *)from) : vec_load_upto((const void *)from, s->channels);
    vec bytes = vec_splat(0);
    if (is_whole || s->channels == 2L * LANES)
        return (vec)(((pair_vec)vec_load_widened_bytes(from) ^ s->flip) - s->zero);
    if (LANES > 4 && ((uintptr_t)s->channels | (uintptr_t)from) % sizeof(float) == 0)
        bytes = vec_load_part((const void *)from, (int)s->channels / 4);
    else
        memcpy(&bytes, from, (size_t)s->channels);
    return (vec)(((pair_vec)vec_load_widened_bytes(&bytes) ^ s->flip) - s->zero);
}

INLINE void transform_columns(float *restrict to, const strip *given, const bool is_integer, const bool is_flat,
                              const bool is_whole, const bool has_all_rows) {
    const strip s = *given;
    const int height = is_flat ? 1 : POINTS, vectors = is_whole ? BLOCK_VECTORS : 1;
    const int64_t size = is_integer ? 1 : sizeof(float), vector_bytes = (int64_t)LANES * (is_integer ? 2 : 4);
    const char *rows[POINTS];
    UNROLLED (int i = 0; i < height; i++)
        rows[i] = has_all_rows || s.rows[i] != DIA_OUTSIDE ? s.pixels + s.rows[i] * size : NULL;
    for (int64_t x = 0; x < s.column_count; x++, to += BLOCK) {
        if (s.columns[x] == DIA_OUTSIDE) {
            UNROLLED (int k = 0; k < height * vectors; k++)
                vec_store(to + k / vectors * ROW_WORDS + k % vectors * LANES, vec_splat(0));
            continue;
        }
        const int64_t column = s.columns[x] * size;
        UNROLLED (int v = 0; v < vectors; v++) {
            vec line[POINTS], points[POINTS];
            UNROLLED (int i = 0; i < height; i++) {
                line[i] = vec_splat(0);
                if (has_all_rows || rows[i]) {
                    if (!v && is_whole && !is_integer)
                        fetch((uintptr_t)rows[i] + ((uintptr_t)column + s.ahead));
                    line[i] = load(&s, rows[i] + column + v * vector_bytes, is_integer, is_whole);
                }
            }
            if (!is_flat)
                transform_inputs(is_integer, points, line);
            UNROLLED (int i = 0; i < height; i++)
                vec_store(to + i * ROW_WORDS + v * LANES, is_flat ? line[i] : points[i]);
        }
    }
}

/* Only the few columns at a signal's ends are not all inside. */
INLINE void transform_folded_columns(float *restrict to, const strip *given, int64_t limit, const bool is_whole) {
    const strip s = *given;
    const int vectors = is_whole ? BLOCK_VECTORS : 1;
    for (int64_t x = 0; x < s.column_count; x++, to += BLOCK) {
        const int64_t column = s.columns[x];
        const bool is_inside = column + s.rows[0] >= 0 && column + s.rows[FOLDED_POINTS - 1] < limit;
        for (int v = 0; v < vectors; v++) {
            const float *pixels = (const float *)(const void *)s.pixels + v * LANES;
            vec line[FOLDED_POINTS], points[FOLDED_POINTS];
            UNROLLED (int i = 0; i < FOLDED_POINTS; i++) {
                const int64_t at = column + s.rows[i];
                line[i] = is_inside || (at >= 0 && at < limit) ? load(&s, (const char *)(pixels + at), false, is_whole)
                                                               : vec_splat(0);
            }
            transform_folded_inputs(points, line);
            UNROLLED (int i = 0; i < FOLDED_POINTS; i++)
                vec_store(to + i * ROW_WORDS + v * LANES, points[i]);
        }
    }
}

INLINE int height_of(const dia_tile_inputs *t) {
    return t->is_flat ? 1 : t->limit ? FOLDED_POINTS : POINTS;
}

INLINE void transform_rows(float *restrict to, const float *columns, const dia_tile_inputs *t, int64_t tiles,
                           const bool is_integer, const int vectors) {
    const int64_t point_step = t->point_step, tile_step = t->tile_step, advance = t->advance * BLOCK;
    const int height = height_of(t);
    for (int i = 0; i < height; i++) {
        const int64_t ahead = i + 1 < height ? t->row_step : t->block_step - i * t->row_step;
        const float *from = columns + i * ROW_WORDS;
        for (int64_t x = 0, at = i * t->row_step; x < tiles; x++, from += advance, at += tile_step)
            UNROLLED (int v = 0; v < vectors; v++) {
                vec line[POINTS], points[POINTS];
                UNROLLED (int j = 0; j < POINTS; j++)
                    line[j] = vec_load(from + j * BLOCK + v * LANES);
                transform_inputs(is_integer, points, line);
                UNROLLED (int j = 0; j < POINTS; j++) {
                    float *point = to + at + j * point_step + v * LANES;
                    if (!v)
                        fetch((uintptr_t)point + (uintptr_t)ahead * sizeof(float));
                    vec_store(point, points[j]);
                }
            }
    }
}

INLINE void transform_strip(float *to, const dia_tile_inputs *t, const strip *s, const bool is_integer,
                            const bool is_whole) {
    _Alignas(64) float columns[FOLDED_POINTS * ROW_WORDS];
    if (t->is_flat)
        transform_columns(columns, s, is_integer, true, is_whole, false);
    else if (!is_integer && t->limit)
        transform_folded_columns(columns, s, t->limit, is_whole);
    else if (s->has_all_rows && is_whole)
        transform_columns(columns, s, is_integer, false, true, true);
    else
        transform_columns(columns, s, is_integer, false, is_whole, false);
    transform_rows(to, columns, t, s->tiles, is_integer, is_whole ? BLOCK_VECTORS : 1);
}

#define DEFINE_STRIP(name, is_integer, is_whole)                                                                       \
    static __attribute__((noinline)) void name(float *to, const dia_tile_inputs *t, const strip *s) {                  \
        transform_strip(to, t, s, is_integer, is_whole);                                                               \
    }

DEFINE_STRIP(transform_float_block, false, true)
DEFINE_STRIP(transform_float_vector, false, false)
DEFINE_STRIP(transform_byte_block, true, true)
DEFINE_STRIP(transform_byte_vector, true, false)

static void transform_channels(float *to, const dia_tile_inputs *t, strip *s) {
    const int64_t in_word = t->zero ? 2 : 1, in_block = in_word * BLOCK, size = t->zero ? 1 : sizeof(float);
    const uintptr_t next_strip = ((uintptr_t)s->columns[2] - (uintptr_t)s->columns[1]) * (uintptr_t)(STRIP * OUTPUTS);
    int64_t first = 0;
    for (; first + in_block <= t->channels; first += in_block, to += t->block_step) {
        s->pixels = (const char *)t->pixels + first * size;
        s->ahead =
            (first + in_block < t->channels ? (uintptr_t)in_block : next_strip - (uintptr_t)first) * (uintptr_t)size;
        (t->zero ? transform_byte_block : transform_float_block)(to, t, s);
    }
    for (; first < t->channels; first += in_word * LANES, to += LANES) {
        s->pixels = (const char *)t->pixels + first * size;
        s->channels = t->channels - first < in_word * LANES ? t->channels - first : in_word * LANES;
        (t->zero ? transform_byte_vector : transform_float_vector)(to, t, s);
    }
}

void KERNEL(tile_input)(const dia_tile_inputs *inputs) {
    const dia_tile_inputs *t = inputs;
    const int height = height_of(t);
    strip s = {.flip = t->is_signed ? 128 : 0};
    s.zero = t->zero ? *t->zero ^ s.flip : 0;
    for (int64_t y = 0; y < t->height; y++) {
        s.rows = t->rows + y * height;
        s.has_all_rows = true;
        for (int i = 0; i < height; i++)
            s.has_all_rows &= s.rows[i] != DIA_OUTSIDE;
        for (int64_t x = 0; x < t->width; x += STRIP) {
            s.tiles = t->width - x < STRIP ? t->width - x : STRIP;
            s.columns = t->columns + x * t->advance;
            s.column_count = (s.tiles - 1) * t->advance + POINTS;
            transform_channels(t->points + y * t->line_step + x * t->tile_step, t, &s);
        }
    }
}
