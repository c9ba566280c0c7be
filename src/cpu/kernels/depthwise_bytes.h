#ifndef DIA_CPU_KERNELS_DEPTHWISE_BYTES_H
#define DIA_CPU_KERNELS_DEPTHWISE_BYTES_H

#include <stdbool.h>
#include <stdint.h>

enum { DIA_BYTE_TILE = 8 };

/* A depthwise convolution of one vector of 8-bit channels, over a box of pixels.
 *
 * It first stages the input as words, each of two int16 that neighbouring taps of a row read, less the zero point.
 * Word w of line l has the pixels at columns c = first_column + w stride and c + dilation of row first_row + l, or 0
 * outside the input. Output (r, p) then sums, over each pair of taps t, the products of word
 * offsets[t] + r row_words + p with the vector at weights + t weight_step. */
typedef struct dia_byte_depthwise {
    const uint8_t *x; /* pixel (0, 0) */
    int64_t in_rows, in_columns, row_step, pixel_step;
    int zero;
    bool is_signed;
    int64_t first_row, first_column, stride, dilation, lines, words;
    int32_t *staged; /* aligned vectors, with room for a tile more */

    int64_t rows, pixels, row_words, pairs, weight_step;
    const int64_t *offsets;
    const int32_t *weights;
    float *sums; /* of (r, p) at (r pixels + p) sums_step, with room for a tile of pixels more */
    int64_t sums_step;
} dia_byte_depthwise;

typedef void dia_depthwise_bytes_kernel(const dia_byte_depthwise *job);

#endif
