#ifndef DIA_CPU_KERNELS_WINOGRAD_H
#define DIA_CPU_KERNELS_WINOGRAD_H

/* The kernels of Winograd's F(4, 3), which gets 4 outputs of a 3-tap filter from 6 products:
 *
 *   y = A' ((G w) . (B' x))
 *
 * The transforms apply along both axes of a tile, or along its width alone if it is flat. Point 6 i + j of a tile
 * is row i and column j. Point 0 of an axis sees only the first tap, and point 5 only the last.
 */

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/prefetch.h"

enum { DIA_TILE_TAPS = 3, DIA_TILE_OUTPUTS = 4, DIA_TILE_POINTS = 6 };

/* For floats the polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. These are exact in binary, and give
 * about a third of the rounding error of the usual 1 and 2, which integers use. */
#define DIA_NEAR 0.625F
#define DIA_FAR 1.5F

/* A *folded* tile of floats has F(4, 4) along its height, with the points 0, +-NEAR, +-FAR, infinity and ODD. Its rows
 * may overlap in memory, so whether a pixel is inside is told from its whole offset. */
enum { DIA_FOLDED_TAPS = 4, DIA_FOLDED_POINTS = 7, DIA_MOST_POINTS = DIA_FOLDED_POINTS * DIA_TILE_POINTS };
#define DIA_FOLDED_NEAR 0.5F
#define DIA_FOLDED_FAR 1.125F
#define DIA_FOLDED_ODD 2.75F

/* What the 32-bit words of transformed inputs and weights hold. */
typedef enum dia_point_format {
    DIA_FLOAT_POINTS,
    /* Two int16, from 8-bit values. G has no denominators, so each axis multiplies the outputs by 24. The sums wrap,
     * and an output is exact if that multiple, less its factors of 3, fits an int32. */
    DIA_INTEGER_POINTS,
    DIA_SCALED_POINTS /* two int16, rounded from float points with a scale for each run of channels */
} dia_point_format;

/* A point's channels lie in blocks of one cache line. The products take the blocks of a row of a tile side by side, and
 * then those of the next tile, so that the transforms go through memory in order. */
enum { DIA_BLOCK_WORDS = 16, DIA_TILE_WORDS = DIA_TILE_POINTS * DIA_BLOCK_WORDS };

/* In place of an offset: a row or column of zeros, or one that is not to be written. */
#define DIA_OUTSIDE INT64_MIN

/* The outputs that one product gives, in vectors. */
#define DIA_PANEL_VECTORS(lanes, registers) ((lanes) == 4 && (registers) >= 32 ? 4 : 2)

/* The rows and columns [begin, end) of a tile. */
typedef struct dia_tile_part {
    int begin[2], end[2];
} dia_tile_part;

/* One tile of a channels-last picture, and its points. Pixel (i, j) starts at
 * `pixels[start + i steps[0] + j steps[1]]`, and point p at `points[p point_step]`, where there is room
 * for whole vectors. */
typedef struct dia_tile {
    bool is_flat;
    int64_t channels;
    float *pixels, *points;
    int64_t start, steps[2], point_step;
    dia_tile_part inside; /* other pixels are read as zeros, and are not written */
    int64_t count;        /* of like tiles, each this much further on in the pixels and in the points: */
    int64_t pixels_advance, points_advance;
} dia_tile;

/* Points from the gradients of 4 by 4 outputs, by A. */
typedef void dia_tile_gradient_kernel(const dia_tile *tile);

/* A rectangle of tiles. Input (i, j) of tile (y, x) starts at element `rows[6 y + i] + columns[advance x + j]` of the
 * pixels, or if flat at `rows[y] + columns[advance x + j]`. Its point (i, j) has room for whole vectors, and block b at
 * `points[i row_step + j point_step + b block_step + y line_step + x tile_step]`. */
typedef struct dia_tile_inputs {
    bool is_flat;
    int64_t channels;
    const void *pixels;
    float *points;
    int64_t point_step, row_step, block_step, line_step, tile_step;
    const uint8_t *zero; /* NULL for floats; otherwise the pixels are bytes, from which this one is taken */
    bool is_signed;
    int64_t height, width, advance; /* that is 4 where neighbours share columns, or 6 */
    const int64_t *rows, *columns;
    int64_t limit; /* if not 0, tiles are folded and have 7 rows, and the offsets inside are those in [0, limit) */
} dia_tile_inputs;

/* Points from inputs, by B'. */
typedef void dia_tile_input_kernel(const dia_tile_inputs *inputs);

/* One row of a filter's points, for `depth` words of inputs. Tap (i, j) of word k has its `vectors` vectors of outputs
 * at `taps[rows[i] + columns[j] + k step]`. A flat filter is a last row. The results are dense. */
typedef struct dia_filter_row {
    bool is_integer;
    int row, vectors;
    int64_t depth, step;
    const float *taps;
    int64_t rows[DIA_FOLDED_TAPS], columns[DIA_TILE_TAPS];
    float *points[DIA_TILE_POINTS]; /* the first and last are written only if their tap's column is there */
    bool is_folded;                 /* only then is there a fourth row */
} dia_filter_row;

/* Points from taps, by G. */
typedef void dia_tile_weights_kernel(const dia_filter_row *row);

/* Rounds `lines` runs of float points to 16 bits, in place, and gives their scales. A run starts at `points[16 line]`,
 * and its blocks are `block_step` apart. Word k gets channels k and k + dia_scaled_words(). Lines up to a multiple of
 * 16 must exist, and are spoilt. */
typedef void dia_round_points_kernel(float *points, int64_t lines, int64_t channels, int64_t block_step, float *scales);

/* The same for the runs of some outputs, which are dense vectors for each of `channels`. The scales follow the words.
 */
typedef void dia_round_weights_kernel(float *to, const float *weights, int64_t channels, int vectors);

enum { DIA_LONGEST_SCALED_RUN = 256 };

static inline int64_t dia_scaled_words(int64_t channels, int64_t lanes) {
    return (channels + 2 * lanes - 1) / (2 * lanes) * lanes;
}

/* For each point p = 6 i + j in [first, end) that a chosen filter has, tile t and output n:
 *
 *   c[i c_row_step + (6 t + j) w + n] = sum over those filters f and k < depth of
 *       a[offsets[f] + i a_row_step + (k / 16) a_block_step + (6 t + j) 16 + k % 16]  b[k v + n]
 *
 * where w is the lanes of a whole panel, and v those of `vectors`. Each filter of each point has its own part of `b`,
 * in that order. `a` must be readable for DIA_SPARE_TILES more tiles. */
typedef struct dia_point_product {
    dia_point_format format;
    int vectors; /* 1, or a whole panel's */
    int first, end;
    int64_t tiles, depth;
    const uint32_t *filters; /* for each point, a bit for each filter that has it */
    uint32_t chosen;
    bool accumulates; /* as does a point that has a filter before those chosen */
    const int64_t *offsets;
    const float *a, *b;
    float *c;
    int64_t a_row_step, a_block_step, c_row_step;
    /* Scaled points have one filter, whose parts of `b` each end with the outputs' scales. The tiles' are
     * scales[offsets[f] / 16 + i scale_step + 6 t + j]. */
    const float *scales;
    int64_t scale_step;
    bool streams;           /* `b` comes from far, and what follows it is wanted next */
    dia_prefetch *prefetch; /* or NULL */
} dia_point_product;

enum { DIA_SPARE_TILES = 3 };

/* Returns the end of what it has read of `b`. */
typedef const float *dia_multiply_points_kernel(const dia_point_product *product);

/* A rectangle of tiles, whose sums are a product's `c`. Output (i, j) of tile (y, x) starts at
 * `pixels[rows[4 y + i] + columns[4 x + j]]`, or if flat at `pixels[rows[y] + columns[4 x + j]]`. */
typedef struct dia_tile_outputs {
    bool is_flat, is_integer;
    int64_t channels, height, width; /* at most a panel of channels */
    const float *sums;
    int64_t row_step;
    dia_tile_part present; /* the points that are not zero: begin is 0 or 1, and end 5 or 6 */
    float *pixels;
    const int64_t *rows, *columns;
    const dia_epilogue *epilogue;
    int64_t channel;
    const float *residual;                           /* or NULL */
    const int64_t *residual_rows, *residual_columns; /* with any pixel's offset for those outside */
    const int64_t *ends; /* NULL, or for folded tiles the offset at which each row's columns are outside */
} dia_tile_outputs;

/* Outputs from sums, by A'. */
typedef void dia_tile_output_kernel(const dia_tile_outputs *outputs);

/* Arrays of `count` floats, a whole number of vectors. NULL is read as zeros, and is not written. */
typedef struct dia_tile_filter {
    bool is_flat;
    int64_t count;
    float *taps[DIA_TILE_TAPS * DIA_TILE_TAPS], *points[DIA_TILE_POINTS * DIA_TILE_POINTS];
    int64_t tap_run, tap_gap; /* a tap's array skips `tap_gap` floats after every `tap_run` */
} dia_tile_filter;

/* The taps' gradients from the points', by G'. */
typedef void dia_tile_weight_gradient_kernel(const dia_tile_filter *filter);

#endif
