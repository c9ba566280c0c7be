#ifndef DIA_GL_LAYOUT_H
#define DIA_GL_LAYOUT_H

/* How a tensor lies in an array texture.
 *
 * A tensor [N, C, ..., W] is a list of texels [N, ceil(C / 4), ..., W], each with four channels. Below rank 2 it
 * gains leading axes. A fragment computes `lanes` neighbouring texels, which go to as many layers, so W is padded to a
 * multiple of that. Fragments fill rows of one fixed width, and those of a tensor beyond the texture limit go on in
 * further pages of layers. No shape is therefore too long on any one axis. What pads C and W holds anything.
 */

#include "tensor/view.h"

enum { DIA_GL_MAX_LANES = 8 };

/* What the device allows. `side` and `lanes` are powers of two. */
typedef struct dia_gl_limits {
    int side, layers, lanes;
} dia_gl_limits;

/* The part of a texture that a list of texels takes. It has lanes * pages layers. */
typedef struct dia_gl_extent {
    int lanes, pages;
    int columns, rows; /* only a single row is narrower than dia_gl_row_width() */
} dia_gl_extent;

typedef struct dia_gl_layout {
    int rank, shape[DIA_MAX_RANK];
    int strides[DIA_MAX_RANK]; /* in texels; that of axis 1 steps four channels */
    int texels;
} dia_gl_layout;

int dia_gl_row_width(const dia_gl_limits *limits);

/* The most texels that a tensor may have. */
int64_t dia_gl_capacity(const dia_gl_limits *limits);

/* A view with leading axes of size 1, up to `rank`. */
dia_tensor dia_gl_with_rank(const dia_tensor *tensor, int rank);

/* Texels of a tensor whose last axis is padded to a multiple of `pitch`. */
int64_t dia_gl_texel_count(const dia_tensor *tensor, int pitch);

/* Both for counts within the capacity. */
dia_gl_layout dia_gl_layout_of(const dia_tensor *tensor, int pitch);
dia_gl_extent dia_gl_extent_of(const dia_gl_limits *limits, int texels, int lanes);

static inline size_t dia_gl_extent_bytes(const dia_gl_extent *extent) {
    return (size_t)extent->lanes * (size_t)extent->pages * (size_t)extent->columns * (size_t)extent->rows * 4 *
           sizeof(float);
}

/* Fills all the texels of an extent of one lane with a tensor of any strides. */
void dia_gl_pack(float *texels, const dia_gl_extent *extent, const dia_tensor *tensor);

#endif
