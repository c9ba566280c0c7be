#include "cpu/kernels/bytes.h"
#include "cpu/kernels/dot.h"
#include "cpu/kernels/kernels.h"

typedef uint16_t halves __attribute__((vector_size(4 * LANES)));

/* `zeros` are the zero point as it is stored, in both halves. Flipping sign bits keeps the differences. */
INLINE ivec word_of(ivec first, ivec second, halves flip, halves zeros) {
    return (ivec)(((halves)(first | second << 16) ^ flip) - zeros);
}

INLINE ivec pixel_or(const dia_byte_depthwise *d, const uint8_t *row, int64_t column, ivec outside) {
    return column >= 0 && column < d->in_columns ? vec_load_bytes(row + column * d->pixel_step) : outside;
}

INLINE void stage(const dia_byte_depthwise *d) {
    const ivec outside = (ivec){0} + (d->zero & 0xFF);
    const halves flip = (halves){0} + (uint16_t)(d->is_signed ? 0x80 : 0);
    const halves zeros = (halves)(outside | outside << 16) ^ flip;
    const int64_t step = d->stride * d->pixel_step, apart = d->dilation * d->pixel_step;
    int64_t begin = 0, end = d->words; /* of the words that lie inside */
    while (begin < end && d->first_column + begin * d->stride < 0)
        begin++;
    while (begin < end && d->first_column + (end - 1) * d->stride + d->dilation >= d->in_columns)
        end--;
    ivec *to = (ivec *)d->staged;
    for (int64_t r = d->first_row; r < d->first_row + d->lines; r++, to += d->words) {
        if (r < 0 || r >= d->in_rows) {
            memset(to, 0, (size_t)d->words * sizeof *to);
            continue;
        }
        const uint8_t *row = d->x + r * d->row_step;
        for (int64_t w = begin ? 0 : end; w < d->words; w = w + 1 == begin ? end : w + 1) {
            int64_t column = d->first_column + w * d->stride;
            to[w] = word_of(pixel_or(d, row, column, outside), pixel_or(d, row, column + d->dilation, outside), flip,
                            zeros);
        }
        int64_t at = (d->first_column + begin * d->stride) * d->pixel_step;
        _Pragma("GCC unroll 2") for (int64_t w = begin; w < end; w++, at += step) to[w] =
            word_of(vec_load_bytes(row + at), vec_load_bytes(row + at + apart), flip, zeros);
    }
}

/* The last tile of a row spills into the next, which then overwrites it. */
INLINE void convolve(const dia_byte_depthwise *d, const int tile) {
    for (int64_t r = 0; r < d->rows; r++)
        for (int64_t p = 0; p < d->pixels; p += tile) {
            const ivec *words = (const ivec *)d->staged + r * d->row_words + p;
            const int32_t *weights = d->weights;
            ivec sums[DIA_BYTE_TILE] = {0};
            for (int64_t t = 0; t < d->pairs; t++, weights += d->weight_step) {
                const ivec *read = words + d->offsets[t], weight = (ivec)vec_load((const float *)weights);
                UNROLLED (int i = 0; i < tile; i++)
                    sums[i] = vec_dot_pairs(sums[i], weight, read[i]);
            }
            float *to = d->sums + (r * d->pixels + p) * d->sums_step;
            UNROLLED (int i = 0; i < tile; i++, to += d->sums_step)
                vec_store(to, __builtin_convertvector(sums[i], vec));
        }
}

void KERNEL(depthwise_bytes)(const dia_byte_depthwise *job) {
    const dia_byte_depthwise d = *job;
    enum { SHORTER = DIA_BYTE_TILE - 1 };
    stage(&d);
    if ((d.pixels + SHORTER - 1) / SHORTER == (d.pixels + DIA_BYTE_TILE - 1) / DIA_BYTE_TILE)
        convolve(&d, SHORTER);
    else
        convolve(&d, DIA_BYTE_TILE);
}
